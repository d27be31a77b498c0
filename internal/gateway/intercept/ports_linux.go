package intercept

import (
	"context"
	"errors"
	"net/netip"
	"slices"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/gateway"
)

// PortProxy joins the gateway to a sandbox whose system calls cannot be seen. Its
// PID 1 listens on each allowed address and port, and passes on what arrives.
// Whatever it claims is checked against the policy like any other request.
type PortProxy struct {
	gateway  *gateway.Gateway
	observer Observer
	resolver *resolver
	ports    []uint16
	literals map[netip.AddrPort]string
}

// NewPortProxy takes the ports that names may be reached on besides the web's, and the hosts that fixed addresses stand for.
func NewPortProxy(g *gateway.Gateway, observer Observer, ports []uint16, literals map[netip.AddrPort]string) *PortProxy {
	return &PortProxy{gateway: g, observer: observer, resolver: newResolver(nil, g, observer), ports: ports, literals: literals}
}

// Answer answers a DNS query, and says where to listen for the name in it.
func (d *PortProxy) Answer(query []byte) (answer wire.Answer) {
	var alias netip.Addr
	answer.Reply, alias = d.resolver.answer(query, 0)
	if name, ok := d.resolver.nameOf(alias); ok {
		for _, port := range slices.Compact(slices.Sorted(slices.Values(slices.Concat([]uint16{80, 443}, d.ports, d.gateway.OpenedPorts(name))))) {
			if d.gateway.Check(gateway.Target{Host: name, Port: int(port)}) == nil {
				answer.Listen = append(answer.Listen, netip.AddrPortFrom(alias, port))
			}
		}
	}
	return answer
}

// Carry relays a connection that arrived at an address, or resets it. It closes inside.
func (d *PortProxy) Carry(ctx context.Context, inside gateway.Conn, at netip.AddrPort) {
	host, ok := d.resolver.nameOf(at.Addr())
	if !ok {
		if host, ok = d.literals[at]; !ok {
			host = at.Addr().String()
		}
	}
	target := gateway.Target{Host: host, Port: int(at.Port())}
	refused := func(r *gateway.Refusal) { d.observer.Refused(0, r) }
	outside, err := d.gateway.Dial(ctx, target)
	if err == nil {
		d.observer.Reached(0, target.String())
		d.gateway.Relay(ctx, inside, outside, target, refused)
		return
	}
	if refusal, ok := errors.AsType[*gateway.Refusal](err); ok {
		refused(refusal)
	}
	_, _ = inside.SetLinger(0), inside.Close()
}
