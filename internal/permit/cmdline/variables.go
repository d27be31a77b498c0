package cmdline

import (
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// assignments notes the variable that a piece of syntax sets.
func (r *reader) assignments(node syntax.Node) {
	switch node := node.(type) {
	case *syntax.Assign:
		if node.Name != nil {
			r.sets(node.Name.Value)
		}
	case *syntax.WordIter:
		r.sets(node.Name.Value)
	case *syntax.CoprocClause:
		if node.Name != nil {
			r.variable(r.word(node.Name))
		}
	case *syntax.ParamExp:
		r.parameter(node)
	case *syntax.UnaryArithm:
		if node.Op == syntax.Inc || node.Op == syntax.Dec {
			r.operand(node.X)
		}
	case *syntax.BinaryArithm:
		op := node.Op.String()
		if strings.HasSuffix(op, "=") && op != "==" && op != "!=" && op != "<=" && op != ">=" {
			r.operand(node.X)
		}
	case *syntax.Word:
		// Only values that may reach arithmetic come here, and not plain arguments.
		r.subscript(r.word(node).prefix)
	}
}

func (r *reader) sets(name string) {
	if Steers(name) {
		r.doubt(name+"=", "setting %.80q changes what commands run", name)
	}
}

// variable notes a word that names a variable to set: name, name[index] or name=value.
func (r *reader) variable(w Word) {
	end := strings.IndexAny(w.prefix, "[+=")
	if end < 0 {
		end = len(w.prefix)
	}
	// A pattern or a brace list before the = could spell any name.
	if !w.Literal && (end == len(w.prefix) || w.splits && !syntax.ValidName(w.prefix[:end])) {
		r.doubt("", "%.80q sets a variable whose name is computed", w.Text)
		return
	}
	r.sets(w.prefix[:end])
	r.subscript(w.prefix)
}

// subscript reads the substitution in text such as a[$(date)], which bash
// runs when it takes the text for a variable or a number, whatever its quotes.
func (r *reader) subscript(text string) {
	open := 0
	for i := 1; i < len(text); i++ {
		switch c := text[i]; {
		case c == '[' && (open > 0 || syntax.ValidName("_"+text[i-1:i])):
			open++
		case c == ']' && open > 0:
			open--
		case open > 0 && (c == '`' || strings.HasPrefix(text[i:], "$(")):
			r.expanded(text)
			return
		}
	}
}

func (r *reader) parameter(param *syntax.ParamExp) {
	if param.Exp == nil || param.Param == nil {
		return
	}
	assigns := param.Exp.Op == syntax.AssignUnset || param.Exp.Op == syntax.AssignUnsetOrNull
	switch {
	case assigns && param.Excl:
		r.variable(Word{Text: r.source(param)})
	case assigns:
		r.sets(param.Param.Value)
	case param.Exp.Op == syntax.OtherParamOps && param.Exp.Word != nil && param.Exp.Word.Lit() == "P":
		r.doubt("", "%.80q runs the substitutions in a variable's value", r.source(param))
	}
}

// operand notes the variable that an arithmetic operator changes.
func (r *reader) operand(x syntax.ArithmExpr) {
	word, ok := x.(*syntax.Word)
	if !ok {
		return
	}
	// The parser gives name[index] as a parameter with no dollar sign.
	if param, ok := word.Parts[0].(*syntax.ParamExp); ok && !param.Dollar.IsValid() {
		r.sets(param.Param.Value)
		return
	}
	r.variable(r.word(word))
}

// let reads the quoted expressions of a let. The parser has read the others.
func (r *reader) let(clause *syntax.LetClause) {
	var quoted []Word
	for _, expr := range clause.Exprs {
		if word, ok := expr.(*syntax.Word); ok {
			quoted = append(quoted, r.word(word))
		}
	}
	r.command(append([]Word{literal("let")}, quoted...), false)
}

// arithmetic reads the assignments in an expression that was given as a string.
func (r *reader) arithmetic(w Word) {
	if !w.Literal {
		r.variable(w)
		return
	}
	r.nested(w.Text, func() {
		expr, err := syntax.NewParser().Arithmetic(strings.NewReader(w.Text))
		if err != nil {
			r.doubt("", "%.80q does not parse: %.200v", w.Text, err)
		} else if expr != nil {
			syntax.Walk(expr, r.visit)
		}
	})
}

// declaration reads export and its kin as the plain commands that they are after "command".
func (r *reader) declaration(clause *syntax.DeclClause) {
	for _, assign := range clause.Assigns {
		syntax.Walk(assign, r.visit)
	}
	words := []Word{literal(clause.Variant.Value)}
	for _, assign := range clause.Args {
		words = append(words, r.declared(assign))
		r.parts(assign.Value)
		if assign.Index != nil {
			syntax.Walk(assign.Index, r.visit)
		}
		if assign.Array != nil {
			syntax.Walk(assign.Array, r.visit)
		}
	}
	r.command(words, false)
}

func (r *reader) declared(assign *syntax.Assign) Word {
	switch {
	case assign.Name == nil:
		return r.word(assign.Value)
	case assign.Naked:
		return literal(assign.Name.Value)
	}
	name := assign.Name.Value + "="
	if assign.Value == nil || assign.Index != nil || assign.Append {
		return Word{Text: r.source(assign), prefix: name}
	}
	value := r.word(assign.Value)
	return Word{Text: name + value.Text, Literal: value.Literal, prefix: name + value.prefix}
}

func (r *reader) declare(name string, args []Word) {
	// export and readonly leave a variable's value alone unless they give one.
	keeps := name == "export" || name == "readonly"
	for _, arg := range args {
		isOption := arg.Literal && strings.IndexAny(arg.Text, "-+") == 0
		switch {
		case isOption && strings.Contains(arg.Text, "n") && !keeps:
			r.doubt("", "%q makes a reference, through which any variable may be set", name+" -n")
			return
		case isOption:
			keeps = keeps || strings.ContainsAny(arg.Text, "pfF")
		case keeps && arg.Literal && !strings.Contains(arg.Text, "="):
		default:
			r.variable(arg)
			if _, list, ok := strings.Cut(arg.prefix, "=("); ok {
				r.expanded(list) // A quoted list is expanded when it is given to an array.
			}
		}
	}
}

// store reads a builtin that sets the variables which some of its options,
// and perhaps its operands, name.
func (r *reader) store(name string, args []Word, g grammar, letters string, operandsToo bool) {
	options, operands, ok := r.options(name, args, g)
	if !ok {
		return
	}
	for _, option := range options {
		if strings.IndexByte(letters, option.letter) >= 0 {
			r.variable(option.value)
		} else if option.letter == 'C' {
			r.code(name, option.value, moreArguments)
		}
	}
	if operandsToo {
		for _, operand := range operands {
			r.variable(operand)
		}
	}
}
