//go:build linux

package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mitten/mitten/internal/tools/mcp/oauthtest"
)

// loginHost has one remote server, named real, which wants a login.
type loginHost struct {
	*mcpHost
	service *oauthtest.Service
	// said is all that Mitten has printed.
	said strings.Builder
}

func newLoginHost(t *testing.T) *loginHost {
	h := &loginHost{mcpHost: newMCPHost(t), service: oauthtest.Start(t)}
	h.state = h.home + "/.local/state/mitten"
	h.configure("/mcp", "{}", "")
	return h
}

func (h *loginHost) configure(path, oauth, more string) {
	h.write(h.home+"/.config/mitten/config.yaml", fmt.Sprintf("mcp_servers: {real: {url: %q, oauth: %s, policy: {network: [%q]}}}\nrules: [{tool: \"real:*\", action: allow}]\n%s",
		h.service.Origin+path, oauth, strings.TrimPrefix(h.service.Issuer, "http://"), more))
}

// says runs a command, which must exit with code and print those parts.
func (h *loginHost) says(code int, command string, parts ...string) string {
	h.Helper()
	out := h.mitten(code, strings.Fields(command)...)
	h.said.WriteString(out)
	h.wantAll(strings.Join(strings.Fields(out), " "), parts...)
	return out
}

// logIn has a browser consent, and hands answer the address that it is then sent to, and Mitten's stdin.
func (h *loginHost) logIn(code int, answer func(address string, stdin io.Writer), parts ...string) {
	h.Helper()
	cmd := h.command(binary, "tools", "login", "real")
	stdin, err := cmd.StdinPipe()
	h.check(err)
	out, err := cmd.StdoutPipe()
	h.check(err)
	cmd.Stderr = cmd.Stdout
	h.check(cmd.Start())
	defer func() { _ = cmd.Process.Kill() }()
	said := ""
	for lines := bufio.NewScanner(out); lines.Scan(); {
		said += lines.Text() + "\n"
		if page := strings.TrimSpace(lines.Text()); strings.HasPrefix(page, h.service.Issuer) {
			answer(h.browse(page, http.StatusFound), stdin)
		}
	}
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != code {
		h.Fatalf("login: %v, want exit %d\n%s", err, code, said)
	}
	h.said.WriteString(said)
	h.wantAll(said, parts...)
}

// browse gets one page, and returns where it redirects to.
func (h *loginHost) browse(address string, status int) string {
	h.Helper()
	req, err := http.NewRequest(http.MethodGet, address, nil)
	h.check(err)
	reply, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	h.check(err)
	defer reply.Body.Close()
	if body, _ := io.ReadAll(reply.Body); reply.StatusCode != status {
		h.Fatalf("%s: %s %s", address, reply.Status, body)
	}
	return reply.Header.Get("Location")
}

func (h *loginHost) follow(address string, _ io.Writer) { h.browse(address, http.StatusOK) }

func (h *loginHost) file() string {
	h.Helper()
	files, _ := filepath.Glob(h.state + "/logins/*.json")
	if len(files) != 1 {
		h.Fatalf("the logins are %q", files)
	}
	return files[0]
}

func (h *loginHost) holdsToken(text string) (found bool) {
	h.service.With(func() {
		found = slices.ContainsFunc(h.service.Issued, func(token string) bool { return strings.Contains(text, token) })
	})
	return found
}

func (h *loginHost) wantRefreshes(n int) {
	h.Helper()
	var got int
	if h.service.With(func() { got = h.service.Refreshes }); got != n {
		h.Errorf("%d refreshes, want %d", got, n)
	}
}

const loginCommand = "run mitten tools login real"

func TestLoginFromFirstCallToLogout(t *testing.T) {
	h := newLoginHost(t)
	h.says(1, "call real:tell", "it needs a login", loginCommand)
	h.logIn(0, func(address string, stdin io.Writer) {
		h.browse(strings.Replace(address, "state=", "state=other", 1), http.StatusBadRequest)
		h.follow(address, stdin)
	}, "logged in to real", "with the scopes read")
	h.says(0, "call real:tell", "told [redacted real login] [redacted real login]")
	h.says(1, "call real:tell fail=true", "told [redacted real login]")
	h.says(0, "tools", "For Bearer [redacted real login]")
	h.says(0, "review", "server-login (real)", "with the scopes read", "mitten tools logout real")
	h.says(0, "audit --json", "redacted real login")
	h.wantRefreshes(0)

	if h.holdsToken(h.said.String()) {
		t.Errorf("a token was printed:\n%s", &h.said)
	}
	h.check(filepath.WalkDir(h.state, func(path string, _ fs.DirEntry, err error) error {
		if data, _ := os.ReadFile(path); h.holdsToken(string(data)) != (path == h.file()) {
			t.Errorf("the tokens belong in the login's file alone, but see %s", path)
		}
		return err
	}))
	if info, err := os.Stat(h.file()); err != nil || info.Mode() != 0o600 {
		t.Errorf("the login's file: %v, %v", info, err)
	}

	// The server would take the token at this address too.
	h.configure("/mcp/other", "{}", "")
	h.says(1, "call real:tell", "it needs a login")
	h.configure("/mcp", "{}", "")

	h.says(0, "tools logout real", "logged out of real")
	h.service.With(func() {
		if len(h.service.Access)+len(h.service.Refresh) > 0 {
			t.Error("the tokens were not revoked")
		}
	})
	h.says(1, "call real:tell", loginCommand)
	h.says(0, "tools logout real", "real has no login")
}

func TestNoSandboxReadsALogin(t *testing.T) {
	h := newLoginHost(t)
	h.logIn(0, h.follow)
	h.write(h.home+"/.local/state/canary", "beside the state")
	// The default state folder's logins are kept from a Mitten that uses another, too.
	for _, state := range []string{h.state, h.outside} {
		for _, kind := range []string{"namespaces", "landlock"} {
			run := "run --state " + state + " --isolation " + kind
			h.says(0, run+" --read "+h.home+"/.local/state -- cat "+h.home+"/.local/state/canary", "beside the state")
			for _, grant := range []string{" --write " + h.home + "/.local", " --read " + h.home + "/.local", " --read " + h.state, " --read " + h.state + "/logins", " --read " + h.file()} {
				out, err := h.command(binary, strings.Fields(run+grant+" -- cat "+h.file())...).CombinedOutput()
				if err == nil || h.holdsToken(string(out)) || !strings.Contains(string(out), "Mitten's state") {
					t.Errorf("%s: %v\n%s", run+grant, err, out)
				}
			}
		}
	}
}

func TestNoGrantOpensHistoryOrTheAuditTrail(t *testing.T) {
	h := newLoginHost(t)
	h.says(0, "run -- touch made")
	for _, part := range []string{"history", "history/users", "state.db"} {
		out, err := h.command(binary, "run", "--read", h.state+"/"+part, "--", "true").CombinedOutput()
		if err == nil || !strings.Contains(string(out), "Mitten's state") {
			t.Errorf("%s: %v\n%s", part, err, out)
		}
	}
}

func TestLoginOverSSH(t *testing.T) {
	h := newLoginHost(t)
	h.logIn(1, func(address string, stdin io.Writer) {
		fmt.Fprintln(stdin, address+"&error=access_denied&error_description=%1b[2Jno")
	}, "cannot log in to real", "access_denied")
	if strings.Contains(h.said.String(), "\x1b") {
		t.Errorf("the server's words reached the terminal as they were: %q", &h.said)
	}
	h.logIn(1, func(address string, stdin io.Writer) {
		fmt.Fprintln(stdin, strings.Replace(address, "iss=", "iss=other", 1))
	}, "does not match expected issuer")
	h.says(1, "call real:tell", "it needs a login")
	h.logIn(0, func(address string, stdin io.Writer) { fmt.Fprintf(stdin, "what?\n %s\n", address) }, "That is not this login's answer", "logged in")
	h.says(0, "call real:tell", "told")
}

func TestLoginAsAConfiguredClient(t *testing.T) {
	h := newLoginHost(t)
	taken, err := net.Listen("tcp", "127.0.0.1:"+h.reservePort())
	h.check(err)
	redirect := "http://" + taken.Addr().String() + "/back"
	h.service.With(func() {
		h.service.Metadata = map[string]any{"registration_endpoint": nil}
		h.service.Clients["mine"], h.service.ClientSecret = redirect, "the-client-secret"
	})
	h.says(1, "tools login real", "mcp_servers.real.oauth.client_id")

	h.env = append(h.env, "CLIENT=the-client-secret")
	configure := func(scopes, host string) {
		h.configure("/mcp", `{client_id: mine, client_secret: $secret(CLIENT), redirect_url: "`+redirect+`", scopes: `+scopes+`}`, "secrets: {CLIENT: {from_env: CLIENT, hosts: ["+host+"]}}")
	}
	configure("[read]", "auth.example.com")
	h.says(1, "tools login real", "mcp_servers.real.oauth.redirect_url")
	h.check(taken.Close())
	h.logIn(1, h.follow, "the secret CLIENT is not for 127.0.0.1", "secrets.CLIENT.hosts")

	configure("[read]", "127.0.0.1")
	h.logIn(0, h.follow)
	h.service.With(func() { clear(h.service.Access) })
	h.says(0, "call real:tell", "told")
	h.wantRefreshes(1)
	h.says(1, "call real:erase", "set mcp_servers.real.oauth.scopes to [read, write], then "+loginCommand)
	configure("[read, write]", "127.0.0.1")
	h.logIn(0, h.follow, "with the scopes read write")
	h.says(0, "call real:erase", "told")
	configure("[read]", "auth.example.com")
	if out := h.says(0, "review"); strings.Contains(out, "secret-host-not-allowed") {
		t.Error(out)
	}
	configure("[read]", "127.0.0.1")
	if data, err := os.ReadFile(h.file()); err != nil || strings.Contains(string(data), "the-client-secret") {
		t.Errorf("the config's secret was copied: %s %v", data, err)
	}
	if out := h.says(0, "tools logout real"); strings.Contains(out, "not revoked") {
		t.Error(out)
	}
}

func TestLoginIsRefreshedUntilItLapses(t *testing.T) {
	t.Run("stateless", func(t *testing.T) { refreshUntilLapsed(t, false) })
	t.Run("sessions", func(t *testing.T) { refreshUntilLapsed(t, true) })
}

func refreshUntilLapsed(t *testing.T, sessions bool) {
	h := newLoginHost(t)
	h.service.With(func() { h.service.Lifetime, h.service.Sessions = -1, sessions })
	h.logIn(0, h.follow)
	h.service.With(func() { h.service.Lifetime, h.service.Refused = 3600, 0 })
	h.says(0, "call real:tell", "told")
	h.wantRefreshes(1)

	h.service.With(func() {
		if h.service.Refused > 0 {
			t.Error("a token that was due was refreshed only once the server had refused it")
		}
		clear(h.service.Access)
		h.service.Intercept = func(w http.ResponseWriter, r *http.Request) bool {
			if r.URL.Path == "/tokens" {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
			return r.URL.Path == "/tokens"
		}
	})
	h.says(1, "call real:tell", "cannot be refreshed", "503", "try again")
	h.service.With(func() { h.service.Intercept = nil })
	h.says(0, "call real:tell", "told")
	h.wantRefreshes(2)

	a := h.connectReal(nil, nil)
	h.service.With(h.service.End)
	h.wantInReply(a.call("real_tell", nil).whole, "its login has lapsed", loginCommand)
	h.says(1, "call real:tell", "its login has lapsed", loginCommand)
	h.says(0, "review", "server-login-lapsed (real)", loginCommand)

	// Running sessions take up a new login, whether or not they had reached the server.
	late := h.connectAs("", nil)
	h.wantInReply(late.call("real_tell", nil).whole, loginCommand)
	h.logIn(0, h.follow)
	h.wantInReply(a.call("real_tell", nil).whole, "told")
	h.eventually("the server is back", func() bool { return strings.Contains(late.call("real_tell", nil).whole, "told") })
	h.says(0, "tools logout real")
	h.wantInReply(a.call("real_tell", nil).whole, "it needs a login")
}

func TestTwoProcessesShareOneRefresh(t *testing.T) {
	h := newLoginHost(t)
	h.logIn(0, h.follow)
	agents := []*mcpAgent{h.connectReal(nil, nil), h.connectReal(nil, nil)}
	const calls = 4
	// No refresh is answered until every call has been refused, and so wants one.
	h.service.With(func() {
		h.service.Intercept = func(_ http.ResponseWriter, r *http.Request) bool {
			for waiting := r.URL.Path == "/tokens"; waiting && r.Context().Err() == nil && t.Context().Err() == nil; time.Sleep(time.Millisecond) {
				h.service.With(func() { waiting = h.service.Refused < calls })
			}
			return false
		}
	})
	for round := range 3 {
		h.service.With(func() { h.service.Refused = 0; clear(h.service.Access) })
		var calling sync.WaitGroup
		for i := range calls {
			calling.Go(func() {
				result, err := agents[i%2].client.CallTool(t.Context(), &mcp.CallToolParams{Name: "real_tell"})
				if whole, _ := json.Marshal(result); err != nil || result.IsError || h.holdsToken(string(whole)) {
					t.Errorf("got %s, %v", whole, err)
				}
			})
		}
		calling.Wait()
		h.wantRefreshes(round + 1)
	}
}

func TestLoginFileOfAnotherFormat(t *testing.T) {
	h := newLoginHost(t)
	h.logIn(0, h.follow)
	for content, want := range map[string]string{`{"format": 2}`: "has format 2", "{": "is damaged", `{"format": 1, "url": "https://example.com"}`: "is damaged"} {
		h.write(h.file(), content)
		h.says(1, "call real:tell", want, loginCommand)
	}
	h.says(0, "tools logout real", "logged out", "not revoked")
	h.says(1, "call real:tell", "it needs a login")
}

func TestLoginNeedsAServerThatCanHaveOne(t *testing.T) {
	h := newLoginHost(t)
	h.write(h.home+"/.config/mitten/config.yaml", fmt.Sprintf(`mcp_servers:
  program: {command: "true"}
  keyed: {url: "%[1]s/mcp", headers: {authorization: x}}
  astray: {url: "%[1]s/nothing?key=in-the-url"}
  unlisted: {url: "%[1]s/mcp"}
`, h.service.Origin))
	for name, want := range map[string]string{
		"program": "only a server with a url", "keyed": "mcp_servers.keyed.headers", "astray": "it asks for no login",
		"unlisted": "mcp_servers.unlisted.policy.network", "other": "the servers are astray, keyed", "": "name one MCP server",
	} {
		if out := h.says(1, "tools login "+name, want); strings.Contains(out, "in-the-url") {
			t.Errorf("the error repeats the URL: %s", out)
		}
	}
}

// The official suite brings servers that were not written with Mitten in mind.
func TestLoginConforms(t *testing.T) {
	tools := clientTools(t)
	client, err := filepath.Abs("testdata/login-client.py")
	if err != nil {
		t.Fatal(err)
	}
	for _, scenario := range strings.Fields(`metadata-var1 metadata-var2 pre-registration scope-step-up token-endpoint-auth-basic
		offline-access-scope 2025-03-26-oauth-endpoint-fallback metadata-issuer-mismatch iss-supported-missing`) {
		t.Run(scenario, func(t *testing.T) {
			h := newMCPHost(t)
			h.wantAll(h.runClient(true, tools+"/node/bin/node", tools+"/node_modules/.bin/conformance", "client",
				"--scenario", "auth/"+scenario, "--timeout", "120000", "--command", "python3 "+client+" "+binary), "0 failed, 0 warnings")
		})
	}
}
