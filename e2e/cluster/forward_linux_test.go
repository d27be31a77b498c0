package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/cluster/clustertest"
	"github.com/mitten/mitten/internal/server/api"
)

func TestAnyReplicaAnswers(t *testing.T) {
	t.Parallel()
	r := startForwardRig(t)
	for name, test := range map[string]func(forwardCheck){
		"every RPC": r.testEveryRPC, "programs": r.testPrograms, "cancellation": r.testCancellation,
		"files": r.testFiles, "ports": r.testPorts, "MCP": r.testMCP, "E2B": r.testE2B, "TLS": r.testTLS,
	} {
		t.Run(name, func(t *testing.T) { test(forwardCheck{t}) })
	}
	// Last, since the token that it revokes takes all of ada's links with it, up to 2 s later.
	t.Run("calls", func(t *testing.T) { r.testCalls(forwardCheck{t}) })
}

func forwardShell(session, command string) *api.CallToolRequest {
	return clustertest.Request(session, "system:shell", map[string]any{"command": command})
}

func (r *forwardRig) testCalls(t forwardCheck) {
	id, token := r.session(t, r.owner, "named"), r.Token(t, "ada", "agent")
	const traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	call := func(token string, headers ...string) string {
		return t.fetch(http.MethodPost, r.front.URL+api.MittenServiceCallToolProcedure, token,
			`{"session": "named", "tool": "system:shell", "arguments": {"command": "echo -n x >> runs; cat runs"}}`,
			append(headers, "Content-Type", "application/json", "Traceparent", traceparent)...)
	}
	t.has(call(token), `"x"`)
	// From here on the front knows the route, and the owner alone makes the checks.
	t.has(call(token), `"xx"`)
	t.has(call(token, "Host", "rebound.example.com"), "403 Forbidden")
	t.has(call(token, "Host", "rebound.example.com", "Mitten-Envelope-1", `{"tls": true}`), "403 Forbidden")
	t.has(call(token, "Sec-Fetch-Site", "cross-site"), "403 Forbidden")
	t.has(call(r.eve), "404 Not Found")
	r.Run(t, "token", "revoke", token)
	t.has(call(token), "401 Unauthorized")

	ada := r.front.Client(r.ada)
	for _, ref := range []string{id, "named"} {
		records, err := ada.ListAuditRecords(t.Context(), &api.ListAuditRecordsRequest{Session: ref, Tool: "system:shell"})
		if t.ok(err); len(records.Records) != 2 || records.Records[0].Traceparent != traceparent {
			t.Errorf("two calls have left the records %v", records)
		}
	}

	// Too large to look up a route, and to fit in the channel's window.
	large := clustertest.Request(id, "fs:write_file", map[string]any{"path": "large", "content": strings.Repeat("x", 5<<20)})
	_, err := ada.Call(t.Context(), large)
	t.ok(err)
	t.has(ada.Shell(t, id, "wc -c large").Stdout, "5242880")

	r.owner.Client(r.ada).Shell(t, "", "echo mine > note")
	for _, replica := range r.Replicas {
		t.has(replica.Client(r.ada).Shell(t, "", "cat note").Stdout, "mine")
		t.has(replica.Client(r.eve).Shell(t, "", "cat note || echo none").Stdout, "none")
	}
}

// testTLS has grpc-go as its client. The owner speaks plain HTTP, so it answers to this host name only if it is told of the TLS.
func (r *forwardRig) testTLS(t forwardCheck) {
	clients := os.Getenv("MITTEN_TEST_CLIENTS")
	if clients == "" {
		t.Skip("MITTEN_TEST_CLIENTS is not set: run scripts/test")
	}
	id := r.session(t, r.owner, "")
	address, certificate := r.startSecureFront(t)
	grpcurl := func(token, command string) string {
		out, _ := exec.CommandContext(t.Context(), clients+"/bin/grpcurl", "-cacert", certificate, "-authority", "example.com", "-H", "Authorization: Bearer "+token,
			"-d", `{"call": {"session": "`+id+`", "tool": "system:shell", "arguments": {"command": "`+command+`"}}}`, address, api.MittenServiceName+"/StreamCall").CombinedOutput()
		return string(out)
	}
	if out := grpcurl(r.ada, "echo $((6*7))th"); !strings.Contains(out, "42th") || strings.Contains(out, "ERROR") {
		t.Errorf("got %s", out)
	}
	// The route is known, so this status is the owner's.
	_, err := r.owner.Client(r.ada).CloseSession(t.Context(), &api.CloseSessionRequest{Session: id})
	t.ok(err)
	t.has(grpcurl(r.ada, "true"), "Code: NotFound")
}

func (r *forwardRig) testPrograms(t forwardCheck) {
	id, third := r.session(t, r.owner, ""), r.Replicas[2].Client(r.ada)
	stream, err := r.front.Client(r.ada).Exec(t.Context(), &api.ExecRequest{Session: id, Argv: []string{"cat"}, OpenStdin: true})
	t.ok(err)
	defer stream.Close()
	next := func() *api.ExecResponse {
		if !stream.Receive() {
			t.Fatal(stream.Err())
		}
		return stream.Msg()
	}
	started := next().GetStarted()
	_, err = third.WriteStdin(t.Context(), &api.WriteStdinRequest{Session: id, Exec: started, Data: []byte("typed")})
	t.ok(err)
	t.has(string(next().GetStdout()), "typed")
	_, err = third.SignalExec(t.Context(), &api.SignalExecRequest{Session: id, Exec: started, Signal: "SIGTERM"})
	t.ok(err)
	t.has(next().GetResult().GetOutputJson(), `"exit_code":143`)
	if stream.Receive() || stream.Err() != nil {
		t.Errorf("the stream ends with %v", stream.Err())
	}
}

func (r *forwardRig) testCancellation(t forwardCheck) {
	id, ada := r.session(t, r.owner, ""), r.front.Client(r.ada)
	start := func(ctx context.Context, callID string) *connect.ServerStreamForClient[api.StreamCallResponse] {
		call := forwardShell(id, "echo begun; sleep 1000")
		call.Id = callID
		stream, err := ada.StreamCall(ctx, &api.StreamCallRequest{Call: call})
		t.ok(err)
		t.Cleanup(func() { stream.Close() })
		if !stream.Receive() {
			t.Fatal(stream.Err())
		}
		return stream
	}
	ended := func() {
		clustertest.Eventually(t, func() error {
			loss, err := ada.PreviewClose(t.Context(), &api.PreviewCloseRequest{Session: id})
			if err == nil && loss.Calls > 0 {
				return errors.New("the call still runs")
			}
			return err
		})
	}
	ctx, cancel := context.WithCancel(t.Context())
	start(ctx, "")
	cancel()
	ended()

	start(t.Context(), "by-id")
	reply, err := r.Replicas[2].Client(r.ada).CancelCall(t.Context(), &api.CancelCallRequest{Session: id, Id: "by-id"})
	if t.ok(err); !reply.Cancelled {
		t.Error("CancelCall found nothing")
	}
	ended()

	// The client itself sets no timer, so only the owner can keep this deadline.
	t.has(t.fetch(http.MethodPost, r.front.URL+api.MittenServiceCallToolProcedure, r.ada,
		`{"session": "`+id+`", "tool": "system:shell", "arguments": {"command": "sleep 1000"}}`, "Content-Type", "application/json", "Connect-Timeout-Ms", "200"), "deadline")
	ended()
}

func (r *forwardRig) testFiles(t forwardCheck) {
	id, piece := r.session(t, r.owner, ""), strings.Repeat(rand.Text(), 40_000)
	upload, err := r.front.Client(r.ada).UploadFile(t.Context())
	t.ok(err)
	for range 12 { // more than the front keeps
		t.ok(upload.Send(&api.UploadFileRequest{Session: id, Path: "streamed", Data: []byte(piece)}))
	}
	uploaded, err := upload.CloseAndReceive()
	t.ok(err)
	t.has(uploaded.Result.Ok, "true")
	files := r.front.URL + "/files/" + id
	if !strings.HasSuffix(t.fetch(http.MethodGet, files+"/streamed", r.ada, ""), "\n"+strings.Repeat(piece, 12)) {
		t.Error("the download differs from the upload")
	}
	t.has(t.fetch(http.MethodPut, files+"//tmp/a%20b", r.ada, piece+piece, "Expect", "100-continue"), "200 OK")
	t.has(r.owner.Client(r.ada).Shell(t, id, "wc -c '/tmp/a b'").Stdout, fmt.Sprint(2*len(piece)))
	t.has(t.fetch(http.MethodGet, files+"/missing", r.ada, ""), "ENOENT")
	for _, method := range []string{http.MethodGet, http.MethodPut} {
		t.has(t.fetch(method, files+"/streamed", r.eve, ""), "there is no session")
	}
}

func (r *forwardRig) testPorts(t forwardCheck) {
	id := r.session(t, r.owner, "")
	process, link := r.publish(t, id)
	byToken := "/ports/" + id + "/8000/"
	for _, path := range []string{byToken, link} {
		reply := t.fetch(http.MethodPut, r.front.URL+path+"a%2Fb?c", r.ada, "12345")
		t.has(reply, "PUT /a%2Fb?c HTTP")
		t.has(reply, "5 bytes")
		if strings.Contains(strings.ToLower(reply), "mitten") {
			t.Errorf("the sandbox sees a token or the channel's header: %s", reply)
		}
		r.upgrade(t, path)
	}
	t.has(t.fetch(http.MethodGet, r.front.URL+byToken, r.eve, ""), "404 Not Found")
	for _, wrong := range []string{"/link/A" + link[6:], strings.TrimSuffix(link, "/") + "0/"} {
		t.has(t.fetch(http.MethodGet, r.front.URL+wrong, "", ""), "this link is not known")
	}

	// A browser is sent on to the port's own host name, at the address that it used.
	location := regexp.MustCompile(`Location:\[(.*?)\]`).FindStringSubmatch(t.fetch(http.MethodGet, r.front.URL+link, "", "", "Accept", "text/html"))
	origin, err := url.Parse(location[1])
	t.ok(err)
	t.has(r.front.URL, ":"+origin.Port())
	cookie := "mitten-link=" + strings.Split(link, "/")[2]
	t.has(t.fetch(http.MethodGet, r.Replicas[2].URL+link, "", "", "Host", origin.Host), cookie)
	t.has(t.fetch(http.MethodGet, r.front.URL+"/page", "", "", "Host", origin.Host, "Cookie", cookie), "GET /page HTTP")
	t.has(t.fetch(http.MethodGet, r.front.URL+"/page", "", "", "Host", origin.Host), "401 Unauthorized")
	t.has(t.fetch(http.MethodGet, r.front.URL+"/page", "", "", "Host", origin.Host, "Cookie", cookie, "Sec-Fetch-Site", "same-site"), "403 Forbidden")

	// What the console lists, and its stop button.
	listed := func(token string) string {
		list, err := r.front.Client(token).ListSessions(t.Context(), new(api.ListSessionsRequest))
		t.ok(err)
		return list.String()
	}
	t.has(listed(r.ada), link)
	if all := listed(r.Token(t, "root", "admin")); !strings.Contains(all, byToken) || strings.Contains(all, link) {
		t.Errorf("an admin is shown %s", all)
	}
	if others := listed(r.eve); strings.Contains(others, id) {
		t.Errorf("another user is shown %s", others)
	}
	_, err = r.front.Client(r.ada).StopProcess(t.Context(), &api.StopProcessRequest{Session: id, Process: process})
	t.ok(err)
	clustertest.Eventually(t, func() error {
		if reply := t.fetch(http.MethodGet, r.front.URL+link, "", ""); !strings.HasPrefix(reply, "401") {
			return fmt.Errorf("the link gives %s", reply)
		}
		return nil
	})
}

func (r *forwardRig) testMCP(t forwardCheck) {
	proxy := r.roundRobin(t.T)
	// The newest version with MCP sessions, and the first without.
	for _, version := range []string{"2025-11-25", "2026-07-28"} {
		id := r.session(t, r.owner, "")
		client := r.connectMCP(t, proxy, id, version)
		for i := range r.Replicas {
			t.has(client.call(t, "system_shell", map[string]any{"command": fmt.Sprintf("touch f%d; ls", i)}), "f0")
		}
		for range r.Replicas {
			client.call(t, "process_list", nil)
		}
		if asked := int(client.asked.Load()); asked != len(r.Replicas) {
			t.Errorf("under %s, the client was asked %d times", version, asked)
		}
		for _, method := range []string{http.MethodGet, http.MethodPost} {
			t.has(t.fetch(method, r.front.URL+"/mcp?session="+id, r.eve, "", "Mcp-Session-Id", client.ID()), "there is no session")
		}
	}
}

func (r *forwardRig) testE2B(t forwardCheck) {
	folder := os.Getenv("MITTEN_TEST_E2B")
	if folder == "" {
		t.Skip("MITTEN_TEST_E2B is not set: run scripts/test")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	proxy, script := r.roundRobin(t.T), exec.CommandContext(ctx, folder+"/venv/bin/python", "testdata/e2b_round_robin.py")
	script.Env = []string{"E2B_DOMAIN=localhost", "E2B_API_URL=" + proxy, "E2B_SANDBOX_URL=" + proxy, "E2B_API_KEY=" + r.ada, "OTHER_KEY=" + r.eve}
	if out, err := script.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}
