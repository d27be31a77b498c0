package gateway

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/mitten/mitten/policy"
)

// Opened holds the names that a person has allowed beside the policy. Running gateways
// share it. It never holds an address, so it cannot make a private one reachable.
// A nil Opened holds nothing, for ever.
type Opened struct {
	// Offers says whether a refusal should tell of network:request. Set it before first use.
	Offers func(policy.Destination) bool

	rules atomic.Pointer[rules]
}

// CheckOpenable says why d can be allowed only by a policy, if that is so.
func CheckOpenable(d policy.Destination) error {
	switch {
	case d.UDP:
		return errors.New("sandboxes carry only TCP")
	case strings.HasPrefix(d.Host, "*") || d.Port == policy.AnyPort:
		return errors.New("it has a wildcard")
	case d.Host == localhost || strings.HasSuffix(d.Host, "."+localhost):
		return errors.New("it is the host's loopback")
	case strings.Contains(d.Host, "/") || !isName(d.Host):
		return errors.New("it is an address, not a name")
	}
	return nil
}

// Set replaces the names, and reports whether they differ. Connections that are open stay so.
func (o *Opened) Set(list []policy.Destination) (changed bool) {
	var now rules
	for _, d := range list {
		if CheckOpenable(d) == nil {
			now = append(now, rule{Destination: d})
		}
	}
	changed = !slices.Equal(now, o.current())
	o.rules.Store(&now)
	return changed
}

// List returns the names.
func (o *Opened) List() (list []policy.Destination) {
	for _, r := range o.current() {
		list = append(list, r.Destination)
	}
	return list
}

func (o *Opened) current() rules {
	if o == nil || o.rules.Load() == nil {
		return nil
	}
	return *o.rules.Load()
}

func (o *Opened) offers(d policy.Destination) bool {
	return o != nil && o.Offers != nil && CheckOpenable(d) == nil && o.Offers(d)
}

// OpenedPorts lists the ports, other than the web's, on which a name has been opened.
func (g *Gateway) OpenedPorts(name string) (ports []uint16) {
	for _, r := range g.opened.current() {
		if r.Host == name && r.Port > 0 {
			ports = append(ports, uint16(r.Port))
		}
	}
	return ports
}
