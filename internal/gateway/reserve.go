package gateway

import (
	"net/netip"
	"sync"
)

// published maps each port that this process has opened for a sandbox, on the
// host's loopback, to the gateway of that sandbox.
var published sync.Map

// Reserve keeps a port of the host's loopback from the gateways of other owners, until release is called.
func (g *Gateway) Reserve(port int) (release func()) {
	published.Store(port, g)
	return func() { published.CompareAndDelete(port, g) }
}

// reserved refuses a port that another owner has published.
func (g *Gateway) reserved(addrs []netip.Addr, port int) *Refusal {
	if holder, ok := published.Load(port); !ok || holder.(*Gateway).owner == g.owner {
		return nil
	}
	for _, addr := range addrs {
		if addr = addr.Unmap(); addr.IsLoopback() || addr.IsUnspecified() {
			return &Refusal{Target: Target{localhost, port}.String(), Reason: "another session has published that port", Hint: "no setting opens it"}
		}
	}
	return nil
}
