package custom

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"

	"github.com/mitten/mitten/internal/yamlfile"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

// A person must be able to read all that they approve.
const (
	maxName        = 64
	maxDescription = 4 * policy.KiB
	maxSchema      = 16 * policy.KiB
	maxNetwork     = 4 * policy.KiB
	maxSource      = 64 * policy.KiB
)

// draft is the arguments of tools:create.
type draft struct {
	Name, Description, Language, Source, Workspace string
	Parameters, Network                            json.RawMessage

	// manifest is what the saved tool.yaml will be read as.
	manifest manifest
}

var nameBreaks = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[^a-z0-9_]+`) })

// normalName turns "Word Count" and ":word-count" into word_count.
func normalName(name string) string {
	return strings.Trim(nameBreaks().ReplaceAllString(strings.ToLower(name), "_"), "_")
}

func invalid(format string, args ...any) *tool.Error {
	return tool.Errorf(tool.InvalidArguments, format, args...)
}

// readDraft checks all that needs neither a sandbox nor the other tools.
func readDraft(args json.RawMessage) (*draft, error) {
	d := &draft{}
	if err := json.Unmarshal(args, d); err != nil {
		return nil, invalid("%v", err)
	}
	given := d.Name
	if d.Name = normalName(given); d.Name == "" || len(d.Name) > maxName || d.Name[0] <= '9' {
		return nil, invalid("%.80q does not make a tool's name", given).WithHint("use up to %d letters, digits and _, starting with a letter", maxName)
	}
	for _, part := range []struct {
		key   string
		size  int
		limit policy.Size
	}{
		{"description", len(d.Description), maxDescription}, {"source", len(d.Source), maxSource},
		{"parameters", len(d.Parameters), maxSchema}, {"network", len(d.Network), maxNetwork},
	} {
		if part.size > int(part.limit) {
			return nil, invalid("%s has %d bytes, and the limit is %v", part.key, part.size, part.limit).WithHint("shorten it: a person must read it")
		}
	}
	if _, known := languages[d.Language]; !known {
		return nil, invalid("language is %.40q", d.Language).WithHint("write python, javascript, ruby or shell")
	}
	if strings.TrimSpace(d.Source) == "" || strings.Contains(d.Source, "\x00") {
		return nil, invalid("source is empty, or holds a NUL character").WithHint("give a program that reads JSON on stdin and writes JSON on stdout")
	}
	text, err := d.render(languages[d.Language].dialects[0])
	if err == nil {
		err = d.manifest.decode(text, false)
	}
	if err != nil {
		// The line is one of a file that the caller has not seen.
		return nil, invalid("%s", linePrefix().ReplaceAllString(err.Error(), ""))
	}
	return d, nil
}

var linePrefix = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^line \d+: `) })

// render writes the draft's tool.yaml.
func (d *draft) render(in dialect) ([]byte, error) {
	type own struct {
		Network json.RawMessage `json:"network,omitempty"`
	}
	text, err := json.Marshal(struct {
		Version     int             `json:"version"`
		Name        string          `json:"name"`
		Description string          `json:"description"`
		Parameters  json.RawMessage `json:"parameters"`
		Run         []string        `json:"run"`
		Workspace   string          `json:"workspace"`
		Policy      own             `json:"policy"`
	}{formatVersion, d.Name, d.Description, d.Parameters, []string{in.program, in.file}, cmp.Or(d.Workspace, "none"), own{d.Network}})
	if err != nil {
		return nil, err
	}
	root, err := yamlfile.Parse(text)
	if err != nil {
		return nil, err
	}
	restyle(root)
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := encoder.Encode(root); err != nil {
		return nil, fmt.Errorf("cannot write %s: %w", manifestFile, err)
	}
	err = encoder.Close()
	return out.Bytes(), err
}

var plainText = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_. ]*$`) })

// restyle turns JSON's layout into one that suits a diff. Double quotes are the one style that carries any text.
func restyle(node *yaml.Node) {
	if node.Tag, node.Style = node.ShortTag(), 0; node.Tag == "!!str" && !plainText().MatchString(node.Value) {
		node.Style = yaml.DoubleQuotedStyle
	}
	for _, child := range node.Content {
		restyle(child)
	}
}
