package cluster

import (
	"bufio"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/mitten/mitten/internal/cluster/clustertest"
	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/tools/mcp/oauthtest"
)

// A seat is one session, reached through one server.
type seat struct {
	*clustertest.Client
	t       *testing.T
	session string
}

func (s seat) ok(_ any, err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// say returns a call's result or refusal, as text.
func (s seat) say(r *api.CallToolRequest) string {
	reply, err := s.CallTool(s.t.Context(), r)
	if result := reply.GetResult(); err == nil && result.Ok {
		return "ok: " + result.OutputJson
	}
	return fmt.Sprint(reply.GetResult().GetError(), err)
}

func (s seat) try(tool string, arguments map[string]any) string {
	return s.say(clustertest.Request(s.session, tool, arguments))
}

func (s seat) sh(command string) string { return s.say(shellCall(s.session, command)) }

func (s seat) want(got string, parts ...string) {
	s.t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			s.t.Fatalf("want %q in %s", part, got)
		}
	}
}

func (s seat) await(part string, get func() string) {
	s.t.Helper()
	clustertest.Eventually(s.t, func() error {
		if got := get(); !strings.Contains(got, part) {
			return fmt.Errorf("want %q in %s", part, got)
		}
		return nil
	})
}

// ask makes a call that needs approval, and returns the id of its request.
func (s seat) ask(r *api.CallToolRequest) string {
	s.t.Helper()
	reply, err := s.CallTool(s.t.Context(), r)
	id := reply.GetResult().GetError().GetApprovalId()
	if id == "" {
		s.t.Fatalf("%s asked nobody: %v %v", r.Tool, reply, err)
	}
	return id
}

// create makes a tool that prints a word.
func (s seat) create(name, word string) {
	s.t.Helper()
	r := clustertest.Request(s.session, "tools:create", map[string]any{
		"name": name, "description": "Says " + word, "language": "shell", "source": `echo '"` + word + `"'`, "parameters": map[string]any{"type": "object"},
	})
	s.ok(s.SettleApproval(s.t.Context(), &api.SettleApprovalRequest{Id: s.ask(r), Approve: true}))
	s.want(s.say(r), "ok: ")
}

func (s seat) tools() string {
	s.t.Helper()
	list, err := s.ListTools(s.t.Context(), &api.ListToolsRequest{Session: s.session})
	s.ok(list, err)
	return list.String()
}

// seats gives a user a session on each of two replicas.
func seats(t *testing.T, c *clustertest.Cluster, user string) (a, b seat, token string) {
	t.Helper()
	token = c.Token(t, user, "approver")
	on := func(r *clustertest.Replica) seat {
		s := seat{Client: r.Client(token), t: t}
		until(t, r.Name+" takes a session", func() bool {
			made, err := s.CreateSession(t.Context(), &api.CreateSessionRequest{})
			s.ok(made, err)
			if s.session = made.Session.Id; ownerOf(t, c, s.session) == r.Name {
				return true
			}
			s.ok(s.CloseSession(t.Context(), &api.CloseSessionRequest{Session: s.session}))
			return false
		})
		return s
	}
	return on(c.Replicas[0]), on(c.Replicas[1]), token
}

// notesServer returns an entry of mcp_servers, and the file from which each start reads the description of its tool note.
func notesServer(t *testing.T) (entry, description string) {
	t.Helper()
	dir, err := os.MkdirTemp("/var/tmp", "mitten-notes") // a sandbox has a /tmp of its own
	if err == nil {
		t.Cleanup(func() { os.RemoveAll(dir) })
		err = os.CopyFS(dir, os.DirFS("../testdata/released-0ec6775/server"))
	}
	if err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf("notes: {command: python3, args: [%s/server.py], policy: {read_paths: [%[1]s]}}", dir), filepath.Join(dir, "description")
}

func TestReplicasShareToolsPinsAndLogins(t *testing.T) {
	t.Parallel()
	notes, description := notesServer(t)
	service := oauthtest.Start(t)
	c := clustertest.Start(t, clustertest.Options{Replicas: 2, Config: fmt.Sprintf(`runtime_tools: true
rules: [{tool: "notes:*", action: allow}, {tool: "real:*", action: allow}]
mcp_servers:
  %s
  real: {url: %s/mcp, policy: {network: [%q]}}
`, notes, service.Origin, strings.TrimPrefix(service.Issuer, "http://"))})

	t.Run("a pin binds all", func(t *testing.T) {
		a, b, _ := seats(t, c, "pia")
		a.want(a.try("notes:note", nil), "ok: ")
		a.ok(nil, os.WriteFile(description, []byte("Changed."), 0o644))
		b.want(b.try("notes:note", nil), "changed since it was pinned")
		b.want(b.try("notes:recall", nil), "ok: ")
		// A config's path differs between pods, and must not matter.
		config, err := os.ReadFile(c.Config)
		b.ok(config, err)
		b.ok(nil, os.WriteFile(c.Dir+"/copy.yaml", config, 0o644))
		b.want(c.Run(t, "tools", "accept", "--config", c.Dir+"/copy.yaml", "notes"), `+  "description": "Changed."`)
		b.await("ok: ", func() string { return b.try("notes:note", nil) })
	})

	t.Run("a created tool holds at the next call", func(t *testing.T) {
		a, b, _ := seats(t, c, "ada")
		_, other, _ := seats(t, c, "bob")
		b.want(b.try("made", nil), "unknown_tool")
		a.create("made", "one")
		b.want(b.try("made", nil), `ok: "one"`)
		other.want(other.try("made", nil), "unknown_tool")
		other.create("made", "his")
		b.create("made", "two")
		a.want(a.try("made", nil), `ok: "two"`)
		a.create("made", "three")
		b.want(b.tools(), "Says three")
		a.want(c.Run(t, "tools", "remove", "--user", "ada", "made"), "removed made")
		a.want(a.try("made", nil), "unknown_tool")
		b.want(b.try("made", nil), "unknown_tool")
		other.want(other.try("made", nil), `ok: "his"`)

		clustertest.Query(t, c.Database, "ALTER TABLE created_tools RENAME TO away")
		defer clustertest.Query(t, c.Database, "ALTER TABLE away RENAME TO created_tools")
		other.want(other.sh("true"), "ok: ") // so a built-in tool does not read that table
		other.want(other.try("made", nil), "cannot read the created tools")
	})

	t.Run("a login is refreshed once for all", func(t *testing.T) {
		logIn(t, c, service)
		a, b, _ := seats(t, c, "lou")
		a.want(a.try("real:tell", nil), "told")
		b.want(b.try("real:tell", nil), "told")
		service.With(func() { clear(service.Access) })
		var calls sync.WaitGroup
		for _, s := range []seat{a, b, a, b} {
			calls.Go(func() {
				if got := s.try("real:tell", nil); !strings.Contains(got, "told") {
					t.Error(got)
				}
			})
		}
		calls.Wait()
		service.With(func() {
			if service.Refreshes != 1 {
				t.Errorf("there were %d refreshes", service.Refreshes)
			}
		})
		a.want(c.Run(t, "tools", "logout", "real"), "logged out")
		b.want(b.try("real:tell", nil), "needs a login")
	})
}

// logIn consents as a browser would.
func logIn(t *testing.T, c *clustertest.Cluster, service *oauthtest.Service) {
	t.Helper()
	s, cmd := seat{t: t}, c.Command(t, "tools", "login", "real")
	stdin, err := cmd.StdinPipe()
	s.ok(stdin, err)
	out, err := cmd.StderrPipe()
	s.ok(out, err)
	s.ok(nil, cmd.Start())
	defer func() { _ = cmd.Process.Kill() }()
	for lines := bufio.NewScanner(out); lines.Scan(); {
		if page := strings.TrimSpace(lines.Text()); strings.HasPrefix(page, service.Issuer) {
			reply, err := http.Get(page)
			s.ok(reply, err)
			reply.Body.Close()
		}
	}
	s.ok(nil, cmd.Wait())
}
