package shell

import (
	"cmp"
	"context"
	"crypto/rand"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/tools/fs"
)

// state is what keep_state carries from call to call. It is not changed once stored.
type state struct {
	dir string
	// set and unset say how the variables differ from the sandbox's own, which a new sandbox gives afresh.
	set   map[string]string
	unset []string
}

type stateKey struct{}

// maxState bounds the saved folder and variables, so that the next command can still start.
const maxState = 512 << 10

// saveOnExit runs the command line in $1. However the shell exits, it writes its folder and
// variables to the file $2, with an empty entry at the end. The other words are variables to unset.
const saveOnExit = `_mitten_line=$1 _mitten_file=$2; shift 2; unset -v -- "$@"; set --; ` +
	`trap '{ set +eux; { builtin printf "%s\0" "$PWD" && /usr/bin/env -0 && builtin printf "\0"; } >|"$_mitten_file"; } 2>/dev/null' EXIT; ` +
	`eval -- "$_mitten_line"`

// resume moves a call with keep_state to the session's folder. That stays what it was when the rules first saw it.
func (in input) resume(call *scope.Call) (input, state) {
	if !in.KeepState {
		return in, state{}
	}
	stored, _ := call.Values.Load(stateKey{})
	kept, _ := stored.(state)
	const pin = "\x00kept folder" // no path has this name
	call.Pin(pin, kept.dir)
	if dir := call.Pinned(pin); dir != "" && !path.IsAbs(in.Cwd) {
		in.Cwd = path.Join(dir, in.Cwd)
	}
	return in, kept
}

// restore makes a command start from the state, and returns the file in which a shell will leave the next.
func (s state) restore(call *scope.Call, sb *box.Box, in input, c *box.Command) (file string) {
	var env []string
	for _, name := range slices.Sorted(maps.Keys(s.set)) {
		env = append(env, name+"="+s.set[name])
	}
	c.Env = append(env, c.Env...)
	unset := slices.DeleteFunc(slices.Clone(s.unset), func(name string) bool { _, given := in.Env[name]; return given })
	if in.direct() {
		for _, name := range unset {
			c.Args = append([]string{"/usr/bin/env", "-u", name, "--"}, c.Args...)
		}
		return ""
	}
	folder := sb.HomeDir()
	if call.Policy.Flags.AllowTmp {
		folder = cmp.Or(byName(sb.Environ())["TMPDIR"], "/tmp")
	}
	file = path.Join(folder, ".mitten-state-"+rand.Text())
	shell, script := interpreter(c.Args[0]), saveOnExit
	if shell.name() == "sh" { // it has no builtin, and its eval takes no options
		script = strings.NewReplacer("builtin ", "command ", "eval -- ", "eval ").Replace(script)
	}
	c.Args = slices.Concat(shell.run(script), []string{in.Command, file}, unset)
	return file
}

// save takes in what the shell left in file, and returns a note if that is not the whole state.
func (s state) save(ctx context.Context, call *scope.Call, sb *box.Box, in input, file string) (notes []string) {
	data, _ := fs.Take(context.WithoutCancel(ctx), call, file, maxState) // Any failure shows as a state that is not whole.
	text, whole := strings.CutSuffix(string(data), "\x00\x00")
	dir, variables, _ := strings.Cut(text, "\x00")
	if !whole || !path.IsAbs(dir) {
		return []string{"the folder and variables were not saved: the shell was killed or replaced, its EXIT trap was changed, or they pass 512 KiB"}
	}
	now, usual := byName(strings.Split(variables, "\x00")), byName(sb.Environ())
	next := state{dir: dir, set: map[string]string{}}
	for name, value := range now {
		if given, ok := in.Env[name]; ok && given == value {
			// The call's env is for that call alone.
			if earlier, kept := s.set[name]; kept {
				next.set[name] = earlier
			} else if slices.Contains(s.unset, name) {
				next.unset = append(next.unset, name)
			}
		} else if was, ok := usual[name]; !ok || was != value {
			next.set[name] = value
		}
	}
	for name := range usual {
		if _, ok := now[name]; !ok {
			next.unset = append(next.unset, name)
		}
	}
	call.Values.Store(stateKey{}, next)
	return nil
}

// byName leaves out what each bash sets anew, and functions, which could stand in for a listed command.
func byName(env []string) map[string]string {
	values := map[string]string{}
	for _, entry := range env {
		name, value, ok := strings.Cut(entry, "=")
		if ok && !slices.Contains([]string{"", "_", "SHLVL", "PWD"}, name) && !strings.HasPrefix(name, "BASH_FUNC_") && !strings.HasPrefix(name, "_mitten_") {
			values[name] = value
		}
	}
	return values
}
