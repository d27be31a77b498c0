// Package network provides network:request, and keeps the hosts that it has opened for a session.
package network

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/mitten/mitten/internal/gateway"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

// Name is the tool's.
const Name = "network:request"

const (
	description = "Ask a person to let this session's sandbox reach hosts that it blocked. After a yes, run the command again."
	parameters  = `{"type":"object","properties":{` +
		`"hosts":{"type":"array","items":{"type":"string","maxLength":260},"minItems":1,"maxItems":16,"description":"Names, as example.com or example.com:8443."},` +
		`"reason":{"type":"string","minLength":1,"maxLength":1000,"description":"What they are needed for."}},` +
		`"required":["hosts","reason"],"additionalProperties":false}`
	// maxOpened bounds the hosts that one session opens.
	maxOpened = 256
)

// Access is what one session may reach beyond its policy. It is safe for concurrent use.
type Access struct {
	// Opened is what the session's gateways read.
	Opened gateway.Opened
	// Veto returns the error for a host that no yes can open. Set it before first use.
	Veto func(policy.Destination) error

	mu                    sync.Mutex
	requested, remembered []policy.Destination
	watchers              sync.Map
}

type accessKey struct{}

// Attach gives a to the tool's calls in a session.
func (a *Access) Attach(s *scope.Scope) { s.Values.Store(accessKey{}, a) }

// Recall replaces the hosts that are remembered for the workspace.
func (a *Access) Recall(list []policy.Destination) {
	a.update(func() {
		// From now on a revocation ends it, even in the session that asked.
		a.remembered, a.requested = list, slices.DeleteFunc(a.requested, func(d policy.Destination) bool { return slices.Contains(list, d) })
	})
}

// Remembered returns what was last recalled.
func (a *Access) Remembered() []policy.Destination {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.remembered
}

// Watch calls changed whenever the hosts have changed, until stop is called.
func (a *Access) Watch(changed func()) (stop func()) {
	a.watchers.Store(&changed, nil)
	return func() { a.watchers.Delete(&changed) }
}

func (a *Access) update(change func()) {
	a.mu.Lock()
	change()
	changed := a.Opened.Set(slices.Concat(a.requested, a.remembered))
	a.mu.Unlock()
	if changed {
		for watcher := range a.watchers.Range {
			(*watcher.(*func()))()
		}
	}
}

// Tool returns network:request.
func Tool() tool.Tool {
	return tool.Tool{
		Name: Name, Description: description, Parameters: json.RawMessage(parameters),
		Inspect: scope.Handler(inspect), Run: scope.Handler(run),
	}
}

// Hosts returns those of a call with valid arguments, each once and in its normal spelling.
func Hosts(args json.RawMessage) (hosts []policy.Destination, err error) {
	var in struct{ Hosts []string }
	if err := json.Unmarshal(args, &in); err != nil {
		return nil, tool.Errorf(tool.InvalidArguments, "%v", err)
	}
	for _, text := range in.Hosts {
		d, err := policy.ParseDestination(text)
		if err != nil {
			return nil, tool.Errorf(tool.InvalidArguments, "hosts: %v", err)
		}
		if err := gateway.CheckOpenable(d); err != nil {
			return nil, tool.Errorf(tool.Denied, "%v cannot be requested: %v", d, err).
				WithHint("name each host; only the operator can allow more, under policy.network")
		}
		if !slices.Contains(hosts, d) {
			hosts = append(hosts, d)
		}
	}
	return hosts, nil
}

func admit(call *scope.Call, args json.RawMessage) (*Access, []policy.Destination, error) {
	attached, _ := call.Values.Load(accessKey{})
	a, ok := attached.(*Access)
	if !ok {
		return nil, nil, tool.Errorf(tool.Unavailable, "this session's network cannot change")
	}
	hosts, err := Hosts(args)
	for i := 0; err == nil && i < len(hosts); i++ {
		err = a.Veto(hosts[i])
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if err == nil && len(a.requested)+len(hosts) > maxOpened {
		err = tool.Errorf(tool.LimitExceeded, "a session may open %d hosts", maxOpened).WithHint("list more under policy.network")
	}
	return a, hosts, err
}

func inspect(_ context.Context, call *scope.Call, args json.RawMessage) (tool.Intent, error) {
	_, hosts, err := admit(call, args)
	reason := fmt.Sprintf("a yes lets commands send anything they can read to %s, until the session ends", strings.Join(spell(hosts), ", "))
	return tool.Intent{Asks: []tool.Ask{{Reason: reason, Each: true, Required: true}}}, err
}

type output struct {
	Opened []string `json:"opened"`
}

func (o *output) Render() string { return "now open: " + strings.Join(o.Opened, ", ") }

func run(_ context.Context, call *scope.Call, args json.RawMessage) (any, error) {
	a, hosts, err := admit(call, args)
	if err != nil {
		return nil, err
	}
	a.update(func() {
		for _, d := range hosts {
			if !slices.Contains(a.requested, d) && !slices.Contains(a.remembered, d) {
				a.requested = append(a.requested, d)
			}
		}
	})
	return &output{spell(hosts)}, nil
}

func spell(hosts []policy.Destination) (texts []string) {
	for _, d := range hosts {
		texts = append(texts, d.String())
	}
	return texts
}
