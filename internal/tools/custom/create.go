package custom

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

const (
	createName = "tools:create"
	// maxCreated bounds one user's tools: each is shown to a model on every turn.
	maxCreated = 256
)

const createDescription = "Save a program as a new tool, which can be called at once and in later sessions. " +
	"It reads its arguments as one JSON object on stdin and writes one JSON value on stdout. " +
	"It runs in a sandbox of its own, in a read-only folder; the workspace's path is in $MITTEN_WORKSPACE. " +
	"A person approves each version. Using the name of a tool that you created replaces it."

const createParameters = `{"type": "object", "properties": {
"name": {"type": "string", "description": "letters, digits and _"},
"description": {"type": "string", "description": "what the tool does, for the model that will call it"},
"language": {"type": "string", "enum": ["python", "javascript", "ruby", "shell"]},
"source": {"type": "string", "description": "the whole program, up to 64KiB"},
"parameters": {"type": "object", "description": "the JSON Schema of its arguments"},
"workspace": {"type": "string", "enum": ["none", "read", "write"], "description": "its access to the workspace; the default is none"},
"network": {"anyOf": [{"type": "array", "items": {"type": "string"}}, {"type": "string", "enum": ["none", "localhost", "full"]}],
 "description": "the hosts that it may reach, as HOST or HOST:PORT, if the calling session may too; the default is none"}
}, "required": ["name", "description", "language", "source", "parameters"], "additionalProperties": false}`

func (w *toolLoader) createTool() tool.Tool {
	t := tool.Tool{
		Name: createName, Description: createDescription, Parameters: json.RawMessage(createParameters),
		Inspect: w.inspect, Preview: w.preview, Run: w.create,
	}
	if !w.provider.RuntimeTools {
		t.Unavailable = switchedOff
	} else if w.provider.problem != nil {
		t.Unavailable = fmt.Sprintf("cannot use tools_dir: %v: point it at a folder that this user can write", w.provider.problem)
	}
	return t
}

// validate runs before a person is asked, and again before anything is saved.
func (w *toolLoader) validate(ctx context.Context, args json.RawMessage) (*draft, dialect, error) {
	d, err := readDraft(args)
	if err == nil {
		err = w.checkName(ctx, d.Name)
	}
	if err != nil {
		return nil, dialect{}, err
	}
	in, err := languages[d.Language].parse(ctx, w.scope, d.Source)
	return d, in, err
}

func (w *toolLoader) checkName(ctx context.Context, name string) error {
	if err := w.sync(ctx); err != nil {
		return err
	}
	if w.owns(name) {
		return nil
	}
	owner := w.provider.owner(name)
	trial := w.tools.Overlay()
	if _, err := w.tools.Lookup(name); err == nil || trial.Register(tool.Tool{Name: name, Unavailable: "a trial"}) != nil {
		owner = cmp.Or(owner, "another tool")
	}
	if owner != "" {
		return invalid("the name %s belongs to %s", name, owner).WithHint("choose another")
	}
	if _, err := trial.Lookup(name); err != nil {
		return tool.Errorf(tool.Denied, "%s could not be called, because enabled_tools leaves it out", name).
			WithHint("choose a name that enabled_tools matches, or add this one to it")
	}
	if len(w.store.stamps()) >= maxCreated {
		return tool.Errorf(tool.LimitExceeded, "you have created %d tools, which is the limit", maxCreated).
			WithHint("replace one, or have a person run mitten tools remove NAME")
	}
	return nil
}

func (w *toolLoader) inspect(ctx context.Context, args json.RawMessage) (tool.Intent, error) {
	d, _, err := w.validate(ctx, args)
	if err != nil {
		return tool.Intent{}, err
	}
	return tool.Intent{Asks: []tool.Ask{{Reason: "it saves new code as the tool " + d.Name, Each: true, Required: true}}}, nil
}

func (w *toolLoader) preview(ctx context.Context, args json.RawMessage) (tool.Preview, error) {
	d, err := readDraft(args)
	if err != nil {
		return tool.Preview{}, err
	}
	if err := w.sync(ctx); err != nil {
		return tool.Preview{}, err
	}
	var old *folder
	err = w.store.locked(ctx, func() error {
		_, err := os.Lstat(w.store.path(d.Name))
		if err == nil {
			old = w.read(d.Name)
		}
		return err
	})
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return tool.Preview{}, w.unsaved(err)
	}

	var text strings.Builder
	basis := string(w.store)
	if w.provider.Shared != nil {
		basis = "the cluster" // an approval holds on any replica
	}
	if old == nil {
		fmt.Fprintf(&text, "Creates the tool %s, in %s.\n", d.Name, d.Language)
	} else {
		basis += " " + old.hash
		fmt.Fprintf(&text, "Replaces the tool %s with a new version, in %s.\nPermissions before: %s\n", d.Name, d.Language, old.permissions())
	}
	fmt.Fprintf(&text, "Permissions: %s\nIt gets no secrets, and never more than the session that calls it has.\n", d.manifest.permissions())
	if advice := languages[d.Language].advice(d.Source); len(advice) > 0 {
		fmt.Fprintf(&text, "Worth a look (advice only, and not complete):\n  %s\n", strings.Join(advice, "\n  "))
	}
	// Last, so that nothing in it can pass for one of the lines above.
	fmt.Fprintf(&text, "Source, from here to the end:\n%s", d.Source)
	return tool.Preview{Text: text.String(), Basis: basis}, nil
}

func (m *manifest) permissions() string {
	network, _ := m.approvedNetwork() // decoding has checked it
	return fmt.Sprintf("workspace: %s; network: %s", cmp.Or(m.Workspace, "none"), describeNetwork(network))
}

func describeNetwork(n policy.Network) string {
	var parts []string
	if n.Full {
		parts = append(parts, "full")
	}
	for _, d := range n.Allow {
		parts = append(parts, d.String())
	}
	return cmp.Or(strings.Join(parts, ", "), "none")
}

func (w *toolLoader) create(ctx context.Context, args json.RawMessage) (any, error) {
	d, in, err := w.validate(ctx, args)
	if err != nil {
		return nil, err
	}
	text, err := d.render(in)
	if err == nil && len(text) > maxSmall {
		err = invalid("parameters is nested too deeply to be saved").WithHint("flatten the schema")
	}
	if err == nil {
		files := map[string][]byte{manifestFile: text, in.file: []byte(d.Source)}
		err = w.provider.saved().SaveTool(ctx, w.scope.User, store.Tool{Name: d.Name, Files: files})
	}
	if err != nil {
		return nil, w.unsaved(err)
	}
	_ = w.sync(ctx) // it is saved, and its first call tries again
	w.announce(ctx)
	return map[string]string{"tool_name": d.Name, "path": w.store.path(d.Name)}, nil
}

func (w *toolLoader) unsaved(err error) error {
	if _, coded := errors.AsType[*tool.Error](err); coded {
		return err
	} else if w.provider.Shared != nil {
		return tool.Errorf(tool.Unavailable, "cannot save the tool: %v", err).WithHint("list the tools to see which version holds, then try again")
	}
	return tool.Errorf(tool.Failed, "cannot save the tool: %v", err).WithHint("%s must be writable and have room; any earlier version is kept", w.store)
}
