//go:build linux

package e2e

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
)

var fixtureName = regexp.MustCompile(`\b(test_\w+|json_schema_2020_12_tool)\b`)

// conformanceProxy does the two things that the suite cannot: it sends a token,
// and knows that the fixture's tools are named after their server.
func conformanceProxy(target *url.URL, token string) http.Handler {
	return &httputil.ReverseProxy{
		ErrorLog: log.New(io.Discard, "", 0), // the suite hangs up on streams
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.Out.Host = r.In.Host
			r.Out.Header.Set("Authorization", "Bearer "+token)
			for i, name := range r.Out.Header["Mcp-Name"] {
				r.Out.Header["Mcp-Name"][i] = fixtureName.ReplaceAllString(name, "fixture_$1")
			}
			if body, _ := io.ReadAll(r.In.Body); len(body) > 0 {
				body = fixtureName.ReplaceAll(body, []byte("fixture_$1"))
				r.Out.Body, r.Out.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
			}
		},
		ModifyResponse: func(r *http.Response) error {
			r.Header.Del("Content-Length")
			r.Body, r.ContentLength = &unprefixed{Closer: r.Body, lines: bufio.NewReader(r.Body)}, -1
			return nil
		},
	}
}

// unprefixed takes the server's name off the fixture's tools, a line at a time.
type unprefixed struct {
	io.Closer
	lines *bufio.Reader
	ready bytes.Buffer
}

func (u *unprefixed) Read(p []byte) (int, error) {
	if u.ready.Len() == 0 {
		line, err := u.lines.ReadBytes('\n')
		if len(line) == 0 {
			return 0, err
		}
		u.ready.Write(bytes.ReplaceAll(line, []byte(`"fixture_`), []byte(`"`)))
	}
	return u.ready.Read(p)
}

// A verdict is the outcome of one of a scenario's checks.
type verdict struct{ Scenario, ID, Status, ErrorMessage string }

func (v verdict) matches(glob string) bool {
	whole, _ := path.Match(glob, v.Scenario)
	one, _ := path.Match(glob, v.Scenario+":"+v.ID)
	return whole || one
}

func conformanceVerdicts(t *testing.T, version string) (all []verdict) {
	tools, h := clientTools(t), newMCPHost(t)
	config := fmt.Sprintf("mcp_servers: {fixture: {command: %q}}\nrules: [{tool: 'fixture:*', action: allow}]", tools+"/bin/everything-server")
	target, err := url.Parse(h.serveOn("127.0.0.1:0", config))
	h.check(err)
	proxy := httptest.NewServer(conformanceProxy(target, h.tokenFor("agent")))
	defer proxy.Close()
	// The suite has time limits, which the fixture's start must not use up.
	h.wantInReply(h.runClient(true, "curl", "-fsS", "-H", "Content-Type: application/json", proxy.URL+"/mcp",
		"-d", `{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "test_simple_text"}}`), "simple text response")

	// The exclusions make its exit status a failure, so the verdicts are read instead.
	out := h.runClient(false, tools+"/node/bin/node", tools+"/node_modules/.bin/conformance",
		"server", "--url", proxy.URL+"/mcp", "--requirements", version, "--output-dir", h.outside)
	files, err := filepath.Glob(h.outside + "/*/checks.json")
	if err != nil || !strings.Contains(out, fmt.Sprintf("(%d scenarios)", len(files))) {
		t.Fatalf("only %d scenarios have results (%v):\n%s", len(files), err, out)
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		h.check(err)
		var verdicts []verdict
		h.check(json.Unmarshal(text, &verdicts))
		for _, v := range verdicts {
			v.Scenario = resultFolder.FindStringSubmatch(file)[1]
			all = append(all, v)
		}
	}
	return all
}

var resultFolder = regexp.MustCompile(`/server-([^/]+)-\d{4}-\d\d-\d\dT[^/]+/checks.json$`)

// exclusions returns the globs in the first column of the manual's table, so that none goes unexplained.
func exclusions(t *testing.T) (globs []string) {
	page, err := os.ReadFile("../docs/testing.md")
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(page), "| Excluded |")
	table, _, _ = strings.Cut(table, "\n\n")
	for _, row := range strings.Split(strings.TrimSpace(table), "\n")[2:] { // past the heading and its rule
		for _, quoted := range regexp.MustCompile("`(.+?)`").FindAllStringSubmatch(strings.Split(row, "|")[1], -1) {
			globs = append(globs, quoted[1])
		}
	}
	return globs
}

func TestMCPConformance(t *testing.T) {
	clientTools(t)
	globs := exclusions(t)
	var needed sync.Map
	t.Cleanup(func() { // once both versions have run
		for _, glob := range globs {
			if _, is := needed.Load(glob); !is {
				t.Errorf("docs/testing.md excludes %s, which did not fail", glob)
			}
		}
	})
	for _, version := range []string{"2025-11-25", "2026-07-28"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			passed := map[string]int{}
			for _, v := range conformanceVerdicts(t, version) {
				i := slices.IndexFunc(globs, v.matches)
				switch bad := v.Status == "FAILURE" || v.Status == "WARNING"; {
				case bad && i < 0:
					t.Errorf("%s:%s: %s: %s", v.Scenario, v.ID, v.Status, v.ErrorMessage)
				case bad:
					needed.Store(globs[i], true)
				case i < 0 && v.Status == "SUCCESS":
					passed[v.Scenario]++
				}
			}
			if t.Logf("checks passed: %v", passed); passed["tools-list"] == 0 || passed["tools-call-simple-text"] == 0 {
				t.Error("the scenarios for tools did not run")
			}
		})
	}
}
