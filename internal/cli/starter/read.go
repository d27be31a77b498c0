package starter

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/tailscale/hujson"

	"github.com/mitten/mitten/internal/yamlfile"
)

const (
	// Claude's file keeps its history beside its servers, so it outgrows a config.
	maxBytes = 16 << 20
	// The parsers recurse once for each bracket, and have no bound of their own.
	maxBrackets = 100_000
)

// object is a JSON object or a TOML table.
type object = map[string]any

// read returns a client's file as objects, lists, strings, numbers and booleans.
func read(path string) (any, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxBytes || bytes.Count(data, []byte("["))+bytes.Count(data, []byte("{")) > maxBrackets {
		return nil, errors.New("the file is too large (over 16MiB, or 100,000 brackets); copy its servers into a file of their own")
	}
	if data, err = yamlfile.Text(data); err != nil {
		return nil, err
	}
	// The last newline ends a comment on the last line.
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data)) + "\n"
	if strings.TrimSpace(text) == "" {
		return nil, errors.New("the file is empty; name the one that holds the client's servers")
	}
	// The content decides, since a pipe has no extension. In TOML, a [ opens a table's name.
	if regexp.MustCompile(`^\s*(\{|/[/*]|\[\s*[{\]/])`).MatchString(text) {
		return parseJSON(text)
	}
	return parseTOML(text)
}

// syntaxError leaves out the parser's own words, which may quote a token.
func syntaxError(format, text string, line, column int) error {
	fix := "check the quotes, commas and brackets"
	lines := strings.Split(text, "\n")
	switch at := lines[min(max(line, 1), len(lines))-1]; {
	case strings.ContainsAny(at, "“”‘’„"):
		fix = `it has typographic quotes; use straight ones (")`
	case strings.Contains(at, "\u00a0"):
		fix = "it has a no-break space; use a plain one"
	case strings.HasPrefix(at, "```"):
		fix = "it is a Markdown code fence; remove it"
	case format != "JSON":
		fix = "check the quotes and brackets, and that no key is given twice"
	}
	return fmt.Errorf("line %d, column %d: not valid %s: %s", line, column, format, fix)
}

func parseTOML(text string) (any, error) {
	var document object
	err := toml.Unmarshal([]byte(text), &document)
	if bad, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, column := bad.Position()
		return nil, syntaxError("TOML or JSON", text, line, column)
	}
	return document, err
}

func parseJSON(text string) (any, error) {
	root, err := hujson.Parse([]byte(text))
	if err != nil {
		line, column := 1, 1
		_, _ = fmt.Sscanf(err.Error(), "hujson: line %d, column %d", &line, &column)
		return nil, syntaxError("JSON", text, line, column)
	}
	return jsonValue(root, text)
}

// jsonValue refuses a key given twice, of which encoding/json would drop one.
func jsonValue(value hujson.Value, text string) (_ any, err error) {
	switch v := value.Value.(type) {
	case *hujson.Object:
		members := object{}
		for _, member := range v.Members {
			key := member.Name.Value.(hujson.Literal).String()
			if _, twice := members[key]; twice {
				line := 1 + strings.Count(text[:member.Name.StartOffset], "\n")
				return nil, fmt.Errorf("line %d: the key %s is given twice; remove or rename one", line, label(key))
			}
			if members[key], err = jsonValue(member.Value, text); err != nil {
				return nil, err
			}
		}
		return members, nil
	case *hujson.Array:
		items := make([]any, len(v.Elements))
		for i, element := range v.Elements {
			if items[i], err = jsonValue(element, text); err != nil {
				return nil, err
			}
		}
		return items, nil
	}
	switch literal := value.Value.(hujson.Literal); literal.Kind() {
	case 'n':
		return nil, nil
	case 't', 'f':
		return literal.Bool(), nil
	case '0':
		return json.Number(literal), nil
	default:
		return literal.String(), nil
	}
}
