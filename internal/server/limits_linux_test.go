package server

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/token"
	"github.com/mitten/mitten/internal/store/sqlite"
)

func TestTokensEnd(t *testing.T) {
	r := start(t, anyCommand)
	who := func(secret string) error {
		return errorOf(r.with(secret).GetIdentity(t.Context(), &api.GetIdentityRequest{}))
	}
	c := r.as("bot", token.Agent)
	succeed(t, who(c.token))
	wantStatus(t, who(""), connect.CodeUnauthenticated, "Bearer")
	wantStatus(t, who(c.token+"x"), connect.CodeUnauthenticated, "not known")
	brief, _, err := token.Issue(t.Context(), r.Own, "bot", token.Admin, time.Nanosecond)
	succeed(t, err)
	wantStatus(t, who(brief), connect.CodeUnauthenticated, "expired")

	s := c.open(&api.CreateSessionRequest{})
	detached, ended := withID("detached", shell(s.Id, gated)), make(chan struct{})
	detached.Detach = true
	go func() {
		_, _ = c.CallTool(t.Context(), detached)
		close(ended)
	}()
	eventually(t, "it runs", ran(s.Workspace))
	watch := must(c.WatchApprovals(t.Context(), &api.WatchApprovalsRequest{}))
	watch.Receive()
	other := r.as("bot", token.Agent) // or the whole session would end
	succeed(t, r.Own.RevokeToken(t.Context(), token.ID(c.token)))
	wantStatus(t, who(c.token), connect.CodeUnauthenticated, "revoked")
	if watch.Receive() {
		t.Error("the stream outlives its token")
	}
	wantStatus(t, watch.Err(), connect.CodeUnauthenticated, "revoked")
	<-ended
	// Sent again, it waits for the first one's end.
	wantFailure(t, other.call(detached), "failed", "cancelled")

	r.stop()
	file := must(os.ReadFile(sqlite.Path(r.State)))
	if secret := c.token[strings.LastIndex(c.token, "_"):]; bytes.Contains(file, []byte(secret)) || !bytes.Contains(file, []byte(token.ID(c.token))) {
		t.Error("the database should hold a token's id, and not its secret")
	}
}

func TestOtherSitesAreRefused(t *testing.T) {
	r := start(t, "serve: {hosts: [mitten.example.com]}")
	c := r.as("bot", token.Admin)
	for headers, want := range map[[2]string]int{
		{"Host", "localhost:7420"}: 200, {"Host", "[::1]"}: 200, {"Host", "MITTEN.example.com:80"}: 200, {"Origin", r.url}: 200,
		{"Host", "rebound.example.com"}: 403, {"Host", "localhost.example.com"}: 403,
		{"Origin", "http://other.example.com"}: 403, {"Sec-Fetch-Site", "cross-site"}: 403, {"Content-Type", "text/plain"}: 415,
	} {
		if code, body := c.fetch(http.MethodPost, r.url+api.MittenServiceListSessionsProcedure, "{}", headers[:]...); code != want {
			t.Errorf("%s gives %d: %s", headers, code, body)
		}
	}
}

func TestQuotasBindEachUserAlone(t *testing.T) {
	r := start(t, anyCommand+"serve: {quotas: {sessions: 2, concurrent_calls: 1, queued_calls: 1}}")
	busy, calm := r.as("busy", token.Agent), r.as("calm", token.Agent)
	first, second := busy.open(&api.CreateSessionRequest{}), busy.open(&api.CreateSessionRequest{})
	wantStatus(t, errorOf(busy.CreateSession(t.Context(), &api.CreateSessionRequest{})), connect.CodeResourceExhausted, "quotas.sessions")
	done := make(chan error)
	go func() { done <- errorOf(busy.CallTool(t.Context(), shell(first.Id, gated))) }()
	eventually(t, "it runs", ran(first.Workspace))
	calm.sh("", "true")
	release(t, first)
	succeed(t, <-done)
	read := `{"type": "tool_use", "id": "t", "name": "fs_list_dir", "input": {}}`
	stream := must(busy.Dispatch(t.Context(), &api.DispatchRequest{Session: second.Id, ReplyJson: "[" + strings.Repeat(read+",", 7) + read + "]"}))
	if !stream.Receive() || strings.Count(stream.Msg().GetDone().GetMessagesJson(), `"is_error":false`) != 8 {
		t.Errorf("a reply's reads, beyond the quota of calls, give %v: %v", stream.Msg(), stream.Err())
	}
	must(busy.CloseSession(t.Context(), &api.CloseSessionRequest{Session: first.Id}))
	busy.open(&api.CreateSessionRequest{})

	r = start(t, "serve: {quotas: {requests_per_second: 1}}")
	busy, calm = r.as("busy", token.Agent), r.as("calm", token.Agent)
	var err error
	eventually(t, "the rate binds", func() bool {
		err = errorOf(busy.GetIdentity(t.Context(), &api.GetIdentityRequest{}))
		return err != nil
	})
	wantStatus(t, err, connect.CodeResourceExhausted, "requests_per_second")
	must(calm.GetIdentity(t.Context(), &api.GetIdentityRequest{}))
	must(r.as("busy", token.Approver).ListSessions(t.Context(), &api.ListSessionsRequest{}))
}

func TestTheDiskQuotaBinds(t *testing.T) {
	r := start(t, anyCommand+"serve: {quotas: {disk: 2MiB}}")
	c, calm := r.as("full", token.Agent), r.as("calm", token.Agent)
	wantStatus(t, errorOf(c.upload("", "big", make([]byte, 3<<20))), connect.CodeResourceExhausted, "disk quota of 2MiB")
	for range 5 { // each replaces the last
		if result := must(calm.upload("", "same", make([]byte, 900<<10))); !result.Ok {
			t.Error(result.Text)
		}
	}
	refused := func() bool { return strings.Contains(c.call(shell("", "true")).Text, "over the disk quota") }

	// It appears whole, since a writer of this much might be stopped midway.
	locked, whole := defaultWorkspace(c)+"/locked", t.TempDir()+"/big"
	succeed(t, errors.Join(os.Mkdir(locked, 0o700), os.WriteFile(whole, make([]byte, 3<<20), 0o644)))
	succeed(t, errors.Join(os.Rename(whole, locked+"/big"), os.Chmod(locked, 0)))
	eventually(t, "the quota binds", refused)
	calm.sh("", "true")
	c.output(request("", "fs:list_dir", object{}))
	must(c.CloseSession(t.Context(), &api.CloseSessionRequest{Session: "default"}))

	c.call(shell("", "head -c 3M /dev/urandom > big"))
	eventually(t, "the quota binds", refused)
	if c.output(request("", "fs:delete", object{"path": "big"})); refused() {
		t.Error("deleting the file did not lift the refusal")
	}

	// It stops by itself at 60 MiB.
	c.output(request("", "process:start", object{"command": "for i in $(seq 600); do head -c 100K /dev/urandom >> ~/log; sleep 0.1; done; sleep 100"}))
	eventually(t, "the writer is ended", func() bool {
		return len(must(c.GetSession(t.Context(), &api.GetSessionRequest{})).Session.Processes) == 0
	})
}

func TestNothingHidesFromTheDiskQuota(t *testing.T) {
	r := start(t, "")
	workspace := r.as("bot", token.Agent).open(&api.CreateSessionRequest{}).Workspace
	succeed(t, os.WriteFile(workspace+"/big", make([]byte, 64<<10), 0o644))
	succeed(t, syscall.Mkfifo(workspace+"/fifo", 0o644))
	succeed(t, os.Chmod(workspace, 0o300))
	if used := r.user("bot").measureDisk(); used < 64<<10 {
		t.Errorf("an unreadable workspace counts as %d bytes", used)
	}
	root := must(os.OpenRoot(workspace))
	defer root.Close()
	if _, err := enter(root, "fifo"); !errors.Is(err, syscall.ENOTDIR) {
		t.Errorf("a FIFO in a folder's place gives %v", err)
	}
}

func TestSlowBodiesAreRefusedWhileOthersGoOn(t *testing.T) {
	r := start(t, anyCommand, func(s *Server) { s.readTimeout = time.Second })
	c := r.as("bot", token.Agent)
	header := fmt.Sprintf("POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n", api.MittenServiceCallToolProcedure)
	auth := "Authorization: Bearer " + c.token + "\r\n"
	send := func(text string) net.Conn {
		conn := must(net.Dial("tcp", strings.TrimPrefix(r.url, "http://")))
		t.Cleanup(func() { conn.Close() })
		must(io.WriteString(conn, text))
		return conn
	}
	stalled := map[net.Conn]string{
		send(header): "",
		send(header + "Content-Length: 100\r\n\r\n{"):              "Bearer",
		send(header + auth + "Content-Length: 100\r\n\r\n{"):       "too slowly",
		send(header + auth + "Content-Length: 9000000000\r\n\r\n"): "over 8 MiB",
	}
	trickle := send(header + auth + "Content-Length: 100000\r\n\r\n")
	stalled[trickle] = ""
	go func() {
		for errorOf(io.WriteString(trickle, " ")) == nil {
			time.Sleep(50 * time.Millisecond)
		}
	}()

	// A call outlasts the readTimeout that its body had.
	const slowCall = `{"tool": "system:shell", "arguments": {"command": "sleep 1.5; echo done"}}`
	reply, err := http.ReadResponse(bufio.NewReader(send(fmt.Sprintf("%s%sContent-Length: %d\r\n\r\n%s", header, auth, len(slowCall), slowCall))), nil)
	succeed(t, err)
	defer reply.Body.Close()
	if body := must(io.ReadAll(reply.Body)); !bytes.Contains(body, []byte(`"done\n"`)) {
		t.Errorf("a slow call got %s", body)
	}
	for conn, words := range stalled {
		succeed(t, conn.SetReadDeadline(time.Now().Add(time.Minute)))
		if got, err := io.ReadAll(conn); os.IsTimeout(err) || !strings.Contains(string(got), words) {
			t.Errorf("got %q, %v; want %q and the end of the connection", got, err, words)
		}
	}
}

func TestLargeAndDeepBodiesAreRefused(t *testing.T) {
	r := start(t, "")
	c, url := r.as("bot", token.Agent), r.url+api.MittenServiceCallToolProcedure
	content := func(size int) *api.CallToolRequest {
		return request("", "fs:write_file", object{"path": "a", "content": strings.Repeat("x", size)})
	}
	wantStatus(t, errorOf(c.CallTool(t.Context(), content(9<<20))), connect.CodeResourceExhausted, "")
	for range 5 { // more than a user's places for large ones
		c.output(content(2 << 20))
	}
	nested := func(depth int) string { return strings.Repeat(`{"a":`, depth) + "1" + strings.Repeat("}", depth) }
	for depth, want := range map[int]int{20: 200, 100_000: 400} {
		if code, body := c.fetch(http.MethodPost, url, `{"tool": "fs:list_dir", "arguments": `+nested(depth)+"}"); code != want {
			t.Errorf("a depth of %d gives %d: %.200s", depth, code, body)
		}
	}
	deep := &api.CallToolRequest{Tool: "fs:list_dir", Arguments: new(structpb.Struct)}
	succeed(t, deep.Arguments.UnmarshalJSON([]byte(nested(1000))))
	wantStatus(t, errorOf(c.CallTool(t.Context(), deep)), connect.CodeInvalidArgument, "depth")
	wantFailure(t, c.call(&api.CallToolRequest{Tool: "fs:list_dir", ArgumentsJson: nested(100_000)}), "invalid_arguments", "")
}
