package mitten_test

import (
	"go/parser"
	"go/token"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// anyone may import these, which hold no state and decide nothing.
const anyone = "policy display display/* hostfs stack yamlfile"

// mayImport lists, for each package, the others of this module that it may import. Names leave out internal/.
var mayImport = map[string]string{
	// Programs, and the public packages.
	"cmd/mitten":         "cli",
	"cmd/mitten-cluster": "box cli cluster cluster/* config server session store store/*",
	"cluster":            "box/launch config server store store/postgres",
	"cluster/forward":    "server/relay",
	"cluster/importer":   "cluster/moves cluster/objects image/checkpoint image/layer permit/approval store store/* tools/custom tools/mcp",
	"cluster/objects":    "store",
	"cluster/moves":      "box box/plan/secretfile cluster/objects history image image/* image/checkpoint/tree store store/postgres",
	"cluster/oidc":       "config server server/token",
	"cluster/traces":     "server",
	"bench":              ". sandbox",
	"bench/soak":         "server/api store store/sqlite",
	"scripts/pack":       "",
	"examples/*":         ". tool",
	".":                  "image/checkpoint history image sandbox tools/undo config modelapi permit/approval permit/guardrail permit/rules secrets session session/grant tool",
	"sandbox":            "box/trace history history/protect image/layer image/volume secrets/redact box secrets",
	"tool":               "",
	"policy":             "",

	// Front ends. None of them imports a tool in order to run it.
	"cli": "image image/layer session/grant gateway tools/network history permit/rules box box/plan cli/* config mcpserver modelapi permit/approval review sandbox secrets secrets/redact " +
		"image/owners image/volume server server/token session store store/* tool tools/custom tools/mcp tools/shell",
	"cli/headstart":  "box/launch",
	"cli/starter":    "config session/grant",
	"server":         "history tools/repl tools/undo box box/plan box/trace config image image/checkpoint image/layer image/volume mcpserver modelapi permit/approval permit/cmdline review server/* session session/* store store/audit tool",
	"server/api":     "",
	"server/console": "",
	"server/e2b":     "image/checkpoint server/api server/token session session/* store tool tools/repl",
	"server/relay":   "",
	"server/token":   "store",
	"mcpserver":      "box/trace permit/approval session tool",
	"review":         "box box/plan config history/protect permit/rules secrets session/grant session/scope tool tools/mcp",

	// The call path.
	"config":           "history box permit/guardrail permit/rules secrets session/grant",
	"session":          "image image/checkpoint image/layer image/volume history history/protect box box/trace config modelapi permit/* secrets secrets/redact session/* store store/* tool tools/*",
	"session/grant":    "box gateway",
	"session/jobs":     "box box/backlog tool",
	"session/scope":    "image/checkpoint image image/layer image/volume history history/journal history/protect box box/trace gateway secrets secrets/redact session/jobs store tool",
	"permit/approval":  "store store/audit",
	"permit/cmdline":   "",
	"permit/guardrail": "box",
	"permit/rules":     "history/protect permit/cmdline tool",
	"modelapi":         "tool",
	"store":            "",
	"store/*":          "store",

	// Tools know their session only as a scope, and no kind of isolation.
	"tools/capture":       "secrets/redact",
	"tools/custom":        "box box/trace session/grant session/scope store tool",
	"tools/fs":            "history/protect box fileops session/scope tool",
	"tools/git":           "history/protect box box/trace session/scope tool tools/capture tools/fs tools/shell",
	"tools/mcp":           "box box/trace config gateway modelapi secrets secrets/redact session/grant session/scope store tool",
	"tools/mcp/oauthtest": "",
	"tools/network":       "gateway session/scope tool",
	"tools/process":       "box session/jobs session/scope tool tools/capture tools/shell",
	"tools/python":        "box box/trace config session/grant session/scope tool tools/custom",
	"tools/repl":          "box session/jobs session/scope tool tools/capture tools/shell",
	"tools/shell":         "box/trace box box/backlog permit/cmdline session/jobs session/scope tool tools/capture tools/fs",
	"tools/undo":          "history history/protect session/scope tool",
	"tools/web":           "gateway secrets/redact session/scope tool",

	// The sandbox, from outside. Only box may name a kind.
	"box":                 "image/volume history history/journal history/protect box/* box/microvm/boot gateway pid1/procs",
	"box/backend":         "box/launch box/limits box/plan box/wire gateway gateway/intercept pid1/procs pid1/vfork",
	"box/namespaces":      "image/owners box/backend box/launch box/limits box/plan box/wire gateway/intercept pid1 pid1/procs pid1/vfork",
	"box/landlock":        "box/backend box/launch box/limits box/plan box/wire gateway/intercept pid1 pid1/procs pid1/vfork",
	"box/gvisor":          "box/backend box/launch box/limits box/namespaces box/plan box/stream box/wire gateway/intercept pid1 pid1/procs",
	"box/microvm/boot":    "",
	"box/microvm":         "image/owners box/backend box/limits box/microvm/boot box/namespaces box/plan box/stream box/wire gateway/intercept pid1 pid1/procs",
	"box/stream":          "box/backend box/stream/mux box/wire gateway/intercept pid1/procs",
	"box/stream/mux":      "box/wire",
	"box/launch":          "pid1/vfork",
	"box/limits":          "box/wire pid1/procs",
	"box/plan":            "image/layer image/owners image/volume history/protect box/plan/* box/wire pid1",
	"box/plan/gitconfig":  "",
	"box/plan/gitmeta":    "box/plan/gitconfig",
	"box/plan/mirror":     "",
	"box/plan/secretfile": "history/journal box/plan/gitmeta",
	"box/plan/toolchain":  "",
	"box/backlog":         "",
	"box/trace":           "history",
	"box/wire":            "",
	"gateway":             "box/trace secrets/redact",
	"gateway/intercept":   "box/wire gateway pid1/notify pid1/procs",
	"secrets":             "gateway secrets/redact",
	"secrets/redact":      "",

	// Images, and what is made of layers.
	"image":                 "image/layer image/owners image/worker",
	"image/checkpoint":      "image/checkpoint/tree image/layer image/owners image/volume image/worker",
	"image/checkpoint/tree": "",
	"image/imagetest":       "",
	"image/layer":           "image/owners image/worker",
	"image/owners":          "box/launch pid1",
	"image/volume":          "box/wire image/layer image/owners pid1/vfork",
	"image/worker":          "box/launch box/wire image/owners pid1 pid1/*",

	// History, and what makes each change to a file.
	"history":         "box/plan/gitmeta box/wire history/*",
	"history/keep":    "box/wire history/journal history/protect",
	"history/protect": "box/plan/gitconfig",
	"history/journal": "",

	// The sandbox, from inside. It knows nothing of sessions, tools or secrets.
	"pid1":         "history/keep box/stream/mux box/wire fileops pid1/*",
	"pid1/broker":  "history/journal history/keep box/wire pid1/notify pid1/procs pid1/seccomp",
	"pid1/notify":  "",
	"pid1/seccomp": "pid1/procs",
	"pid1/fault":   "",
	"pid1/procs":   "",
	"pid1/vfork":   "",
	"fileops":      "history/journal history/keep",

	// What starts a cluster for tests.
	"cluster/clustertest": "server/api",

	"display": "", "display/*": "", "hostfs": "", "hostfs/*": "", "stack": "", "yamlfile": "", "e2e": "",
}

func matches(pattern, name string) bool {
	ok, _ := path.Match(pattern, name)
	return ok
}

func TestPackagesImportOnlyWhatTheyMay(t *testing.T) {
	for _, file := range goFiles(t, false) {
		parsed, err := parser.ParseFile(token.NewFileSet(), file, nil, parser.ImportsOnly)
		if err != nil {
			t.Fatal(err)
		}
		from := strings.TrimPrefix(filepath.Dir(file), "internal/")
		allowed, listed := mayImport[from]
		if !listed {
			allowed, listed = mayImport[path.Dir(from)+"/*"]
		}
		if !listed {
			t.Errorf("mayImport does not list %s", from)
		}
		for _, spec := range parsed.Imports {
			name := strings.Trim(spec.Path.Value, `"`)
			rest, ours := strings.CutPrefix(name, module)
			to := strings.TrimPrefix(path.Clean("./"+rest), "internal/")
			if name == "C" || ours && !slices.ContainsFunc(strings.Fields(allowed+" "+anyone), func(p string) bool { return matches(p, to) }) {
				t.Errorf("%s imports %s", file, name)
			}
		}
	}
}

func TestOnlyMittenClusterLinksTheClustersLibraries(t *testing.T) {
	for program, want := range map[string]bool{"./cmd/mitten-cluster": true, "./cmd/mitten": false, ".": false} {
		linked, err := exec.Command("go", "list", "-deps", program).Output()
		if err != nil {
			t.Fatal(err)
		}
		for _, library := range []string{"github.com/jackc/", "github.com/coreos/go-oidc/", "go.opentelemetry.io/", "google.golang.org/grpc", "github.com/minio/"} {
			if !want && strings.Contains(string(linked), library) {
				t.Errorf("%s links %s", program, library)
			}
		}
		if want && !strings.Contains(string(linked), "github.com/jackc/") {
			t.Errorf("%s does not link pgx, so the list shows nothing", program)
		}
	}
}
