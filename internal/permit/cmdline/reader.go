package cmdline

import (
	"fmt"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// reader walks the syntax of a line, and of the strings in it that bash runs.
type reader struct {
	line Line
	// text is the source of the syntax being walked.
	text string
	// stdin is the here-document or here-string of the command being read.
	stdin *Word
	// functions counts the definitions of each name that are sure to have run.
	functions map[string]int
	// unset holds the names given to unset, anywhere: in a loop, later is also earlier.
	unset map[string]bool

	parsed, depth int
}

func newReader(env []string) *reader {
	r := &reader{functions: map[string]int{}, unset: map[string]bool{}}
	for _, name := range env {
		r.sets(name)
	}
	return r
}

func (r *reader) finish() Line {
	for i, command := range r.line.Commands {
		r.line.Commands[i].Function = command.Function && !r.unset[command.Name]
	}
	return r.line
}

func (r *reader) doubt(subject, format string, args ...any) {
	r.line.Doubts = append(r.line.Doubts, Doubt{Subject: subject, Reason: fmt.Sprintf(format, args...)})
}

func (r *reader) source(node syntax.Node) string {
	end := min(node.End().Offset(), uint(len(r.text)))
	return r.text[min(node.Pos().Offset(), end):end]
}

// nested runs read one level deeper, on text, unless that passes a bound.
func (r *reader) nested(text string, read func()) {
	r.parsed += len(text)
	switch {
	case r.parsed > maxParsed:
		r.doubt("", "the command line is too long to check")
	case r.depth >= maxDepth:
		r.doubt("", "the command line nests commands more than %d deep", maxDepth)
	default:
		outer := r.text
		r.text = text
		r.depth++
		read()
		r.depth--
		r.text = outer
	}
}

// script reads text as commands.
func (r *reader) script(text string) {
	r.nested(text, func() {
		file, err := syntax.NewParser().Parse(strings.NewReader(hideReturns(text)), "")
		if err != nil {
			r.doubt("", "%.80q does not parse: %.200v", text, err)
			return
		}
		r.statements(file.Stmts)
	})
}

// expanded reads text that bash expands a second time, for its substitutions.
func (r *reader) expanded(text string) {
	if !strings.Contains(text, "$(") && !strings.Contains(text, "`") {
		return
	}
	r.nested(text, func() {
		word, err := syntax.NewParser().Document(strings.NewReader(hideReturns(text)))
		if err != nil {
			r.doubt("", "%.80q does not parse: %.200v", text, err)
			return
		}
		r.parts(word)
	})
}

// statements reads a list. A function defined at its own level is known for
// the rest of it. One behind a condition, a pipe or an & may never come to be.
func (r *reader) statements(list []*syntax.Stmt) {
	for i, stmt := range list {
		if defines(stmt) != "" && (i == 0 || defines(list[i-1]) == "") {
			// Nothing runs between adjacent definitions, so each may call the others.
			for j := i; j < len(list) && defines(list[j]) != ""; j++ {
				r.functions[defines(list[j])]++
			}
		}
		r.statement(stmt)
	}
	for _, stmt := range list {
		if name := defines(stmt); name != "" {
			r.functions[name]--
		}
	}
}

func defines(stmt *syntax.Stmt) string {
	if decl, ok := stmt.Cmd.(*syntax.FuncDecl); ok && decl.Name != nil && !stmt.Background {
		return decl.Name.Value
	}
	return ""
}

func (r *reader) statement(stmt *syntax.Stmt) {
	var stdin *Word
	for _, redirect := range stmt.Redirs {
		r.parts(redirect.Word)
		r.parts(redirect.Hdoc)
		if redirect.N != nil {
			r.variable(literal(strings.Trim(redirect.N.Value, "{}"))) // {name}>file
		}
		if redirect.N == nil && redirect.Op.String()[0] == '<' || redirect.N != nil && redirect.N.Value == "0" {
			stdin = r.inline(redirect)
		}
	}
	if call, ok := stmt.Cmd.(*syntax.CallExpr); ok {
		r.call(call, stdin)
	} else if stmt.Cmd != nil {
		syntax.Walk(stmt.Cmd, r.visit)
	}
}

// inline returns the text of a here-document or here-string, if it is literal.
func (r *reader) inline(redirect *syntax.Redirect) *Word {
	var text Word
	switch {
	case redirect.Op == syntax.WordHdoc:
		text = r.word(redirect.Word)
	case redirect.Op == syntax.Hdoc && redirect.Hdoc != nil:
		body := redirect.Hdoc.Lit()
		quoted := strings.ContainsAny(r.source(redirect.Word), `'"\`)
		if body != "" && (quoted || !strings.Contains(body, `\`)) {
			text = literal(restoreReturns(body))
		}
	}
	if !text.Literal {
		return nil
	}
	return &text
}

func (r *reader) call(call *syntax.CallExpr, stdin *Word) {
	for _, assign := range call.Assigns {
		syntax.Walk(assign, r.visit)
	}
	words := make([]Word, len(call.Args))
	for i, arg := range call.Args {
		words[i] = r.word(arg)
		r.parts(arg)
	}
	r.stdin = stdin
	r.command(words, true)
	r.stdin = nil
}

// parts reads the substitutions in a word that is passed on as plain data.
func (r *reader) parts(word *syntax.Word) {
	if word == nil {
		return
	}
	for _, part := range word.Parts {
		syntax.Walk(part, r.visit)
	}
}

func (r *reader) visit(node syntax.Node) bool {
	switch node := node.(type) {
	case *syntax.Stmt:
		r.statement(node)
		return false
	case *syntax.Block:
		r.statements(node.Stmts)
		return false
	case *syntax.Subshell:
		r.statements(node.Stmts)
		return false
	case *syntax.CmdSubst:
		r.statements(node.Stmts)
		return false
	case *syntax.DeclClause:
		r.declaration(node)
		return false
	case *syntax.LetClause:
		r.let(node)
	case *syntax.ExtGlob:
		r.expanded(node.Pattern.Value)
	default:
		r.assignments(node)
	}
	return true
}
