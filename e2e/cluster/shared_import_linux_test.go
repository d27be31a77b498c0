package cluster

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/mitten/mitten/internal/cluster/clustertest"
	"github.com/mitten/mitten/internal/server/api"
)

// importState runs the command, and returns its output on one line.
func importState(t *testing.T, c *clustertest.Cluster, code int, dir string) string {
	t.Helper()
	cmd := c.Command(t, "import-state", dir)
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != code {
		t.Fatalf("import-state: %v, want exit code %d\n%s", err, code, out)
	}
	return strings.Join(strings.Fields(string(out)), " ")
}

// keepsFiles returns a check that no file in a folder has gone or changed, but for SQLite's index of its log.
func keepsFiles(t *testing.T, dir string) (check func()) {
	read := func() map[string][32]byte {
		sums := map[string][32]byte{}
		_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() && !strings.HasSuffix(path, "-shm") {
				content, _ := os.ReadFile(path)
				sums[path] = sha256.Sum256(content)
			}
			return nil
		})
		return sums
	}
	before := read()
	return func() {
		t.Helper()
		after := read()
		for path, sum := range before {
			if after[path] != sum {
				t.Errorf("the import changed or removed %s", path)
			}
		}
	}
}

// A single is one mitten serve, in the cluster's folder.
type single struct {
	t                  *testing.T
	cluster            *clustertest.Cluster
	state, config, url string
}

func (s *single) command(args ...string) *exec.Cmd {
	cmd := s.cluster.Command(s.t, append(args, "--state", s.state)...)
	cmd.Path, cmd.Env = cmp.Or(os.Getenv("MITTEN_TEST_BINARY"), cmd.Path), append(cmd.Env, "MITTEN_CONFIG="+s.config)
	return cmd
}

func (s *single) run(args ...string) string {
	s.t.Helper()
	out, err := s.command(args...).Output()
	seat{t: s.t}.ok(out, err)
	return strings.TrimSpace(string(out))
}

func (s *single) serve() (kill func()) {
	check, cmd := seat{t: s.t}, s.command("serve", "--listen", "127.0.0.1:0")
	log, err := os.Create(s.state + ".log")
	check.ok(log, err)
	defer log.Close()
	cmd.Stderr = log
	check.ok(nil, cmd.Start())
	kill = func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	s.t.Cleanup(kill)
	check.await("http://", func() string {
		text, _ := os.ReadFile(log.Name())
		s.url = string(regexp.MustCompile(`http://[\d.:]+"`).Find(text))
		return s.url + strings.ReplaceAll(string(text), "http://", "")
	})
	s.url = strings.TrimSuffix(s.url, `"`)
	return kill
}

func TestASingleServerMovesIn(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	notes, description := notesServer(t)
	config := fmt.Sprintf(`runtime_tools: true
shell: {unlisted: allow}
policy: {network: [example.com]}
rules: [{tool: "notes:*", action: allow}, {tool: "fs:list_dir", action: ask}]
mcp_servers: {%s}
`, notes)
	c := clustertest.Start(t, clustertest.Options{Replicas: 1, Config: config})
	server := &single{t: t, cluster: c, state: c.Dir + "/single", config: c.Dir + "/single.yaml"}
	s := seat{t: t}
	s.ok(nil, os.WriteFile(server.config, []byte(config+"serve: {folders: [{path: "+filepath.Dir(description)+", users: [ada]}]}\n"), 0o644))
	token := server.run("token", "create", "--user", "ada", "--role", "approver")
	kill := server.serve()

	old := seat{clustertest.NewClient(server.url, token), t, "default"}
	once := shellCall("default", "echo once >> runs; echo kept > ~/note; echo $RANDOM$RANDOM")
	once.Id = "first"
	first := old.say(once)
	old.want(first, "ok: ")
	old.ok(old.CreateCheckpoint(ctx, &api.CreateCheckpointRequest{Name: "ready"}))
	old.want(old.sh("echo later > runs"), "ok: ")
	old.create("made", "old")
	old.want(old.try("notes:note", nil), "ok: ")
	listing := clustertest.Request("default", "fs:list_dir", nil)
	waiting := old.ask(listing)

	var narrow api.CreateSessionRequest
	narrow.Name, narrow.Env = "narrow", map[string]string{"KEY": "value"}
	s.ok(nil, json.Unmarshal([]byte(`{"policy": {"network": "none"}}`), &narrow))
	old.ok(old.CreateSession(ctx, &narrow))
	host := clustertest.Request("narrow", "network:request", map[string]any{"hosts": []string{"example.com"}, "reason": "a test"})
	server.run("approvals", "approve", "--remember", old.ask(host))
	old.want(old.say(host), "ok: ")
	old.ok(old.CreateSession(ctx, &api.CreateSessionRequest{Name: "hosted", Folder: filepath.Dir(description)}))
	cutOff := clustertest.Request("narrow", "fs:list_dir", map[string]any{"path": "cut-off"})
	cutOff.WaitForApproval = true
	go old.say(cutOff)
	old.await("cut-off", func() string { return fmt.Sprint(old.ListApprovals(ctx, &api.ListApprovalsRequest{})) })
	var trail struct{ Head string }
	s.ok(nil, json.Unmarshal([]byte(server.run("audit", "verify", "--json")), &trail))

	// The cluster has things of the same names.
	own := seat{c.Replicas[0].Client(c.Token(t, "ada", "approver")), t, "default"}
	own.want(own.sh("echo new > runs"), "ok: ")
	own.ok(own.CreateCheckpoint(ctx, &api.CreateCheckpointRequest{Name: "ready"}))
	own.create("made", "new")

	s.want(importState(t, c, 1, server.state), "is using the state folder")
	s.want(importState(t, c, 1, c.Dir), "there is no", "state.db")
	kill()
	defer keepsFiles(t, server.state)()
	s.ok(nil, os.Rename(server.state, server.state+"2"))
	s.want(importState(t, c, 1, server.state+"2"), "had this state folder at "+server.state+",")
	s.ok(nil, os.Rename(server.state+"2", server.state))

	cut := c.Command(t, "import-state", server.state)
	cut.Env = append(cut.Env, "TMPDIR="+c.Dir)
	s.ok(nil, cut.Start())
	s.await("2", func() string { return clustertest.Query(t, c.Database, "SELECT count(*) FROM tokens") })
	_, _ = cut.Process.Kill(), cut.Wait()
	conflicts := []string{"it is now default-imported", "it is now ready-imported", "it is now made_imported", "not moved: ada's session hosted: it works in the host folder"}
	s.want(importState(t, c, 1, server.state), conflicts...)
	// As if each thing had been added, and the command killed before it could note that.
	clustertest.Query(t, c.Database, "DELETE FROM documents WHERE kind = 'imports'")
	s.want(importState(t, c, 1, server.state), append(conflicts, "pins 1 0", "created tools 1 0", "tokens 1 0", "remembered hosts 1 0", "sessions 2 0", "checkpoints 1 0")...)
	s.want(clustertest.Query(t, c.Database, `SELECT concat_ws(' ', (SELECT count(*) FROM sessions), (SELECT count(*) FROM checkpoints),
		(SELECT count(*) FROM created_tools), (SELECT count(*) FROM audit_imports))`), "3 2 2 1")

	moved := seat{c.Replicas[0].Client(token), t, "default-imported"}
	once.Session = moved.session
	moved.want(moved.say(once), first)
	moved.want(moved.sh("cat runs ~/note"), `later\nkept\n`)
	moved.ok(moved.Undo(ctx, &api.UndoRequest{Session: moved.session}))
	moved.want(moved.sh("cat runs"), `"once\n"`)
	moved.want(own.sh("cat runs")+own.try("made", nil)+moved.try("made_imported", nil), `"new\n"`, `ok: "new"`, `ok: "old"`)
	moved.ok(moved.CreateSession(ctx, &api.CreateSessionRequest{Name: "fork", Checkpoint: "ready-imported"}))
	moved.want(moved.say(shellCall("fork", "cat runs")), `"once\n"`)
	moved.want(moved.say(shellCall("narrow", "echo $KEY")), `"value\n"`)
	narrow.Name = "shut"
	moved.ok(moved.CreateSession(ctx, &narrow))
	// A session with no host has no http:fetch. This URL is refused before any connection.
	fetch := func(session string) string {
		return moved.say(clustertest.Request(session, "http:fetch", map[string]any{"url": 1}))
	}
	moved.want(fetch("shut"), "http:fetch is unavailable")
	moved.want(fetch("narrow"), "invalid_arguments")
	moved.ok(moved.SettleApproval(ctx, &api.SettleApprovalRequest{Id: waiting, Approve: true}))
	s.ok(nil, os.WriteFile(description, []byte("Changed."), 0o644))
	moved.want(moved.try("notes:note", nil), "changed since it was pinned")
	s.want(c.Run(t, "audit", "verify", "--json", "--head", trail.Head), `"ok":true`)
	s.want(c.Run(t, "audit", "--json", "--outcome", "unavailable"), "cut-off")

	// What has been removed since stays away.
	c.Run(t, "tools", "remove", "--user", "ada", "made_imported")
	moved.ok(moved.CloseSession(ctx, &api.CloseSessionRequest{Session: "narrow"}))
	s.want(importState(t, c, 1, server.state), "created tools 0 1", "tokens 0 1", "sessions 0 2")
	moved.want(moved.try("made_imported", nil)+moved.say(shellCall("narrow", "true")), "unknown_tool", "there is no session")
}

// The folder is keyed by its path, so it takes turns there with e2e's TestReleasedStateOpensWhole.
func TestReleasedStateMovesIn(t *testing.T) {
	t.Parallel()
	const (
		root  = "/var/tmp/mitten-released"
		head  = "43714b3a523edb22c8bf53c39b97a49aa106ea117b1d8cf0bf1ecdead56d7706"
		token = "mitten_mseriniu_2MZSGTUPNOG2HJLX3RE3RJBZS7"
	)
	notes, description := notesServer(t)
	c := clustertest.New(t, clustertest.Options{Config: `runtime_tools: true
audit: {max_age: 36500d}
rules: [{tool: "notes:*", action: allow}]
mcp_servers: {` + notes + "}\n"})
	s := seat{t: t, session: "work"}
	func() {
		turn, err := os.Open("/var/tmp")
		s.ok(turn, err)
		defer turn.Close()
		s.ok(nil, syscall.Flock(int(turn.Fd()), syscall.LOCK_EX))
		s.ok(nil, os.RemoveAll(root))
		defer os.RemoveAll(root)
		s.ok(nil, os.CopyFS(root, os.DirFS("../testdata/released-0ec6775")))
		defer keepsFiles(t, root)()
		s.want(importState(t, c, 0, root+"/state"), "pins 1 0", "created tools 1 0", "audit entries 14 0", "sessions 1 0")
	}()
	s.want(c.Run(t, "audit", "verify", "--json", "--head", head), `"ok":true`)

	c.Add().Start(t)
	s.Client = c.Replicas[0].Client(token)
	again := new(api.CallToolRequest)
	s.ok(nil, json.Unmarshal([]byte(`{"session": "work", "id": "first", "tool": "system:shell",
		"arguments": {"command": "echo once >> runs; echo kept > ~/note; touch a b c; echo first result"}}`), again))
	s.want(fmt.Sprint(s.CallTool(t.Context(), again)), "XFR7OHV2CWB4RCUDKLUWBF2QBL")
	s.want(s.sh("cat runs ~/note"), `"once\nkept\n"`)
	s.want(s.try("greet", nil), "hello")
	s.want(fmt.Sprint(s.ListApprovals(t.Context(), &api.ListApprovalsRequest{})), "2gzmgolyzfo7")
	s.ok(nil, os.WriteFile(description, []byte("Changed."), 0o644))
	s.want(s.try("notes:note", nil), "changed since it was pinned")
	s.want(fmt.Sprint(c.Replicas[0].Client("mitten_vn2znogh_BN2XN3EBZEXKIDL2NGEGZBSNJR").GetIdentity(t.Context(), &api.GetIdentityRequest{})), "revoked")
}
