package yamlfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"
)

func parse(text string) (*yaml.Node, error) {
	// The YAML parser refuses some valid JSON, such as escaped surrogate pairs
	// and a tab before the first brace.
	if json.Valid([]byte(text)) {
		p := jsonParser{text: text, line: 1, tokens: json.NewDecoder(strings.NewReader(text))}
		p.tokens.UseNumber()
		return p.value()
	}
	// Blank lines may hold tabs, which the parser takes for indentation.
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		if strings.Trim(line, " \t") == "" && strings.Contains(line, "\t") {
			lines[i] = ""
		}
	}
	root := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null", Line: 1}
	documents := yaml.NewDecoder(strings.NewReader(strings.Join(lines, "\n")))
	for {
		var doc yaml.Node
		switch err := documents.Decode(&doc); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, explainSyntax(lines, err)
		case IsNull(doc.Content[0]):
		case !IsNull(root):
			return nil, errorf(doc.Line, "a second document starts here; remove the --- and join the two")
		default:
			root = doc.Content[0]
		}
	}
}

// explainSyntax adds the usual causes to the parser's message. The parser
// names the line where a block began or the one after the fault, so the search
// starts just above it.
func explainSyntax(lines []string, err error) error {
	message := strings.TrimPrefix(err.Error(), "yaml: ")
	from := 1
	if _, scanErr := fmt.Sscanf(message, "line %d:", &from); scanErr == nil {
		_, message, _ = strings.Cut(message, ": ")
	}
	for i := max(from-2, 0); i < len(lines); i++ {
		if cause := likelyCause(lines[i], message); cause != "" {
			return errorf(i+1, "%s", cause)
		}
	}
	// The parser takes a comment at the top for the start of a long value.
	if first := slices.IndexFunc(lines, func(line string) bool { return strings.TrimSpace(line) != "" }); first >= 0 && startsComment(lines[first]) {
		return errorf(first+1, commentAdvice)
	}
	return errorf(from, "not valid YAML or JSON, here or just below: %s; check the indentation, quotes and brackets", message)
}

const commentAdvice = "a comment starts with #, not // or /*"

var trailingComment = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[",\[\]{}]\s+/[/*]`) })

func startsComment(text string) bool {
	text = strings.TrimSpace(text)
	return strings.HasPrefix(text, "//") || strings.HasPrefix(text, "/*")
}

func likelyCause(line, message string) string {
	code, _, _ := strings.Cut(line, "#")
	if indent := code[:len(code)-len(strings.TrimLeft(code, " \t"))]; strings.Contains(indent, "\t") &&
		(strings.Contains(message, "tab") || strings.Contains(message, "cannot start any token")) {
		return "YAML does not allow a tab in indentation; use spaces"
	}
	switch text := strings.TrimSpace(code); {
	case startsComment(text) || trailingComment().MatchString(text):
		return commentAdvice
	case strings.HasPrefix(text, "```"):
		return "this is a Markdown code fence; remove it"
	case strings.Contains(code, "\u00a0"):
		return "the line holds a no-break space, as text copied from a web page may; use a plain one"
	}
	for _, word := range strings.FieldsFunc(code, func(r rune) bool { return strings.ContainsRune(" [,", r) }) {
		switch {
		case word[0] == '"' || word[0] == '\'':
		case strings.HasPrefix(word, "*.") || word == "*" || word == "*]":
			return `a value that starts with * needs quotes, as in "*.example.com"`
		case strings.Contains(word, "${") && strings.Contains(message, "expected ','"):
			return `inside brackets, a value with a variable needs quotes, as in ["${HOME}/data"]`
		}
	}
	return ""
}

// checkPlain refuses the quotes that word processors put in, and the comments
// that people add to JSON. YAML takes both for part of a value, so a policy
// would hide a path that does not exist.
func checkPlain(node *yaml.Node) error {
	// A comment runs on into the next value, after a space. //src:all is a value.
	if node.Style == 0 && startsComment(node.Value) && strings.ContainsAny(node.Value, " \n") {
		return errorf(node.Line, "%s; if this is a value, put it in quotes", commentAdvice)
	}
	if node.Style == 0 && strings.IndexAny(node.Value, "“”‘’„") == 0 {
		return errorf(node.Line, `%.60s has typographic quotes; use straight ones (")`, node.Value)
	}
	for _, child := range node.Content {
		if err := checkPlain(child); err != nil {
			return err
		}
	}
	return nil
}

// jsonParser builds the tree of a text that is known to be valid JSON.
type jsonParser struct {
	text   string
	tokens *json.Decoder
	offset int64
	line   int
}

func (p *jsonParser) value() (*yaml.Node, error) {
	token, err := p.tokens.Token()
	if err != nil {
		return nil, err
	}
	end := p.tokens.InputOffset()
	p.line += strings.Count(p.text[p.offset:end], "\n")
	p.offset = end
	node := &yaml.Node{Kind: yaml.ScalarNode, Line: p.line}
	switch token := token.(type) {
	case nil:
		node.Tag, node.Value = "!!null", "null"
	case bool, json.Number:
		node.Value = fmt.Sprint(token)
	case string:
		node.Tag, node.Value, node.Style = "!!str", token, yaml.DoubleQuotedStyle
	case json.Delim:
		node.Kind = yaml.SequenceNode
		if token == '{' {
			node.Kind = yaml.MappingNode
		}
		for p.tokens.More() {
			child, err := p.value()
			if err != nil {
				return nil, err
			}
			node.Content = append(node.Content, child)
		}
		_, err = p.tokens.Token()
	}
	return node, err
}
