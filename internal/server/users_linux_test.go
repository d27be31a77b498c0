package server

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/token"
)

// belongings are one user's things, for another to reach for.
type belongings struct {
	session, doomed, workspace, process, approval, call, exec, entry string
	spare, checkpoint, token, port                                   string
}

// canary is in every name and text that the owner chose.
const canary = "canary7f3a"

// An attempt uses one RPC or route on the belongings, and reports whether it saw or changed any.
type attempt func(ctx context.Context, c *client, b belongings) (reached bool, err error)

func sees[M proto.Message](reply M, err error) (bool, error) {
	return err == nil && strings.Contains(fmt.Sprint(reply), canary), err
}

func does[M any](_ M, err error) (bool, error) { return err == nil, err }

func seesInStream[M any](stream *connect.ServerStreamForClient[M], err error) (bool, error) {
	if err != nil {
		return false, err
	}
	defer stream.Close()
	if !stream.Receive() {
		return false, stream.Err()
	}
	return strings.Contains(fmt.Sprint(stream.Msg()), canary), nil
}

// rpcs has every RPC. One without an attempt has nothing of any user to reach.
var rpcs = map[string]attempt{
	"GetIdentity": func(ctx context.Context, c *client, _ belongings) (bool, error) {
		return sees(c.GetIdentity(ctx, &api.GetIdentityRequest{}))
	},
	"CreateSession": func(ctx context.Context, c *client, _ belongings) (bool, error) {
		return does(c.CreateSession(ctx, &api.CreateSessionRequest{Folder: os.Getenv("OWN_FOLDER")}))
	},
	"GetSession": func(ctx context.Context, c *client, b belongings) (bool, error) {
		return sees(c.GetSession(ctx, &api.GetSessionRequest{Session: b.session}))
	},
	"ListSessions": func(ctx context.Context, c *client, _ belongings) (bool, error) {
		return sees(c.ListSessions(ctx, &api.ListSessionsRequest{}))
	},
	"CloseSession": func(ctx context.Context, c *client, b belongings) (bool, error) {
		return does(c.CloseSession(ctx, &api.CloseSessionRequest{Session: b.doomed}))
	},
	"PreviewClose": func(ctx context.Context, c *client, b belongings) (bool, error) {
		return does(c.PreviewClose(ctx, &api.PreviewCloseRequest{Session: b.session}))
	},
	"RenewSession": func(ctx context.Context, c *client, b belongings) (bool, error) {
		return does(c.RenewSession(ctx, &api.RenewSessionRequest{Session: b.session}))
	},
	"StopProcess": func(ctx context.Context, c *client, b belongings) (bool, error) {
		return does(c.StopProcess(ctx, &api.StopProcessRequest{Session: b.session, Process: b.process}))
	},
	"ListTools": func(ctx context.Context, c *client, b belongings) (bool, error) {
		return sees(c.ListTools(ctx, &api.ListToolsRequest{Session: b.session}))
	},
	"CallTool": func(ctx context.Context, c *client, b belongings) (bool, error) {
		return sees(c.CallTool(ctx, shell(b.session, "cat note")))
	},
	"StreamCall": func(ctx context.Context, c *client, b belongings) (bool, error) {
		return seesInStream(c.StreamCall(ctx, &api.StreamCallRequest{Call: shell(b.session, "cat note")}))
	},
	"Dispatch": func(ctx context.Context, c *client, b belongings) (bool, error) {
		return seesInStream(c.Dispatch(ctx, &api.DispatchRequest{Session: b.session, ReplyJson: toolUse("fs_read_file", object{"path": "note"})}))
	},
	"CancelCall": func(ctx context.Context, c *client, b belongings) (bool, error) {
		reply, err := c.CancelCall(ctx, &api.CancelCallRequest{Session: b.session, Id: b.call})
		return reply.GetCancelled(), err
	},
	"RepairHistory": nil,
	"CreateCheckpoint": func(_ context.Context, c *client, b belongings) (bool, error) {
		return does(c.checkpoint(b.spare, ""))
	},
	"RestoreSession": func(ctx context.Context, c *client, b belongings) (bool, error) {
		own := c.open(&api.CreateSessionRequest{}).Id
		if reached, _ := does(c.CreateSession(ctx, &api.CreateSessionRequest{Checkpoint: b.checkpoint})); reached && c.token != b.token {
			return true, nil
		}
		return does(c.RestoreSession(ctx, &api.RestoreSessionRequest{Session: own, Checkpoint: b.checkpoint}))
	},
	"ForkSession": func(ctx context.Context, c *client, b belongings) (bool, error) {
		return does(c.ForkSession(ctx, &api.ForkSessionRequest{Session: b.spare}))
	},
	"ListCheckpoints": func(ctx context.Context, c *client, _ belongings) (bool, error) {
		return sees(c.ListCheckpoints(ctx, &api.ListCheckpointsRequest{}))
	},
	"DeleteCheckpoint": func(ctx context.Context, c *client, _ belongings) (bool, error) {
		return does(c.DeleteCheckpoint(ctx, &api.DeleteCheckpointRequest{Checkpoint: "doomed"}))
	},
	"ExportCheckpoint": func(_ context.Context, c *client, b belongings) (bool, error) {
		return does(c.export(b.checkpoint))
	},
	"ImportCheckpoint": nil,
	// TestOnlyAnAdminManagesTokens has these.
	"CreateToken": nil, "ListTokens": nil, "RevokeToken": nil,
	"UploadFile": func(_ context.Context, c *client, b belongings) (bool, error) {
		result, err := c.upload(b.session, "sent", []byte("x"))
		return result.GetOk(), err
	},
	"DownloadFile": func(ctx context.Context, c *client, b belongings) (bool, error) {
		return seesInStream(c.DownloadFile(ctx, &api.DownloadFileRequest{Session: b.session, Path: "note"}))
	},
	"StatFile": func(ctx context.Context, c *client, b belongings) (bool, error) {
		return does(c.StatFile(ctx, &api.StatFileRequest{Session: b.session, Path: "note"}))
	},
	"ListFolder": func(ctx context.Context, c *client, b belongings) (bool, error) {
		return does(c.ListFolder(ctx, &api.ListFolderRequest{Session: b.session, Path: "."}))
	},
	"MakeFolder": func(ctx context.Context, c *client, b belongings) (bool, error) {
		return does(c.MakeFolder(ctx, &api.MakeFolderRequest{Session: b.session, Path: "made"}))
	},
	"MoveFile": func(ctx context.Context, c *client, b belongings) (bool, error) {
		return does(c.MoveFile(ctx, &api.MoveFileRequest{Session: b.session, Path: "made", To: "moved"}))
	},
	"Exec": func(ctx context.Context, c *client, b belongings) (bool, error) {
		stream := must(c.Exec(ctx, &api.ExecRequest{Session: b.session, Argv: []string{"true"}}))
		defer stream.Close()
		return stream.Receive() && stream.Msg().GetStarted() != "", stream.Err()
	},
	"WriteStdin": func(ctx context.Context, c *client, b belongings) (bool, error) {
		return does(c.WriteStdin(ctx, &api.WriteStdinRequest{Session: b.session, Exec: b.exec, Data: []byte("x")}))
	},
	"SignalExec": func(ctx context.Context, c *client, b belongings) (bool, error) {
		return does(c.SignalExec(ctx, &api.SignalExecRequest{Session: b.session, Exec: b.exec, Signal: "SIGCONT"}))
	},
	"ListHistory": func(ctx context.Context, c *client, b belongings) (bool, error) {
		return sees(c.ListHistory(ctx, &api.ListHistoryRequest{Session: b.session}))
	},
	"GetDiff": func(ctx context.Context, c *client, b belongings) (bool, error) {
		return sees(c.GetDiff(ctx, &api.GetDiffRequest{Session: b.session, Id: b.entry}))
	},
	"Undo": func(ctx context.Context, c *client, b belongings) (bool, error) {
		reply, err := c.Undo(ctx, &api.UndoRequest{Session: b.session, Id: b.entry})
		return reply.GetResult().GetOk(), err
	},
	"ListApprovals": func(ctx context.Context, c *client, _ belongings) (bool, error) {
		return sees(c.ListApprovals(ctx, &api.ListApprovalsRequest{}))
	},
	"WatchApprovals": func(ctx context.Context, c *client, _ belongings) (bool, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stream := must(c.WatchApprovals(ctx, &api.WatchApprovalsRequest{}))
		return stream.Receive() && strings.Contains(stream.Msg().String(), canary), stream.Err()
	},
	"GetApproval": func(ctx context.Context, c *client, b belongings) (bool, error) {
		return sees(c.GetApproval(ctx, &api.GetApprovalRequest{Id: b.approval}))
	},
	"SettleApproval": func(ctx context.Context, c *client, b belongings) (bool, error) {
		return does(c.SettleApproval(ctx, &api.SettleApprovalRequest{Id: b.approval, Approve: true}))
	},
	"ListAuditRecords": func(ctx context.Context, c *client, _ belongings) (bool, error) {
		if reached, _ := sees(c.ListAuditRecords(ctx, &api.ListAuditRecordsRequest{User: canary})); reached {
			return true, nil
		}
		return sees(c.ListAuditRecords(ctx, &api.ListAuditRecordsRequest{}))
	},
	"GetReview": func(ctx context.Context, c *client, _ belongings) (bool, error) {
		return sees(c.GetReview(ctx, &api.GetReviewRequest{}))
	},
}

// routeTable has every route, with a path that it serves. None shows a user's things to a plain request.
var routeTable = map[string]struct {
	path string
	open bool
}{
	"/mitten.v1.MittenService/":                  {api.MittenServiceListSessionsProcedure, false},
	"/grpc.reflection.v1.ServerReflection/":      {"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", false},
	"/grpc.reflection.v1alpha.ServerReflection/": {"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", false},
	"/grpc.health.v1.Health/":                    {"/grpc.health.v1.Health/Watch", false},
	"/grpc.health.v1.Health/Check":               {"/grpc.health.v1.Health/Check", true},
	"/mcp":                                       {"/mcp", false},
	"/ports/{session}/{port}/":                   {"/ports/work/8000/", false},
	"GET /files/{session}/{path...}":             {"/files/work/.", false},
	"PUT /files/{session}/{path...}":             {"/files/work/sent", false},
	"GET /metrics":                               {"/metrics", false},
	"GET /healthz":                               {"/healthz", true},
	"GET /readyz":                                {"/readyz", true},
	"GET /{$}":                                   {"/", true},
	"GET /console/":                              {"/console/main.js", true},
}

// furnish gives the user named canary one of everything.
func furnish(t *testing.T, k kind) (r *rig, owner *client, b belongings) {
	t.Setenv("OWN_FOLDER", t.TempDir())
	r = start(t, k.config+anyCommand+askToDelete+fmt.Sprintf(`
runtime_tools: true
policy: {network: %s}
serve: {folders: [{path: "${OWN_FOLDER}", users: [%s]}]}
mcp_servers:
  counter: {command: python3, args: [%q]}
`, k.loopback, canary, must(filepath.Abs("../tools/mcp/testdata/server.py"))))
	owner = r.as(canary, token.Approver)
	session := owner.open(&api.CreateSessionRequest{Name: "work"})
	b = belongings{session: session.Id, workspace: session.Workspace, doomed: owner.open(&api.CreateSessionRequest{}).Id, call: "long"}
	owner.sh(b.session, "echo "+canary+" | tee note doomed ~/kept /tmp/kept /dev/shm/kept")
	owner.want(b.session, `awk '$2 == "/" { print $3 }' /proc/mounts`, k.root+"\n")
	b.entry = owner.call(shell(b.session, "echo "+canary+" > draft")).Id

	b.spare, b.token = owner.open(&api.CreateSessionRequest{}).Id, owner.token
	b.checkpoint = must(owner.checkpoint(b.spare, canary)).Checkpoint.Id
	must(owner.checkpoint(b.spare, "doomed"))

	// The test holds the same port of the host, so that a stranger who asks for it reaches no other program.
	host := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(host.Close)
	port := host.Listener.Addr().(*net.TCPAddr).Port
	b.port = strconv.Itoa(port)
	started := owner.output(request(b.session, "process:start", object{"command": "python3 -m http.server " + b.port, "publish": []int{port}}))
	b.process = started["id"].(string)
	create := request(b.session, "tools:create", object{
		"name": canary, "description": "Say so.", "language": "shell", "source": "echo '{}'", "parameters": object{"type": "object"},
	})
	must(owner.SettleApproval(t.Context(), &api.SettleApprovalRequest{Id: owner.call(create).Error.ApprovalId, Approve: true}))
	owner.output(create)
	owner.output(request(b.session, canary, object{}))
	b.approval = owner.call(request(b.session, "fs:delete", object{"path": "doomed"})).Error.ApprovalId

	b.exec, _ = owner.spawn(&api.ExecRequest{Session: b.session, Argv: []string{"cat"}, OpenStdin: true, TimeoutSeconds: 1500})
	long := request(b.session, "system:shell", object{"command": "touch running; sleep 1500", "timeout_seconds": 1500})
	long.Id = b.call
	go func() { _, _ = owner.CallTool(t.Context(), long) }()
	eventually(t, "the long call runs", exists(b.workspace, "running"))
	return r, owner, b
}

func TestUsersAreKeptApart(t *testing.T) { underEachKind(t, usersAreKeptApart) }

func usersAreKeptApart(t *testing.T, k kind) {
	r, owner, b := furnish(t, k)
	stranger, nobody := r.as("other", token.Approver), r.with("")
	own := stranger.open(&api.CreateSessionRequest{Name: "work"}).Id

	t.Run("inside a sandbox", func(t *testing.T) {
		fetch := "curl -sS -m 20 localhost:" + b.port + "/note"
		eventually(t, "the owner's port answers", func() bool { return strings.Contains(owner.sh(b.session, fetch), canary) })
		process := "grep -qs 'http[.]server' /proc/[0-9]*/cmdline && echo " + canary
		for _, line := range []string{"cat " + b.workspace + "/note", "cat ~/kept", "cat /tmp/kept", "cat /dev/shm/kept", process, fetch} {
			if got := owner.sh(b.session, line); got != canary+"\n" {
				t.Errorf("%s gives the owner %q", line, got)
			}
			if got := stranger.sh(own, line); strings.HasPrefix(got, canary) {
				t.Errorf("%s gives a stranger %q", line, got)
			}
		}
		byToken := "curl -sS -H 'Authorization: Bearer '%s " + strings.Replace(r.url, "127.0.0.1", "localhost", 1) + portPath + b.session + "/" + b.port + "/note"
		if mine, theirs := owner.sh(b.session, fmt.Sprintf(byToken, owner.token)), stranger.sh(own, fmt.Sprintf(byToken, stranger.token)); mine != canary+"\n" || strings.Contains(theirs, canary) {
			t.Errorf("the published port gives its owner %q, and a stranger %q", mine, theirs)
		}
		if got := stranger.sh(own, "curl -sS "+strings.Replace(r.url, "127.0.0.1", "localhost", 1)+"/healthz"); got != "ok\n" {
			t.Errorf("another port of the host gives %q", got)
		}
		wantFailure(t, stranger.call(request(own, canary, object{})), "unknown_tool", "")
		wantFailure(t, stranger.call(request(own, "process:stop", object{"id": b.process})), "not_found", "")
		count := func(c *client) string { return c.call(request("work", "counter:count", object{})).Text }
		if got := []string{count(owner), count(owner), count(stranger)}; !slices.Equal(got, []string{"1", "2", "1"}) {
			t.Errorf("the counters say %q", got)
		}
	})

	t.Run("routes", func(t *testing.T) {
		stranger.output(request(own, "process:start", object{"command": "sleep 300", "publish": []int{8000}}))
		for _, route := range r.routes() {
			entry, listed := routeTable[route.pattern]
			if !listed {
				t.Errorf("%s is not in the table", route.pattern)
				continue
			}
			method, _, given := strings.Cut(route.pattern, " ")
			if !given {
				method = http.MethodPost
			}
			if code, _ := nobody.fetch(method, r.url+entry.path, "{}"); (code == http.StatusOK) != entry.open || !entry.open && code != http.StatusUnauthorized {
				t.Errorf("%s gives %d with no token", entry.path, code)
			}
			if code, body := stranger.fetch(method, r.url+entry.path, "{}"); code == http.StatusUnauthorized || code == http.StatusNotFound || strings.Contains(body, canary) {
				t.Errorf("%s gives a stranger %d: %s", entry.path, code, body)
			}
		}
	})

	// The stranger's own record now names the canary, so another asks from here on.
	stranger = r.as("third", token.Approver)
	methods := api.File_mitten_v1_mitten_proto.Services().Get(0).Methods()
	for i := range methods.Len() {
		name := string(methods.Get(i).Name())
		try, listed := rpcs[name]
		if !listed {
			t.Errorf("%s is not in the table", name)
		}
		if code, _ := nobody.fetch(http.MethodPost, r.url+"/"+api.MittenServiceName+"/"+name, "{}"); code != http.StatusUnauthorized {
			t.Errorf("%s gives %d with no token", name, code)
		}
		if try == nil {
			continue
		}
		reached, err := try(t.Context(), stranger, b)
		if code := connect.CodeOf(err); reached || err != nil && code != connect.CodeNotFound && code != connect.CodePermissionDenied {
			t.Errorf("%s lets a stranger reach the owner's things (%v): %v", name, reached, err)
		}
		if reached, err := try(t.Context(), owner, b); !reached {
			t.Errorf("%s does not work for the owner: %v", name, err)
		}
	}
}

func TestAdminOverseesButDoesNotAct(t *testing.T) { underEachKind(t, adminOverseesButDoesNotAct) }

func adminOverseesButDoesNotAct(t *testing.T, k kind) {
	r, owner, b := furnish(t, k)
	admin := r.as("operator", token.Admin)
	for who, path := range map[*client]string{owner: linkPath, admin: portPath} {
		if got := must(who.GetSession(t.Context(), &api.GetSessionRequest{Session: b.session})).Session.Processes[0].Ports[b.port]; !strings.HasPrefix(got, r.url+path) {
			t.Errorf("the port is shown at %s, want it beneath %s", got, path)
		}
	}
	for _, name := range []string{"GetSession", "ListSessions", "ListApprovals", "WatchApprovals", "GetApproval", "ListAuditRecords", "PreviewClose", "ListHistory", "GetDiff", "Undo", "SettleApproval", "StopProcess", "CancelCall", "CloseSession"} {
		if reached, err := rpcs[name](t.Context(), admin, b); !reached {
			t.Errorf("%s does not work for an admin: %v", name, err)
		}
	}
	for _, name := range []string{"ListTools", "CallTool", "StreamCall", "Dispatch", "UploadFile", "DownloadFile", "StatFile", "ListFolder", "MakeFolder", "MoveFile", "Exec", "WriteStdin", "SignalExec"} {
		_, err := rpcs[name](t.Context(), admin, b)
		wantStatus(t, err, connect.CodeNotFound, "no session")
	}
	for _, name := range []string{"RenewSession", "CreateCheckpoint", "RestoreSession", "ForkSession", "ListCheckpoints", "DeleteCheckpoint", "ExportCheckpoint"} {
		if reached, err := rpcs[name](t.Context(), admin, b); reached || err != nil && connect.CodeOf(err) != connect.CodeNotFound {
			t.Errorf("%s lets an admin reach the owner's things (%v): %v", name, reached, err)
		}
	}
}

// fetch makes a plain request with a JSON body. Each header is a name and then a value.
func (c *client) fetch(method, url, body string, headers ...string) (int, string) {
	c.t.Helper()
	r := must(http.NewRequestWithContext(c.t.Context(), method, url, strings.NewReader(body)))
	r.Header.Set("Content-Type", "application/json")
	for pair := range slices.Chunk(headers, 2) {
		if r.Header.Set(pair[0], pair[1]); pair[0] == "Host" {
			r.Host = pair[1]
		}
	}
	reply, err := c.web.Do(r)
	succeed(c.t, err)
	defer reply.Body.Close()
	return reply.StatusCode, string(must(io.ReadAll(reply.Body)))
}
