// Package yamlfile reads the YAML and JSON files that people write by hand.
//
// [Read] or [Parse] turns a file into a tree, whichever editor saved it.
// [Expand] fills in ~ and ${VAR}, and [Decode] fills a struct from the tree,
// refusing keys that it does not know. Errors carry the line at fault.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Bounds on one file. Nodes are counted with every alias written out.
const (
	maxBytes = 1 << 20
	maxNodes = 200_000
	maxDepth = 100
)

// lineError is a fault at a place in a file.
type lineError struct {
	line int
	keys []string
	err  error
}

func (e *lineError) Error() string {
	if len(e.keys) == 0 {
		return fmt.Sprintf("line %d: %v", e.line, e.err)
	}
	return fmt.Sprintf("line %d: %s: %v", e.line, strings.Join(e.keys, "."), e.err)
}

func (e *lineError) Unwrap() error { return e.err }

// At places err on node's line, unless it already has one. It keeps nil as nil.
func At(node *yaml.Node, err error) error {
	if _, placed := errors.AsType[*lineError](err); placed || err == nil {
		return err
	}
	return &lineError{line: node.Line, err: err}
}

func errorf(line int, format string, args ...any) error {
	return &lineError{line: line, err: fmt.Errorf(format, args...)}
}

// Read parses the file at path, which may be a pipe.
func Read(path string) (*yaml.Node, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxBytes+1))
	if err != nil {
		return nil, err
	}
	return Parse(data)
}

// Text returns data as UTF-8 with no byte-order mark. It reads UTF-8, and UTF-16
// that has such a mark, and refuses to guess at any other encoding.
func Text(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	line := 0
	for content := range bytes.Lines(text) {
		line++
		if !utf8.Valid(content) || bytes.IndexByte(content, 0) >= 0 {
			return nil, errorf(line, "the text is neither UTF-8 nor UTF-16 with a byte-order mark; save it as UTF-8")
		}
	}
	if damage := []byte("\ufffd"); bytes.Contains(text, damage) && !bytes.Contains(data, damage) {
		return nil, errors.New("the text is damaged UTF-16, or not text at all; save it as UTF-8")
	}
	return bytes.TrimLeft(text, "\ufeff"), nil
}

// Parse returns the one document in data, with aliases and merge keys written
// out. A file that holds no value gives a null node.
func Parse(data []byte) (*yaml.Node, error) {
	if len(data) > maxBytes {
		return nil, errors.New("the file is larger than 1MiB; check that it is the right one")
	}
	data, err := Text(data)
	if err != nil {
		return nil, err
	}
	root, err := parse(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data)))
	if err != nil {
		return nil, err
	}
	if err := checkPlain(root); err != nil {
		return nil, err
	}
	return flatten(root)
}
