//go:build amd64 || arm64

package box

import (
	"context"
	"maps"
	"net"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/box/backend"
	"github.com/mitten/mitten/internal/box/plan"
	"github.com/mitten/mitten/internal/box/trace"
	"github.com/mitten/mitten/internal/gateway"
	"github.com/mitten/mitten/policy"
)

const maxReached = 100

// openGateway adds the way out to a spec, with what the plan must know of it.
func (b *Box) openGateway(spec *backend.Spec, o Options) (err error) {
	n, secrets := &spec.Plan.Network, slices.Clone(o.Secrets)
	if o.Name != "" {
		o.Opened = nil
	}
	n.MayOpen = o.Opened != nil
	if b.kind.Mounts { // without which git's config cannot be covered
		if n.Lent, err = plan.GitSecrets(spec.Policy, spec.Plan); err != nil {
			return err
		}
	}
	n.Layers = b.kind.Layers
	if n.Mirrors, err = plan.Mirrors(spec.Policy, spec.Plan); err != nil {
		return err
	}
	inPath := map[string]string{}
	for _, t := range n.Mirrors.Tokens {
		inPath[t.Placeholder] = t.After
		secrets = append(secrets, gateway.Secret{Name: "of a mirror", Value: t.Value, Placeholder: t.Placeholder, Hosts: []policy.Destination{t.Host}, ReadOnly: true})
	}
	for _, s := range n.Lent {
		secrets = append(secrets, gateway.Secret(s))
	}
	for _, s := range o.Secrets {
		n.Secrets = append(n.Secrets, plan.Secret(s))
	}
	for _, s := range o.Withheld {
		n.Withheld = append(n.Withheld, plan.Secret(s))
	}
	if b.gateway, err = gateway.New(gateway.Options{
		Network: spec.Policy.Network, Hosts: spec.Policy.Hosts, Secrets: secrets, InPath: inPath, Opened: o.Opened, Owner: o.Owner,
		Mirrors: slices.Concat(slices.Collect(maps.Values(n.Mirrors.Servers))...),
	}); err != nil {
		return err
	}
	if n.Trust, err = b.gateway.TrustBundle(); err != nil {
		b.gateway.Close()
	} else if n.Trust != "" && len(secrets) > 0 { // Java remarks on the setting at each start, so it gets it only then
		n.JavaTrust = gateway.JavaKeyStore(n.Trust)
	}
	spec.Gateway = b.gateway
	return err
}

// ownCaches returns the variables that follow from the hosts that are open by now.
func (b *Box) ownCaches() []string {
	return b.plan.OwnCaches(func(d policy.Destination) bool { return b.gateway.Allows(gateway.Target{Host: d.Host, Port: d.Port}) })
}

// observer gives each event of the network to the command that caused it.
type observer struct{ *Box }

// suspects returns the commands that an event may belong to. shared says that this is a guess.
func (o observer) suspects(mark uint64) (list []*Process, shared bool) {
	if p := o.running[mark]; p != nil {
		return []*Process{p}, false
	}
	return slices.Collect(maps.Values(o.running)), mark != 0 || len(o.running) != 1 || o.strays
}

func (o observer) Refused(mark uint64, r *gateway.Refusal) {
	o.mu.Lock()
	suspects, shared := o.suspects(mark)
	denial := Denial{Kind: "network", Target: r.Target, Hint: r.Reason + "; " + r.Hint, Shared: shared}
	if len(suspects) == 0 {
		o.unreported, _ = addDenial(o.unreported, denial)
	}
	var tell []func(Denial)
	for _, p := range suspects {
		var added bool
		if p.denials, added = addDenial(p.denials, denial); added && p.denied != nil && !strings.HasPrefix(r.Target, "localhost:") {
			tell = append(tell, p.denied)
		}
	}
	o.mu.Unlock()
	for _, denied := range tell {
		denied(denial)
	}
}

func (o observer) Reached(mark uint64, target string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	suspects, _ := o.suspects(mark)
	for _, p := range suspects {
		if len(p.reached) < maxReached && !slices.Contains(p.reached, target) {
			p.reached = append(p.reached, target)
		}
	}
}

// Answered takes back the refusals of a client that was only waiting for its server to start.
func (o observer) Answered(target string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	early := func(d Denial) bool { return d.Kind == "network" && d.Target == target }
	o.unreported = slices.DeleteFunc(o.unreported, early)
	for _, p := range o.running {
		p.denials = slices.DeleteFunc(p.denials, early)
	}
}

func noteConnections(t *trace.Call, reached []string, denials []Denial) {
	for _, target := range reached {
		t.Connection(target, true)
	}
	for _, denial := range denials {
		if denial.Kind == "network" {
			t.Connection(denial.Target, false)
		}
	}
}

// DialInside connects to a port on the sandbox's own loopback.
func (b *Box) DialInside(ctx context.Context, port int) (net.Conn, error) {
	if err := b.CheckPorts(); err != nil {
		return nil, err
	}
	return b.instance.Dial(ctx, port)
}
