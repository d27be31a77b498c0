package repl

import (
	_ "embed" // for the hosts
	"slices"

	"github.com/mitten/mitten/internal/tools/shell"
	"github.com/mitten/mitten/tool"
)

var (
	//go:embed host/mitten_boot.py
	pythonBoot string
	//go:embed host/mitten_display.py
	pythonDisplay string
	//go:embed host/mitten_magics.py
	pythonMagics string
	//go:embed host/mitten_repl.py
	pythonHost string
	//go:embed host/repl.js
	nodeHost string
)

// A language says how to start its interpreter. The host arrives in
// variables, so that it needs no file and does not fill a listing of processes.
type language struct {
	// program is the name that the shell would judge, and eval its flag for code.
	program, eval string
	// local lists programs of the workspace that are tried first.
	local     []string
	flags     []string
	bootstrap string
	host      []string
	needs     string
}

var languages = map[string]language{
	"python": {
		program: "python3", eval: "-c", local: []string{".venv/bin/python", "venv/bin/python"},
		// -u unbuffers C's streams too, so that a crash loses no output.
		flags: []string{"-u", "-X", "utf8"},
		// The workspace joins sys.path only after the host's imports, which a file there could shadow.
		bootstrap: `import sys; sys.path[:] = filter(None, sys.path); import os; ` +
			`sys.version_info < (3, 6) and sys.exit("this is Python " + sys.version); ` +
			`exec(compile(os.environ.pop("MITTEN_BOOT_HOST"), "<mitten>", "exec"), {})`,
		host: []string{
			"MITTEN_BOOT_HOST=" + pythonBoot, "MITTEN_DISPLAY_HOST=" + pythonDisplay, "MITTEN_MAGICS_HOST=" + pythonMagics, "MITTEN_REPL_HOST=" + pythonHost,
		},
		needs: "Python 3.6 or later, as python3 on PATH or in the workspace's .venv",
	},
	"node": {
		program: "node", eval: "-e",
		// Code that is stopped within a callback leaves a stack that these checks would abort on.
		flags: []string{"--no-force-async-hooks-checks"},
		bootstrap: `require("vm").compileFunction(process.env.MITTEN_REPL_HOST, ["require", "load"], {filename: "<mitten>"})` +
			`(require, (name, options) => import(name, options))`,
		host: []string{"MITTEN_REPL_HOST=" + nodeHost}, needs: "Node 18 or later, as node on PATH",
	},
}

func find(name string) (language, error) {
	l, ok := languages[name]
	if !ok {
		return l, tool.Errorf(tool.InvalidArguments, "there is no REPL for %.40q", name).WithHint("language is python or node")
	}
	return l, nil
}

func (l language) argv(program string) []string {
	return slices.Concat([]string{program}, l.flags, []string{l.eval, l.bootstrap})
}

// launch is the shell's call that would run the same code. Rules see as much
// of the code as a program's argument can hold.
func (l language) launch(code, cwd string, env map[string]string) shell.Launch {
	const maxArgument = 128<<10 - 1
	argument := slices.DeleteFunc([]byte(code[:min(len(code), maxArgument)]), func(b byte) bool { return b == 0 })
	return shell.Launch{Command: l.program, Args: []string{l.eval, string(argument)}, Cwd: cwd, Env: env}
}
