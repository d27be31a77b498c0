package server

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/token"
)

func TestSessionsComeBackAfterARestart(t *testing.T) {
	state := t.TempDir()
	r := startIn(t, state, anyCommand)
	c := r.as("bot", token.Agent)
	s := c.open(&api.CreateSessionRequest{Name: "work", Policy: must(structpb.NewStruct(object{"hidden_paths": []any{"private"}}))})
	c.sh("work", "echo kept > file; echo hidden > private; mkdir -p ~/cache/deep; touch ~/cache/deep/x; chmod -R a-w ~/cache")
	sleeper := request("work", "process:start", object{"command": "sleep 300"})
	process := c.output(sleeper)["id"]
	if got := must(c.GetSession(t.Context(), &api.GetSessionRequest{Session: "work"})).Session; len(got.Processes) != 1 || !got.Processes[0].Running {
		t.Errorf("the session is %v", got)
	}
	wantStatus(t, errorOf(c.CreateSession(t.Context(), &api.CreateSessionRequest{Name: "work"})), connect.CodeAlreadyExists, "work")
	wantStatus(t, errorOf(c.CreateSession(t.Context(), &api.CreateSessionRequest{Name: "../x"})), connect.CodeInvalidArgument, "letters")

	r.stop()
	c = startIn(t, state, anyCommand).with(c.token)
	if list := must(c.ListSessions(t.Context(), &api.ListSessionsRequest{})).Sessions; len(list) != 1 || list[0].Id != s.Id || len(list[0].Processes) > 0 {
		t.Fatalf("the sessions are %v", list)
	}
	if _, result := c.download(s.Id, "file"); result.Notice == "" {
		t.Errorf("a transfer's result is %v", result)
	}
	first := c.call(shell(s.Id, "cat file private"))
	if !strings.Contains(first.Notice, "processes") || !strings.Contains(first.Text, "lost]\nkept\n") || strings.Contains(first.Text, "hidden\n") {
		t.Errorf("the first result is %v", first)
	}
	if second := c.call(sleeper); second.Notice != "" {
		t.Errorf("the second result is %v", second)
	}
	wantFailure(t, c.call(request(s.Id, "process:output", object{"id": process})), "not_found", "lost")

	must(c.CloseSession(t.Context(), &api.CloseSessionRequest{Session: s.Id}))
	wantStatus(t, errorOf(c.CallTool(t.Context(), shell(s.Id, "true"))), connect.CodeNotFound, "no session")
	for _, pattern := range []string{"users/*/*", "homes/*", "workspaces/*", "sessions/*"} {
		if left := must(filepath.Glob(filepath.Join(state, pattern))); len(left) > 0 {
			t.Errorf("the closed session left %q", left)
		}
	}
}

func TestAnIdleSessionKeepsItsFiles(t *testing.T) {
	r := start(t, anyCommand+"session: {idle_timeout: 1s}")
	c := r.as("bot", token.Agent)
	// This call keeps the session from being idle between the others.
	workspace, ended := defaultWorkspace(c), make(chan error, 1)
	go func() { ended <- errorOf(c.CallTool(t.Context(), shell("", "echo kept > file; "+gated))) }()
	eventually(t, "it runs", ran(workspace))
	stateKept := func() any {
		return c.output(request("", "repl:run", object{"language": "python", "code": "1"}))["state_kept"]
	}
	if stateKept() != true {
		t.Error("control: the REPL had no state to lose")
	}
	succeed(t, os.WriteFile(workspace+"/go", nil, 0o644))
	succeed(t, <-ended)
	eventually(t, "the session is idle", func() bool { return r.inUse(everyone)[0].owned() == nil })
	r.Config.Session.IdleTimeout = time.Hour // for its next run
	if result := c.call(shell("", "cat file")); result.Notice == "" || !strings.HasSuffix(result.Text, "kept\n") {
		t.Errorf("got %v", result)
	}
	if stateKept() != false {
		t.Error("the REPL says that its state outlasted the session")
	}
}

func TestShutdownDrains(t *testing.T) {
	for drain, want := range map[string]string{"2m": "finished", "100ms": "session is closed"} {
		r := start(t, anyCommand+"serve: {drain: "+drain+"}")
		c := r.as("bot", token.Agent)
		s := c.open(&api.CreateSessionRequest{})
		watch := must(c.WatchApprovals(t.Context(), &api.WatchApprovalsRequest{}))
		watch.Receive()
		reply := make(chan string)
		go func() {
			// It takes all the time that a command has to clean up.
			result, err := c.CallTool(t.Context(), shell(s.Id, "trap : INT TERM; "+gated))
			reply <- fmt.Sprint(result, err)
		}()
		eventually(t, "it runs", ran(s.Workspace))
		go r.stop()
		watch.Receive()
		wantStatus(t, watch.Err(), connect.CodeUnavailable, "shutting down")
		wantStatus(t, errorOf(c.CallTool(t.Context(), shell(s.Id, "true"))), connect.CodeUnavailable, "")
		if want == "finished" {
			time.Sleep(200 * time.Millisecond) // longer than the other one waits
			release(t, s)
		}
		if got := <-reply; !strings.Contains(got, want) {
			t.Errorf("with a drain of %s, the call got %s", drain, got)
		}
	}
}

func TestAClientNarrowsThePolicy(t *testing.T) {
	c := start(t, anyCommand).as("bot", token.Agent)
	for block, code := range map[*structpb.Struct]connect.Code{
		must(structpb.NewStruct(object{"read_paths": []any{"/var"}})): connect.CodePermissionDenied,
		must(structpb.NewStruct(object{"networks": "none"})):          connect.CodeInvalidArgument,
	} {
		wantStatus(t, errorOf(c.CreateSession(t.Context(), &api.CreateSessionRequest{Policy: block})), code, "policy")
	}
	if list := must(c.ListSessions(t.Context(), &api.ListSessionsRequest{})).Sessions; len(list) > 0 {
		t.Errorf("the refusals left %v", list)
	}
	write := object{"path": "a", "content": "x"}
	c.output(request("", "fs:write_file", write))
	narrow := c.open(&api.CreateSessionRequest{ReadOnly: true, Policy: must(structpb.NewStruct(object{"limits": object{"memory": "256MiB"}}))})
	wantFailure(t, c.call(request(narrow.Id, "fs:write_file", write)), "denied", "")
	brief := c.open(&api.CreateSessionRequest{Policy: must(structpb.NewStruct(object{"timeout": "1s"}))})
	wantFailure(t, c.call(shell(brief.Id, "sleep 100")), "timeout", "1s")
}

func TestASessionCannotHideTheRootFolder(t *testing.T) {
	c := start(t, anyCommand).as("bot", token.Agent)
	hiding := func(path any) *api.CreateSessionRequest {
		return &api.CreateSessionRequest{Policy: must(structpb.NewStruct(object{"hidden_paths": []any{path}}))}
	}
	link := t.TempDir() + "/top"
	succeed(t, os.Symlink("/", link))
	for _, path := range []string{"/", "/usr/..", strings.Repeat("../", 40), link} {
		wantStatus(t, errorOf(c.CreateSession(t.Context(), hiding(path))), connect.CodeInvalidArgument, "would hide the system's programs")
	}
	if list := must(c.ListSessions(t.Context(), &api.ListSessionsRequest{})).Sessions; len(list) > 0 {
		t.Errorf("the refusals left %v", list)
	}
	for _, path := range []any{"private", object{"path": "/", "recursive": false}} {
		c.output(shell(c.open(hiding(path)).Id, "true"))
	}
}

func TestReadOnlyBeatsTheConfigsWritePaths(t *testing.T) {
	around, out := t.TempDir(), t.TempDir()
	folder := around + "/project"
	succeed(t, os.MkdirAll(folder+"/part", 0o755))
	under := func(paths string) *client {
		return start(t, fmt.Sprintf("policy: {write_paths: [%s]}\nserve: {folders: [{path: %q, users: [bot]}]}", paths, folder)).as("bot", token.Agent)
	}
	write := func(s *api.Session, path string) *api.CallToolRequest {
		return request(s.Id, "fs:write_file", object{"path": path, "content": "x"})
	}
	c := under("part, " + out)
	s := c.open(&api.CreateSessionRequest{Folder: folder, ReadOnly: true})
	c.output(write(s, out+"/a"))
	wantFailure(t, c.call(write(s, "part/a")), "denied", "")
	c.output(write(c.open(&api.CreateSessionRequest{Folder: folder}), "part/a"))

	_, err := under(around).CreateSession(t.Context(), &api.CreateSessionRequest{Folder: folder, ReadOnly: true})
	wantStatus(t, err, connect.CodeInvalidArgument, "around the workspace")
}

func TestClosingASessionWithdrawsItsApprovals(t *testing.T) {
	c := start(t, "rules: [{tool: 'process:list', action: ask}]").as("bot", token.Agent)
	closing, staying := c.open(&api.CreateSessionRequest{}), c.open(&api.CreateSessionRequest{})
	wantFailure(t, c.call(request(closing.Id, "process:list", object{})), "approval_required", "")
	kept := c.call(request(staying.Id, "process:list", object{})).GetError().GetApprovalId()
	must(c.CloseSession(t.Context(), &api.CloseSessionRequest{Session: closing.Id}))
	if list := must(c.ListApprovals(t.Context(), &api.ListApprovalsRequest{})).Approvals; len(list) != 1 || list[0].Id != kept {
		t.Errorf("%v wait, want only %s", list, kept)
	}
}

func TestHostFolders(t *testing.T) {
	state, folder := t.TempDir(), t.TempDir()
	succeed(t, os.Mkdir(folder+"/sub", 0o755))
	r := startIn(t, state, anyCommand+fmt.Sprintf("serve: {folders: [{path: %q, users: [one, two]}]}", folder))
	one, two := r.as("one", token.Agent), r.as("two", token.Agent)
	s := one.open(&api.CreateSessionRequest{Folder: folder + "/"})
	one.sh(s.Id, "echo shared > file; echo own > ~/file")
	if got := two.sh(two.open(&api.CreateSessionRequest{Folder: folder}).Id, "cat file ~/file 2>/dev/null"); got != "shared\n" {
		t.Errorf("the folder's other user reads %q", got)
	}
	for _, other := range []string{folder + "/sub", folder + "/..", state, "."} {
		wantStatus(t, errorOf(one.CreateSession(t.Context(), &api.CreateSessionRequest{Folder: other})), connect.CodePermissionDenied, "serve.folders")
	}

	r.stop()
	one = startIn(t, state, anyCommand).with(one.token)
	wantStatus(t, errorOf(one.CallTool(t.Context(), shell(s.Id, "true"))), connect.CodePermissionDenied, "serve.folders")
	if must(one.CloseSession(t.Context(), &api.CloseSessionRequest{Session: s.Id})); !exists(folder, "file")() {
		t.Error("closing the session emptied the host's folder")
	}

	for path, words := range map[string]string{folder + "/sub": "lies in", state: "state folder", folder + "/file": "not a folder", folder + "/absent": "no such"} {
		if _, err := checkFolders([]config.Folder{{Path: folder}, {Path: path}}, state); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%s: %v", path, err)
		}
	}
}

// As with allow_home, under which the default state folder lies.
func TestAGrantAroundTheStateShowsOnlyOnesOwnWorkspace(t *testing.T) {
	underEachKind(t, aGrantAroundTheStateShowsOnlyOnesOwnWorkspace)
}

func aGrantAroundTheStateShowsOnlyOnesOwnWorkspace(t *testing.T, k kind) {
	around := must(os.MkdirTemp("/var/tmp", "mitten-around"))
	t.Cleanup(func() { os.RemoveAll(around) })
	succeed(t, os.WriteFile(around+"/granted", []byte("granted\n"), 0o644))
	r := startIn(t, around+"/state", k.config+anyCommand+fmt.Sprintf("policy: {read_paths: [%q]}", around))
	one, two := r.as("one", token.Agent), r.as("two", token.Agent)
	s := one.open(&api.CreateSessionRequest{})
	one.output(request(s.Id, "fs:write_file", object{"path": "note", "content": "mine\n"}))
	line := fmt.Sprintf("cat %s/granted %[1]s/state/state.db %s/note 2>/dev/null", around, s.Workspace)
	if own, other := one.sh(s.Id, line), two.sh("", line); own != "granted\nmine\n" || other != "granted\n" {
		t.Errorf("the owner reads %.80q, and another %.80q", own, other)
	}
}

func TestASessionReopensOnlyOnceItsLastRunIsGone(t *testing.T) {
	var lingers atomic.Bool
	ending := make(chan struct{})
	r := start(t, anyCommand, func(s *Server) {
		s.Trace = func(span Span) {
			if span.Tool == "system:shell" { // a run is not gone while one of its calls is here
				lingers.Store(true)
				close(ending)
				time.Sleep(500 * time.Millisecond) // so that whoever does not wait is too early
				lingers.Store(false)
			} else if lingers.Load() {
				t.Error("the next run began beside the last")
			}
		}
	})
	c := r.as("bot", token.Agent)
	go func() { _, _ = c.CallTool(t.Context(), shell("", gated)) }()
	eventually(t, "it runs", ran(defaultWorkspace(c)))
	go r.interrupt(everyone)
	<-ending
	c.output(request("", "process:list", object{}))
}
