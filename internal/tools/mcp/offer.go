package mcp

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/tool"
)

// offer registers a running server's tools, and reports whether any waits to be accepted.
func (k *serverRunner) offer(l *link, seen map[string]definition, pins lock) (held bool) {
	tools, usable := map[string]tool.Tool{}, map[string]string{}
	for own, d := range seen {
		if !k.entry.offers(own) {
			continue
		}
		// What has not been accepted shows none of its text.
		t := tool.Tool{Name: toolName(k.name, own)}
		if pins.pins(own, d) {
			t = k.describe(t, own, d)
			usable[own] = t.Version
		} else {
			held, t.Unavailable = true, "the server added it after its tools were pinned"
			if _, known := pins.Pinned[own]; known {
				t.Unavailable = "its description or schema has changed since it was pinned"
			}
			t.Unavailable += "; see the difference with mitten review, then run mitten tools accept " + quote(k.name)
		}
		tools[t.Name] = t
	}
	if k.holding == nil {
		k.warnOfFilter(seen)
	}
	k.set(l, nil, usable)
	k.replace(tools)
	return held
}

func (k *serverRunner) describe(t tool.Tool, own string, d definition) tool.Tool {
	p, _ := json.Marshal(k.confinement.Policy)
	version := fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q %s %s", k.program.args, k.entry.URL+k.launch.image.ID, k.confinement.Secrets, own, d.text(), p)))
	t.Description, t.Version, t.OwnTimeout, t.OwnOutputLimit = d.Description, version, true, true
	t.Parameters, t.Accepts = schemas(d.Schema)
	t.Run = scope.Handler(func(ctx context.Context, call *scope.Call, args json.RawMessage) (any, error) {
		return k.call(ctx, call.Trace, own, version, args)
	})
	return t
}

func (k *serverRunner) warnOfFilter(seen map[string]definition) {
	names := slices.Sorted(maps.Keys(seen))
	for _, glob := range k.entry.Tools {
		if !slices.ContainsFunc(names, server{Tools: []string{glob}}.offers) {
			k.scope.Logger.Warn(fmt.Sprintf("%s: %q matches no tool", k.key("tools"), glob), "hint", "the server offers "+display.Line(strings.Join(names, ", "), 1000))
		}
	}
}

// fail lists the server as unavailable, and with it the tools that it is known
// to have, so that a call of one learns the reason.
func (k *serverRunner) fail(ctx context.Context, err error) {
	reason := k.scope.Redactor().String(hint.Text(err))
	k.mu.Lock()
	repeated := k.failure != nil
	k.mu.Unlock()
	if !repeated {
		k.scope.Logger.Warn("MCP server " + k.name + " is unavailable: " + reason)
	}
	tools := map[string]tool.Tool{Status(k.name): {Name: Status(k.name), Unavailable: reason}}
	pins, _ := k.pins().read(ctx)
	for own := range pins.Pinned {
		if name := toolName(k.name, own); k.entry.offers(own) {
			tools[name] = tool.Tool{Name: name, Unavailable: reason}
		}
	}
	k.set(nil, err, nil)
	k.replace(tools)
}

func quote(word string) string {
	if word == family(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

type stocked struct{ name, state string }

// replace makes the registry hold these tools. It leaves alone those that have not
// changed, since every change is announced to clients.
func (k *serverRunner) replace(tools map[string]tool.Tool) {
	holding := map[string]stocked{}
	for _, name := range slices.Sorted(maps.Keys(tools)) {
		t, old := tools[name], k.holding[name]
		now := stocked{old.name, t.Version + t.Unavailable}
		if now != old {
			now.name = k.put(t, old.name)
		}
		holding[name] = now
	}
	for name, old := range k.holding {
		if _, kept := holding[name]; !kept {
			k.registry.Remove(old.name)
		}
	}
	k.holding = holding
}

// put registers t, under the name that it had before if any, and returns its name.
func (k *serverRunner) put(t tool.Tool, had string) string {
	if err := new(tool.Registry).Register(t); err != nil {
		t = tool.Tool{Name: t.Name, Unavailable: "the server's schema for it cannot be used: " + display.Line(err.Error(), 500)}
	}
	if had != "" {
		t.Name = had
		k.scope.Confine(had, k.confinement)
		_ = k.registry.Replace(t) // it fails only if the program has since taken the name
		return had
	}
	// A tool that has the name keeps it.
	for range 3 {
		undo := k.scope.Confine(t.Name, k.confinement)
		if k.registry.RegisterLazily(t) == nil {
			return t.Name
		}
		undo()
		t.Name += suffix(t.Name)
	}
	return ""
}
