package cmdline

import (
	"slices"
	"strings"
)

// moreArguments stands for those that bash adds after an alias or a callback.
const moreArguments = ` "$@"`

// command records a simple command and all that it goes on to run. A function
// is found only when the shell itself looks the name up.
func (r *reader) command(words []Word, byShell bool) {
	if len(words) == 0 {
		return
	}
	if !words[0].Literal {
		r.doubt("", "the command %.80q is computed", words[0].Text)
		return
	}
	name, args := Name(words[0].Text), words[1:]
	r.line.Commands = append(r.line.Commands, Command{
		Name:     name,
		Written:  words[0].Text,
		Args:     args,
		Function: byShell && r.functions[words[0].Text] > 0,
	})
	if !r.builtin(name, args) {
		r.wrapper(name, args)
	}
}

// builtin reads the builtins that run strings or set variables, and reports whether name is one.
func (r *reader) builtin(name string, args []Word) bool {
	switch name {
	case "eval":
		r.eval(args)
	case "source", ".":
		if len(args) > 0 {
			r.doubt("source", "%.80q runs commands from a file, and may set PATH", name+" "+args[0].Text)
		}
	case "trap":
		r.trap(args)
	case "alias":
		r.alias(args)
	case "hash":
		if slices.ContainsFunc(args, func(w Word) bool { return !w.Literal || isFlag(w, 'p') }) {
			r.doubt("", `"hash -p" gives a command's name to another program`)
		}
	case "set":
		r.set(args)
	case "declare", "typeset", "local", "export", "readonly":
		r.declare(name, args)
	case "unset":
		for _, arg := range args {
			r.variable(arg)
			r.unset[arg.Text] = true
		}
	case "read":
		r.store(name, args, grammar{short: "eErsa:d:i:n:N:p:t:u:"}, "a", true)
	case "mapfile", "readarray":
		r.store(name, args, grammar{short: "td:n:O:s:u:C:c:"}, "", true)
	case "wait":
		r.store(name, args, grammar{short: "fnp:"}, "p", false)
	case "printf":
		if len(args) > 0 && strings.HasPrefix(args[0].prefix, "-v") {
			r.store(name, args, grammar{short: "v:"}, "v", false)
		}
	case "getopts":
		if len(args) > 1 {
			r.variable(args[1])
		}
	case "let":
		for _, arg := range args {
			r.arithmetic(arg)
		}
	case "test", "[":
		for _, arg := range args {
			r.subscript(arg.prefix)
		}
	default:
		return false
	}
	return true
}

func isFlag(w Word, letter rune) bool {
	return strings.HasPrefix(w.prefix, "-") && strings.ContainsRune(w.prefix, letter)
}

// code reads a string that runner will run as commands.
func (r *reader) code(runner string, text Word, suffix string) {
	if !text.Literal {
		r.doubt("", "%s runs the computed text %.80q: put it in single quotes, and pass values as variables or arguments", runner, text.Text)
		return
	}
	r.script(text.Text + suffix)
}

func (r *reader) eval(args []Word) {
	if len(args) > 0 && args[0].is("--") {
		args = args[1:]
	}
	texts := make([]string, len(args))
	for i, arg := range args {
		if !arg.Literal {
			r.code("eval", arg, "")
			return
		}
		texts[i] = arg.Text
	}
	r.script(strings.Join(texts, " "))
}

func (r *reader) trap(args []Word) {
	options, operands, ok := r.options("trap", args, grammar{short: "lpP"})
	if !ok || len(options) > 0 || len(operands) == 0 || operands[0].is("-") {
		return
	}
	// A lone operand is a signal to reset.
	if len(operands) > 1 || operands[0].splits {
		r.code("trap", operands[0], "")
	}
}

func (r *reader) alias(args []Word) {
	for _, arg := range args {
		if at := strings.IndexByte(arg.prefix, '='); at >= 0 || !arg.Literal {
			r.code("alias", arg.after(at+1), moreArguments)
		}
	}
}

func (r *reader) set(args []Word) {
	for _, arg := range args {
		if arg.is("--") {
			return
		}
		if isFlag(arg, 'k') || arg.is("keyword") {
			r.doubt("", `"set -k" lets any argument set a variable`)
		}
	}
}

// shell reads bash or sh, whose commands come from -c, a file or standard input.
func (r *reader) shell(name string, args []Word) {
	options, operands, ok := r.options(name, args, grammar{
		short: "abcefhlmnprstuvxBCEPTo:O:",
		long:  "help=n version=n login noprofile norc posix verbose",
	})
	if !ok || has(options, "n") {
		return
	}
	for _, option := range options {
		if option.letter == 'o' {
			r.set([]Word{option.value})
		}
	}
	// The new shell knows none of this one's functions.
	stdin, functions := r.stdin, r.functions
	r.functions = map[string]int{}
	switch {
	case len(operands) > 0 && (operands[0].is("-") || strings.HasPrefix(operands[0].prefix, "+")):
		r.unclear(name, operands[0])
	case len(operands) > 0 && has(options, "c"):
		r.code(name+" -c", operands[0], "")
	case len(operands) > 0 && !has(options, "s"):
		r.doubt(name, "%.80q runs commands from a file", name+" "+operands[0].Text)
	case stdin != nil:
		r.code(name, *stdin, "")
	default:
		r.doubt(name, "%q runs commands from its standard input", name)
		r.line.Doubts[len(r.line.Doubts)-1].Piped = true
	}
	r.functions = functions
}
