package shell

import (
	"context"
	"os"
	"path"
	"sync"

	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/tools/fs"
	"github.com/mitten/mitten/tool"
)

// An interpreter is the shell for command lines. It is an absolute path, so that no PATH that a call sets picks it.
type interpreter string

// interpreters lists them in the order in which they are tried. Only an image's session falls back to sh.
var interpreters = []string{"/usr/bin/bash", "/usr/local/bin/bash", "/bin/bash", "/bin/sh", "/usr/bin/sh"}

var hostBash = sync.OnceValue(func() interpreter {
	for _, file := range interpreters[:2] {
		if _, err := os.Stat(file); err == nil {
			return interpreter(file)
		}
	}
	return "/bin/bash"
})

// findInterpreter looks into an image at each call, since a command may have installed or removed a shell.
func findInterpreter(ctx context.Context, call *scope.Call) (interpreter, error) {
	if v, err := call.Volume(ctx); !v.HasImage() {
		return hostBash(), err
	}
	for _, file := range interpreters {
		if found, err := fs.IsFile(ctx, call, file); found || err != nil {
			return interpreter(file), err
		}
	}
	return "", tool.Errorf(tool.Unavailable, "the image has neither bash nor sh, so it cannot run a command line").
		WithHint("pass args to run one program without a shell; the file tools need none either")
}

func (i interpreter) name() string { return path.Base(string(i)) }

// run returns the words that run a script. More may follow, as its arguments.
func (i interpreter) run(script string) []string {
	if i.name() == "sh" {
		return []string{string(i), "-c", "--", script, "sh"}
	}
	// Even with -c, bash reads ~/.bashrc when it takes itself for a remote shell.
	return []string{string(i), "--noprofile", "--norc", "-c", "--", script, "bash"}
}
