package mcp

import (
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/hostfs"
)

func TestUnpinned(t *testing.T) {
	for command, want := range map[string]string{
		"npx -y @scope/server /data":             "@scope/server",
		"npx -y @scope/server@1.2.3 /data":       "",
		"/opt/bin/npx server@latest":             "server@latest",
		"npx server@^1.2.3":                      "server@^1.2.3",
		"npx server@1.2":                         "server@1.2",
		"npx -p a@1.0.0 --package=b run":         "b",
		"pnpm dlx server":                        "server",
		"npx ./local":                            "",
		"uvx -p 3.12 server --repository .":      "server",
		"uvx server==2025.1.14":                  "",
		"uvx server@0.6":                         "",
		"uvx --from server[cli]==1.0 run":        "",
		"uvx --from server>=1.0 run":             "server>=1.0",
		"uvx server==1.*":                        "server==1.*",
		"uvx --from git+https://a.test/b@main b": "git+https://a.test/b@main",
		"node server.js":                         "",
	} {
		words := strings.Fields(command)
		if got, ok := Unpinned(config.MCPServer{Command: words[0], Args: words[1:]}); got != want || ok != (want != "") {
			t.Errorf("%s: got %q, want %q", command, got, want)
		}
	}
}

func TestCodeIsFoundAndDataIsNot(t *testing.T) {
	dir := t.TempDir()
	for name, content := range map[string]string{
		"loose.py": "import os\nfrom helper import x", "helper.py": "", "other.py": "", "data/notes.db": "",
		"app/package.json": "", "app/dist/main.js": "", "app/node_modules/dep/cli.js": "", "app/README": "",
		"venv/pyvenv.cfg": "", "venv/bin/serve": "#!" + dir + "/venv/bin/python", "proj/pkg/__init__.py": "",
	} {
		put(t, dir+"/"+name, content)
	}
	for _, c := range []struct{ command, cwd, want string }{
		{"python3 loose.py data data/notes.db /", "", "helper.py loose.py"},
		{"node app/dist/main.js", "", "app/dist app/node_modules app/package.json"},
		{"node app/node_modules/dep/cli.js app", "", "app/node_modules"},
		{"venv/bin/serve", "", "venv"},
		{"python3 -m pkg.server", "proj", "proj/pkg"},
		{"python3 missing.py", "", "missing.py"},
		{"npx chart.js app", "", ""},
	} {
		words := strings.Fields(c.command)
		p := locate(new(hostfs.Reader), server{Command: words[0], Args: words[1:], Cwd: c.cwd, Source: dir + "/config.yaml"})
		if got := strings.ReplaceAll(strings.Join(p.code, " "), dir+"/", ""); got != c.want {
			t.Errorf("%s: got %q, want %q", c.command, got, c.want)
		}
	}
	p := locate(new(hostfs.Reader), server{Command: "node", Args: []string{dir + "/app/dist/main.js"}})
	if apart, around := p.readable(new(hostfs.Reader), []string{dir + "/data"}), p.readable(new(hostfs.Reader), []string{dir + "/app"}); len(apart) != 1 || len(around) != 3 {
		t.Errorf("apart from the workspace it reads %q, and as the workspace %q", apart, around)
	}
}
