package cmdline

import (
	"slices"
	"strings"
)

// wrapper reads a command whose arguments hold another command.
func (r *reader) wrapper(name string, args []Word) {
	switch name {
	case "bash", "sh", "dash":
		r.shell(name, args)
	case "env":
		r.env(args)
	case "xargs":
		r.xargs(args)
	case "find":
		r.find(args)
	case "command":
		if options, operands, ok := r.options(name, args, grammar{short: "pvV"}); ok && !has(options, "vV") {
			r.wrapped(operands)
		}
	case "jobs":
		if options, operands, ok := r.options(name, args, grammar{short: "lnprsx"}); ok && has(options, "x") {
			r.wrapped(operands)
		}
	case "builtin", "nohup":
		r.prefix(name, args, grammar{}, 0)
	case "exec":
		r.prefix(name, args, grammar{short: "cla:"}, 0)
	case "nice":
		r.prefix(name, args, grammar{"n:0123456789", "adjustment=n"}, 0)
	case "setsid":
		r.prefix(name, args, grammar{"cfwhV", "ctty fork wait"}, 0)
	case "stdbuf":
		r.prefix(name, args, grammar{"i:o:e:", "input=i output=o error=e"}, 0)
	case "time":
		r.prefix(name, args, grammar{"apqvVf:o:", "append portability quiet verbose format=f output=o"}, 0)
	case "timeout":
		r.prefix(name, args, grammar{"fpvk:s:", "foreground preserve-status verbose kill-after=k signal=s"}, 1)
	}
}

func (r *reader) wrapped(words []Word) {
	r.nested("", func() { r.command(words, false) })
}

// prefix reads a wrapper that takes options, then skip operands, then the command.
func (r *reader) prefix(name string, args []Word, g grammar, skip int) {
	_, operands, ok := r.options(name, args, g)
	if !ok || len(operands) < skip {
		return
	}
	for _, operand := range operands[:skip] {
		if operand.splits {
			r.unclear(name, operand)
			return
		}
	}
	r.wrapped(operands[skip:])
}

func (r *reader) env(args []Word) {
	// -S is left out, and so asks: it splits a string by rules of its own.
	_, operands, ok := r.options("env", args, grammar{
		short: "i0vu:C:a:",
		long:  "ignore-environment null debug unset=u chdir=C argv0=a block-signal default-signal ignore-signal",
	})
	if !ok {
		return
	}
	if len(operands) > 0 && operands[0].is("-") {
		operands = operands[1:]
	}
	for len(operands) > 0 && strings.Contains(operands[0].prefix, "=") {
		if operands[0].splits {
			r.unclear("env", operands[0])
			return
		}
		r.variable(operands[0])
		operands = operands[1:]
	}
	r.wrapped(operands)
}

func (r *reader) xargs(args []Word) {
	options, operands, ok := r.options("xargs", args, grammar{
		short: "0oprtxa:d:E:I:L:n:P:s:e::i::l::",
		long: "null open-tty interactive no-run-if-empty verbose exit show-limits eof max-lines " +
			"arg-file=a delimiter=d replace=i max-args=n max-procs=P max-chars=s",
	})
	if !ok {
		return
	}
	if len(operands) == 0 {
		operands = []Word{literal("echo")}
	}
	placeholder := ""
	for _, option := range options {
		switch {
		case option.letter != 'I' && option.letter != 'i':
		case option.value.Text == "":
			placeholder = "{}"
		case option.value.Literal:
			placeholder = option.value.Text
		default:
			r.unclear("xargs", option.value)
			return
		}
	}
	if placeholder != "" {
		operands = substitute(operands, placeholder)
	}
	// -L and -n after -I cancel it.
	if placeholder == "" || has(options, "Lln") {
		operands = append(slices.Clip(operands), Word{Text: "(the input of xargs)", splits: true})
	}
	r.stdin = nil
	r.wrapped(operands)
}

func (r *reader) find(args []Word) {
	for i := 0; i < len(args); i++ {
		if arg := args[i]; !arg.is("-exec") && !arg.is("-execdir") && !arg.is("-ok") && !arg.is("-okdir") {
			continue
		}
		start := i + 1
		for i = start; i < len(args); i++ {
			if args[i].is(";") || args[i].is("+") && args[i-1].is("{}") {
				break
			}
		}
		r.wrapped(substitute(args[start:i], "{}"))
	}
}

// substitute returns a copy of words in which those that hold placeholder are computed.
func substitute(words []Word, placeholder string) []Word {
	words = slices.Clone(words)
	for i, word := range words {
		if before, _, found := strings.Cut(word.prefix, placeholder); found {
			words[i].Literal, words[i].prefix = false, before
		}
	}
	return words
}
