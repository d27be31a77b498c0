package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/mitten/mitten/internal/session/grant"
	"github.com/mitten/mitten/internal/yamlfile"
)

// PythonTools is the tools key.
type PythonTools []PythonTool

// PythonTool is a Python function or a LangChain tool.
type PythonTool struct {
	Name        string          `yaml:"name"`
	Use         string          `yaml:"use"`
	Path        string          `yaml:"path"`
	Python      string          `yaml:"python"`
	Description string          `yaml:"description"`
	Workspace   grant.Workspace `yaml:"workspace"`
	Policy      grant.Own       `yaml:"policy"`
	Isolation   grant.Isolation `yaml:"isolation"`
	Image       string          `yaml:"image"`
	Secrets     []string        `yaml:"secrets"`
	// Group is DeerFlow's, and is ignored.
	Group yaml.Node `yaml:"group"`
}

// UnmarshalYAML checks all that can be known without running the tools.
func (c *PythonTools) UnmarshalYAML(node *yaml.Node) error {
	var entries []PythonTool
	if err := yamlfile.Decode(node, &entries); err != nil {
		return err
	}
	for i, e := range entries {
		key, err := e.check()
		if err == nil && slices.ContainsFunc(entries[:i], func(other PythonTool) bool { return other.Name == e.Name }) {
			key, err = "name", fmt.Errorf("two tools are named %s; rename one", e.Name)
		}
		if err != nil {
			return atKey(node.Content[i], key, err)
		}
	}
	*c = entries
	return nil
}

// check returns the key at fault with its error.
func (e PythonTool) check() (key string, err error) {
	const dotted = `[\pL_][\pL\pN_]*(\.[\pL_][\pL\pN_]*)*`
	matches := func(pattern, text string) bool { return regexp.MustCompile(pattern).MatchString(text) }
	switch module, _, _ := strings.Cut(e.Use, ":"); {
	case e.Name == "":
		return "name", errors.New("a tool needs a name, as in name: my_tool")
	case !matches(`^\w[\w.-]{0,63}$`, e.Name):
		return "name", fmt.Errorf("%.80q cannot name a tool; use up to 64 letters, digits, dots, _ and -", e.Name)
	case e.Use == "":
		return "use", fmt.Errorf(`%s needs its code, as in use: "mypackage.tools:my_tool"`, e.Name)
	case strings.Contains(module, "/"):
		return "use", fmt.Errorf(`use is %.80q, which names a file; put its folder under path, and write "module:function"`, e.Use)
	case !matches("^"+dotted+":"+dotted+"$", e.Use):
		return "use", fmt.Errorf(`use is %.80q; write "module:function", as in "mypackage.tools:my_tool"`, e.Use)
	}
	return "image", grant.CheckImage(e.Image)
}
