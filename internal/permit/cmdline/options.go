package cmdline

import (
	"slices"
	"strings"
)

// grammar lists a command's options.
type grammar struct {
	// short is as for getopt: a letter, then ":" if it takes a value, or "::"
	// if it takes only an attached one.
	short string
	// long holds words such as signal=s, which give the letter that a long
	// option stands for. One with no letter takes no value but an attached one.
	long string
}

type option struct {
	letter byte
	value  Word
}

// options splits args where a command's options end. It records a doubt, and
// fails, if that place cannot be told.
func (r *reader) options(name string, args []Word, g grammar) (options []option, operands []Word, ok bool) {
	for len(args) > 0 && strings.HasPrefix(args[0].prefix, "-") && !args[0].is("-") {
		arg := args[0]
		args = args[1:]
		if arg.is("--") {
			break
		}
		found, wantsValue, known := g.read(arg)
		if wantsValue && len(args) > 0 {
			arg, args = args[0], args[1:]
			found[len(found)-1].value = arg
		}
		if !known || arg.splits {
			r.unclear(name, arg)
			return nil, nil, false
		}
		options = append(options, found...)
	}
	return options, args, true
}

func (r *reader) unclear(name string, arg Word) {
	advice := ""
	if arg.splits {
		advice = ": quote it"
	}
	r.doubt("", "%.80q hides what %s goes on to do%s", arg.Text, name, advice)
}

// read takes one word apart. wantsValue says that the next word belongs to its last option.
func (g grammar) read(arg Word) (options []option, wantsValue, known bool) {
	if long, ok := strings.CutPrefix(arg.prefix, "--"); ok {
		long, _, attached := strings.Cut(long, "=")
		for entry := range strings.FieldsSeq(g.long + " help version") {
			name, letter, _ := strings.Cut(entry, "=")
			switch {
			case name != long:
			case letter == "":
				return nil, false, arg.Literal || attached
			case attached:
				return []option{{letter[0], arg.after(len(long) + len("--="))}}, false, true
			default:
				return []option{{letter: letter[0]}}, g.colons(letter[0]) == 1, arg.Literal
			}
		}
		return nil, false, false
	}
	for i := 1; i < len(arg.prefix); i++ {
		letter := arg.prefix[i]
		switch colons := g.colons(letter); {
		case colons < 0:
			return nil, false, false
		case colons == 0:
			options = append(options, option{letter: letter})
		default:
			value := arg.after(i + 1)
			// A computed value with no known start may be empty, and then takes the next word.
			return append(options, option{letter, value}), colons == 1 && value.is(""), value.Literal || value.prefix != ""
		}
	}
	return options, false, arg.Literal
}

// colons counts those after a letter, or is -1 for an unknown one.
func (g grammar) colons(letter byte) int {
	at := strings.IndexByte(g.short, letter)
	if at < 0 || letter == ':' {
		return -1
	}
	rest := g.short[at+1:]
	return len(rest) - len(strings.TrimLeft(rest, ":"))
}

func has(options []option, letters string) bool {
	return slices.ContainsFunc(options, func(o option) bool { return strings.IndexByte(letters, o.letter) >= 0 })
}
