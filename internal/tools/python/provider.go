// Package python makes tools of existing Python functions and LangChain tools.
//
// Importing a module runs it, so each tool is imported in a sandbox of its own,
// by the scripts in the host folder. Its interpreter stays for the session.
package python

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/session/grant"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

// keptWarm is how many tools keep the interpreter that described them. Others
// start one at their first call, so a long list costs no memory until it is used.
const keptWarm = 8

type provider struct {
	sources []source
	// importing holds a slot for each import that loads a tool, in any session.
	importing chan struct{}
}

// New returns the provider of a config's tools. Relative paths start at configFile.
func New(host *hostfs.Reader, c config.PythonTools, configFile string) scope.Provider {
	p := &provider{importing: make(chan struct{}, min(max(runtime.GOMAXPROCS(0), 4), 8))}
	for _, e := range c {
		p.sources = append(p.sources, locate(host, e, configFile))
	}
	return p
}

func (p *provider) Code() []string {
	var files []string
	for _, s := range p.sources {
		files = slices.Concat(files, s.files, grant.ImageFiles(s.Image))
	}
	slices.Sort(files)
	return slices.Compact(files)
}

func (p *provider) SecretNames() (names []string) {
	for _, s := range p.sources {
		names = append(names, s.Secrets...)
	}
	return names
}

func (p *provider) Families() []string { return nil }

func (p *provider) Provide(ctx context.Context, s *scope.Scope, tools *tool.Registry) func() {
	if len(p.sources) == 0 {
		return nil
	}
	for _, src := range p.sources {
		if src.Path != "" && hostfs.Real(src.Path) == hostfs.Real(s.Policy.Workspace) {
			s.Logger.Warn("the workspace is read-only, because it is the path of the tool "+src.Name, "hint", "move the tool's code to a folder of its own")
		}
	}
	return func() {
		var loading sync.WaitGroup
		for i, src := range p.sources {
			loading.Go(func() {
				w := &worker{source: src, life: ctx, scope: s, turn: make(chan struct{}, 1)}
				if err := p.register(w, tools, i < keptWarm); err != nil {
					s.Logger.Warn(fmt.Sprintf("tools: left out %s: %v", src.Name, err))
				}
			})
		}
		loading.Wait()
	}
}

// register fails only if the name is taken. Any other fault makes the tool unavailable.
func (p *provider) register(w *worker, tools *tool.Registry, keep bool) error {
	stub := tool.Tool{Name: w.Name, Description: w.Description, Unavailable: "it is not in enabled_tools"}
	// A trial tells whether the tool is wanted, before any of its code runs.
	trial := tools.Overlay()
	if err := trial.Register(stub); err != nil {
		return err
	}
	if !slices.ContainsFunc(trial.List(), func(e tool.Entry) bool { return e.Name == w.Name }) {
		return tools.Register(stub)
	}

	select {
	case p.importing <- struct{}{}:
	case <-w.life.Done():
		return nil // the session's end does not wait for the imports of others
	}
	t, err := w.describe()
	<-p.importing
	if err != nil || !keep {
		w.release()
	}
	if err == nil {
		if err = tools.Register(t); err == nil {
			return nil
		}
		w.release()
	}
	stub.Unavailable = hint.Text(err)
	if failure, ok := errors.AsType[*tool.Error](err); ok && failure.Hint != "" {
		stub.Unavailable += "\n  hint: " + failure.Hint
	}
	return tools.Register(stub)
}

// describe imports the tool.
func (w *worker) describe() (tool.Tool, error) {
	var p policy.Policy
	var code []byte
	err := hostfs.Search(func(host *hostfs.Reader) (err error) {
		p, code, err = w.confine(host, w.scope.Policy)
		return err
	})
	if err != nil {
		return tool.Tool{}, err
	}
	w.confinement = scope.Confinement{
		Name: "python:" + w.Name, Program: w.Use + " " + w.Path, Policy: p, Secrets: w.Secrets, Isolation: string(w.Isolation),
		Image: w.Image, Unaware: w.Workspace != "read" && w.Workspace != "write",
	}
	t := tool.Tool{Name: w.Name, OwnTimeout: true, Run: scope.Handler(w.run)}
	w.scope.Confine(w.Name, w.confinement)
	if err := w.start(w.life); err != nil {
		return t, err
	}
	var d struct {
		Description string          `json:"description"`
		Parameters  json.RawMessage `json:"parameters"`
	}
	if len(w.definition) > maxDefinition || json.Unmarshal(w.definition, &d) != nil {
		return t, fmt.Errorf("its description and schema are malformed, or over %d KiB; shorten them", maxDefinition>>10)
	}
	t.Description, t.Parameters = cmp.Or(w.Description, d.Description, "Calls "+w.Use+"."), d.Parameters
	all, err := json.Marshal([]any{w.Use, w.Image + w.program, w.Secrets, p, code, w.definition})
	t.Version = fmt.Sprintf("%x", sha256.Sum256(all))
	return t, err
}
