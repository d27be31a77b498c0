package cmdline

import (
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// Word is one argument of a command.
type Word struct {
	// Text is the value of a literal word, with its quotes removed, and the
	// source of any other.
	Text string
	// Literal says that the value does not depend on running the line.
	Literal bool

	// prefix is the start of the value, as far as it is known.
	prefix string
	// splits says that the word may become any number of words.
	splits bool
}

// Prefix is the start of the value, as far as it is known.
func (w Word) Prefix() string { return w.prefix }

func literal(text string) Word { return Word{Text: text, Literal: true, prefix: text} }

// after returns the part of w that follows the first n bytes of its prefix.
func (w Word) after(n int) Word {
	w.prefix = w.prefix[n:]
	if w.Literal {
		w.Text = w.prefix
	}
	return w
}

func (w Word) is(text string) bool { return w.Literal && w.Text == text }

// word removes quotes as bash does, and notes where an expansion takes over.
func (r *reader) word(node *syntax.Word) Word {
	var v value
	for i, part := range node.Parts {
		switch part := part.(type) {
		case *syntax.Lit:
			v.unquoted(part.Value, i == 0)
		case *syntax.SglQuoted:
			v.singleQuoted(part)
		case *syntax.DblQuoted:
			v.doubleQuoted(part, r.source(part))
		default:
			v.computed, v.splits = true, true
		}
	}
	text := restoreReturns(v.known.String())
	if !v.computed {
		return literal(text)
	}
	return Word{Text: r.source(node), prefix: text, splits: v.splits}
}

// value gathers a word's text up to its first expansion.
type value struct {
	known            strings.Builder
	computed, splits bool
	// What is open of a [pattern] or a {brace,list}. Quoted parts may lie inside either.
	bracket, brace, list bool
}

func (v *value) add(c byte) {
	if !v.computed {
		v.known.WriteByte(c)
	}
}

func (v *value) unquoted(text string, first bool) {
	for i := 0; i < len(text); i++ {
		c := text[i]
		switch {
		case c == '\\' && i+1 < len(text):
			i++
			c = text[i]
		case c == '~' && first && i == 0:
			v.computed = true
		case c == '*', c == '?', c == ']' && v.bracket, c == '}' && v.list:
			v.computed, v.splits = true, true
		case c == '[':
			v.bracket = true
		case c == '{':
			v.brace = true
		case v.brace && (c == ',' || strings.HasPrefix(text[i:], "..")):
			v.list = true
		}
		v.add(c)
	}
}

func (v *value) singleQuoted(part *syntax.SglQuoted) {
	const escapes, meanings = `ntr\'"`, "\n\t\r\\'\""
	for i := 0; i < len(part.Value); i++ {
		c := part.Value[i]
		if part.Dollar && c == '\\' && i+1 < len(part.Value) {
			i++
			if at := strings.IndexByte(escapes, part.Value[i]); at >= 0 {
				c = meanings[at]
			} else {
				v.computed = true // Codes such as \x67 disguise a name.
			}
		}
		v.add(c)
	}
}

func (v *value) doubleQuoted(part *syntax.DblQuoted, source string) {
	v.computed = v.computed || part.Dollar // $"…" is translated.
	for _, inner := range part.Parts {
		lit, ok := inner.(*syntax.Lit)
		if !ok {
			v.computed = true
			// "$@", "${list[@]}" and "${!name}" can be several words despite their quotes.
			if param, ok := inner.(*syntax.ParamExp); ok && !v.splits {
				v.splits = param.Excl || strings.Contains(source, "$@") || strings.Contains(source, "{@") || strings.Contains(source, "[@]")
				source = "" // Searched once, however many parts follow.
			}
			continue
		}
		for i := 0; i < len(lit.Value); i++ {
			if lit.Value[i] == '\\' && i+1 < len(lit.Value) && strings.IndexByte("$`\"\\", lit.Value[i+1]) >= 0 {
				i++
			}
			v.add(lit.Value[i])
		}
	}
}

// The parser takes a carriage return for a blank, while to bash it is part of
// a word: they would disagree on where a comment starts. So it sees a stand-in.
const returnStandIn = "\x1f"

func hideReturns(s string) string    { return strings.ReplaceAll(s, "\r", returnStandIn) }
func restoreReturns(s string) string { return strings.ReplaceAll(s, returnStandIn, "\r") }
