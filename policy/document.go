package policy

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/mitten/mitten/internal/yamlfile"
)

// document is a Policy as files spell it.
type document struct {
	Workspace      docText   `json:"workspace,omitempty" yaml:"workspace,omitempty"`
	ReadPaths      []docPath `json:"read_paths,omitempty" yaml:"read_paths,omitempty"`
	WritePaths     []docPath `json:"write_paths,omitempty" yaml:"write_paths,omitempty"`
	ExecPaths      []docPath `json:"exec_paths,omitempty" yaml:"exec_paths,omitempty"`
	HiddenPaths    []docPath `json:"hidden_paths,omitempty" yaml:"hidden_paths,omitempty"`
	Network        docNet    `json:"network" yaml:"network"`
	Hosts          docHosts  `json:"hosts,omitempty" yaml:"hosts,omitempty"`
	Timeout        docTime   `json:"timeout" yaml:"timeout"`
	MaxTimeout     docTime   `json:"max_timeout" yaml:"max_timeout"`
	Spawn          bool      `json:"allow_spawn" yaml:"allow_spawn"`
	EnvPassthrough []docEnv  `json:"env_passthrough,omitempty" yaml:"env_passthrough,omitempty"`
	Flags          docFlags  `json:"flags" yaml:"flags"`
	Limits         docLimits `json:"limits" yaml:"limits"`
}

// Zero flags and limits are written too: left out, they would take the
// default's value when the file is laid over the default policy.
type docFlags struct {
	AllowSystemRead bool `json:"allow_system_read" yaml:"allow_system_read"`
	AllowTmp        bool `json:"allow_tmp" yaml:"allow_tmp"`
	AllowHome       bool `json:"allow_home" yaml:"allow_home"`
	AllowDevices    bool `json:"allow_devices" yaml:"allow_devices"`
}

type docLimits struct {
	Memory    docSize `json:"memory" yaml:"memory"`
	Processes int     `json:"processes" yaml:"processes"`
	CPUs      float64 `json:"cpus" yaml:"cpus"`
	CPUTime   docTime `json:"cpu_time" yaml:"cpu_time"`
	OpenFiles int     `json:"open_files" yaml:"open_files"`
	FileSize  docSize `json:"file_size" yaml:"file_size"`
	Tmp       docSize `json:"tmp" yaml:"tmp"`
	Output    docSize `json:"output" yaml:"output"`
}

// MarshalJSON writes p in the spelling of the config's policy block.
func (p Policy) MarshalJSON() ([]byte, error) { return json.Marshal(p.document()) }

// MarshalYAML writes p in the spelling of the config's policy block.
func (p Policy) MarshalYAML() (any, error) { return p.document(), nil }

// UnmarshalJSON reads the config's spelling or wardstone's, by the rules of
// [Policy.UnmarshalYAML].
func (p *Policy) UnmarshalJSON(data []byte) error {
	node, err := yamlfile.Parse(data)
	if err != nil {
		return err
	}
	return p.UnmarshalYAML(node)
}

// UnmarshalYAML reads the config's spelling or wardstone's. A key that is left
// out keeps the value it has in p. An unknown key is an error that gives its
// line and the nearest known key. Neither ~ nor ${VAR} is expanded, and the
// result may still fail [Policy.Validate].
func (p *Policy) UnmarshalYAML(node *yaml.Node) error {
	d := p.document()
	if err := yamlfile.Decode(node, &d); err != nil {
		return err
	}
	*p = d.policy()
	return nil
}

func (p Policy) document() document {
	paths := func(list []Path) []docPath { return convert(list, func(p Path) docPath { return docPath(p) }) }
	l := p.Limits
	return document{
		Workspace:      docText(p.Workspace),
		ReadPaths:      paths(p.ReadPaths),
		WritePaths:     paths(p.WritePaths),
		ExecPaths:      paths(p.ExecPaths),
		HiddenPaths:    paths(p.HiddenPaths),
		Network:        docNet(p.Network),
		Hosts:          p.Hosts,
		Timeout:        docTime(p.Timeout),
		MaxTimeout:     docTime(p.MaxTimeout),
		Spawn:          p.Spawn,
		EnvPassthrough: convert(p.EnvPassthrough, func(name string) docEnv { return docEnv(name) }),
		Flags:          docFlags(p.Flags),
		Limits: docLimits{
			Memory: docSize(l.Memory), Processes: l.Processes, CPUs: l.CPUs, CPUTime: docTime(l.CPUTime),
			OpenFiles: l.OpenFiles, FileSize: docSize(l.FileSize), Tmp: docSize(l.Tmp), Output: docSize(l.Output),
		},
	}
}

func (d document) policy() Policy {
	paths := func(list []docPath) []Path { return convert(list, func(p docPath) Path { return Path(p) }) }
	l := d.Limits
	return Policy{
		Workspace:      string(d.Workspace),
		ReadPaths:      paths(d.ReadPaths),
		WritePaths:     paths(d.WritePaths),
		ExecPaths:      paths(d.ExecPaths),
		HiddenPaths:    paths(d.HiddenPaths),
		Network:        Network(d.Network),
		Hosts:          d.Hosts,
		Timeout:        time.Duration(d.Timeout),
		MaxTimeout:     time.Duration(d.MaxTimeout),
		Spawn:          d.Spawn,
		EnvPassthrough: convert(d.EnvPassthrough, func(name docEnv) string { return string(name) }),
		Flags:          Flags(d.Flags),
		Limits: Limits{
			Memory: Size(l.Memory), Processes: l.Processes, CPUs: l.CPUs, CPUTime: time.Duration(l.CPUTime),
			OpenFiles: l.OpenFiles, FileSize: Size(l.FileSize), Tmp: Size(l.Tmp), Output: Size(l.Output),
		},
	}
}

func convert[From, To any](list []From, f func(From) To) (out []To) {
	for _, item := range list {
		out = append(out, f(item))
	}
	return out
}

// docText is always quoted in YAML. Left to choose a style, the library writes
// some strings with tabs and newlines in a form that it cannot read back.
type docText string

func (t docText) MarshalYAML() (any, error) {
	return &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: string(t)}, nil
}

// docPath is a bare path, or a longPath where it has options.
type docPath Path

type longPath struct {
	Path      docText `json:"path" yaml:"path"`
	Recursive bool    `json:"recursive" yaml:"recursive"`
	At        docText `json:"at,omitempty" yaml:"at,omitempty"`
}

func (p docPath) spelling() any {
	if !p.NonRecursive && p.At == "" {
		return docText(p.Path)
	}
	return longPath{docText(p.Path), !p.NonRecursive, docText(p.At)}
}

func (p docPath) MarshalJSON() ([]byte, error) { return json.Marshal(p.spelling()) }
func (p docPath) MarshalYAML() (any, error)    { return p.spelling(), nil }

func (p *docPath) UnmarshalYAML(node *yaml.Node) error {
	long := longPath{Recursive: true}
	var into any = &long.Path
	if node.Kind == yaml.MappingNode {
		into = &long
	}
	if err := yamlfile.Decode(node, into); err != nil {
		return err
	}
	*p = docPath{Path: string(long.Path), NonRecursive: !long.Recursive, At: string(long.At)}
	return Path(*p).check()
}

type docEnv string

func (e *docEnv) UnmarshalText(text []byte) error {
	*e = docEnv(text)
	return checkEnvName(string(text))
}

type docSize Size

func (s docSize) MarshalText() ([]byte, error) { return []byte(Size(s).String()), nil }

func (s *docSize) UnmarshalText(text []byte) error {
	size, err := ParseSize(string(text))
	*s = docSize(size)
	return err
}

// docTime is "90s", or wardstone's null or {secs, nanos}.
type docTime time.Duration

func (t docTime) MarshalText() ([]byte, error) { return []byte(formatDuration(time.Duration(t))), nil }

func (t *docTime) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind == yaml.MappingNode {
		return t.readWardstone(node)
	}
	// A key left blank is an oversight, and must not lift the limit as null does.
	if yamlfile.IsNull(node) && node.Value != "" {
		*t = 0
		return nil
	}
	d, err := time.ParseDuration(strings.ReplaceAll(node.Value, " ", ""))
	if err != nil || d < 0 {
		return fmt.Errorf("%q is not a length of time; write a number and a unit, such as 30s, 5m or 1h30m, or 0 for no limit", node.Value)
	}
	*t = docTime(d)
	return nil
}

// formatDuration writes 30m where Duration.String writes 30m0s.
func formatDuration(d time.Duration) string {
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// docNet is one word, a list, or wardstone's {"Allowlist": […]}.
type docNet Network

func (n docNet) spelling() any {
	list := convert(n.Allow, Destination.String)
	switch {
	case n.Full && len(list) == 0:
		return "full"
	case n.Full:
		return append([]string{"full"}, list...)
	case len(list) == 0:
		return "none"
	}
	return list
}

func (n docNet) MarshalJSON() ([]byte, error) { return json.Marshal(n.spelling()) }
func (n docNet) MarshalYAML() (any, error)    { return n.spelling(), nil }

func (n *docNet) UnmarshalYAML(node *yaml.Node) error {
	*n = docNet{}
	switch word := strings.ToLower(node.Value); {
	case node.Kind == yaml.MappingNode:
		return n.readWardstone(node)
	case node.Kind == yaml.SequenceNode:
		for _, item := range node.Content {
			if err := n.add(item); err != nil {
				return yamlfile.At(item, err)
			}
		}
	case word == "none" || yamlfile.IsNull(node):
	case word == "full":
		n.Full = true
	case word == "localhost":
		n.Allow = []Destination{{Host: "localhost", Port: AnyPort}}
	default:
		return fmt.Errorf("%q is not none, localhost or full; hosts go in a list, as in [api.example.com]", node.Value)
	}
	return nil
}

func (n *docNet) add(item *yaml.Node) error {
	var text string
	if err := yamlfile.Decode(item, &text); err != nil {
		return err
	}
	if strings.EqualFold(text, "full") {
		n.Full = true
		return nil
	}
	d, err := ParseDestination(text)
	n.Allow = append(n.Allow, d)
	return err
}

type docHosts map[string]string

func (h *docHosts) UnmarshalYAML(node *yaml.Node) error {
	var pins map[string]string
	if err := yamlfile.Decode(node, &pins); err != nil {
		return err
	}
	*h = nil
	for key := range yamlfile.Pairs(node) {
		name := key.Value
		if normal, err := normalName(name); err == nil {
			name = normal
		}
		if err := checkPin(name, pins[key.Value]); err != nil {
			return yamlfile.At(key, err)
		}
		if _, twice := (*h)[name]; twice {
			return yamlfile.At(key, fmt.Errorf("%s is pinned twice; keep one", name))
		}
		if *h == nil {
			*h = docHosts{}
		}
		(*h)[name] = pins[key.Value]
	}
	return nil
}
