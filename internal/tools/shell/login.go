package shell

import (
	"context"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/session/scope"
)

// keepPath runs after a login shell's profile, which on Debian replaces PATH. It puts the sandbox's
// folders back, ahead of the system's and behind any that the profile has put in front of those.
const keepPath = `_new= _rest=$PATH:
while [ -n "$_rest" ]; do
	_one=${_rest%%:*} _rest=${_rest#*:}
	case $_one in /bin | /sbin | /usr/bin | /usr/sbin | /usr/local/bin | /usr/local/sbin)
		if [ -n "$MITTEN_PATH" ]; then _rest=$MITTEN_PATH:$_one:$_rest MITTEN_PATH=; continue; fi
	esac
	case $_new: in *:"$_one":*) ;; *) _new=$_new:$_one ;; esac
done
PATH=${_new#:}${MITTEN_PATH:+:$MITTEN_PATH}
unset _new _rest _one MITTEN_PATH MITTEN_LOGIN`

// logIn has a login shell run a command line, or with none an interactive shell.
func logIn(ctx context.Context, call *scope.Call, sb *box.Box, c *box.Command, line string, interactive bool) error {
	shell, err := findInterpreter(ctx, call)
	if err != nil {
		return err
	}
	search := sb.SearchPath()
	if i := slices.IndexFunc(c.Env, func(entry string) bool { return strings.HasPrefix(entry, "PATH=") }); i >= 0 {
		search = c.Env[i][len("PATH="):]
	}
	if interactive {
		line = "exec " + string(shell) + " -i"
	}
	// On the same line, so that errors keep their line numbers.
	c.Args = []string{string(shell), "-l", "-c", `eval "$MITTEN_LOGIN"; ` + line, shell.name()}
	c.Env = append(c.Env, "MITTEN_LOGIN="+keepPath, "MITTEN_PATH="+search)
	return nil
}
