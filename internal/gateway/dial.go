package gateway

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"
)

const (
	dialTimeout = 30 * time.Second
	// fallbackDelay is an address's head start over the next, as in RFC 8305.
	fallbackDelay = 250 * time.Millisecond
	// Behind a proxy, outside names often get no answer at all.
	proxiedLookupTimeout = 2 * time.Second
	maxAddresses         = 16
)

// Dial connects to t if the policy allows both it and an address behind it.
// Otherwise the error is a [*Refusal].
func (g *Gateway) Dial(ctx context.Context, t Target) (net.Conn, error) {
	t, refusal := g.check(t)
	if refusal != nil {
		return nil, refusal
	}
	if g.life.Err() != nil {
		return nil, net.ErrClosed
	}
	ctx, release := g.bound(ctx)
	defer release()
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()

	if pin, ok := g.pins[t.Host]; ok {
		return g.race(ctx, []netip.Addr{pin}, t.Port)
	}
	// These names mean the loopback of whoever resolves them (RFC 6761), a proxy's too.
	if t.Host == localhost || strings.HasSuffix(t.Host, "."+localhost) {
		return g.dialVetted(ctx, t, loopbacks())
	}
	literal, _ := netip.ParseAddr(t.Host)
	if !literal.IsLoopback() {
		p, err := g.proxy()
		if err != nil {
			return nil, badProxy(t, err.Error())
		}
		if p.carries(t) {
			return g.dialProxied(ctx, p, t)
		}
	}
	if literal.IsValid() {
		return g.race(ctx, []netip.Addr{literal}, t.Port)
	}
	found, err := g.resolve(ctx, t.Host)
	if err != nil {
		return nil, err
	}
	return g.dialVetted(ctx, t, found)
}

func (g *Gateway) dialVetted(ctx context.Context, t Target, found []netip.Addr) (net.Conn, error) {
	addrs, refusal := g.vet(t, found)
	if len(addrs) == 0 && refusal != nil {
		return nil, refusal
	}
	return g.race(ctx, addrs, t.Port)
}

// dialProxied gives the proxy the name, since proxies filter by name.
func (g *Gateway) dialProxied(ctx context.Context, p *proxy, t Target) (net.Conn, error) {
	if isName(t.Host) {
		lookup, cancel := context.WithTimeout(ctx, proxiedLookupTimeout)
		// A name that does not resolve here is left to the proxy's own rules.
		found, _ := g.resolve(lookup, t.Host)
		cancel()
		// The proxy may pick any of the addresses, so one bad one is too many.
		if _, refusal := g.vet(t, found); refusal != nil {
			return nil, refusal
		}
	}
	return g.tunnel(ctx, p, t)
}

// vet returns the addresses of t that may be dialled, and the refusal of the
// first that may not.
func (g *Gateway) vet(t Target, found []netip.Addr) (addrs []netip.Addr, refusal *Refusal) {
	for _, addr := range found {
		addr = addr.Unmap()
		kind, literal := classify(addr), Target{addr.WithZone("").String(), t.Port}
		if kind == public || g.allow.cover(literal) {
			addrs = append(addrs, addr)
		} else if refusal == nil {
			refusal = &Refusal{
				Target: t.String(),
				Reason: fmt.Sprintf("it resolves to the %s address %s", kind, literal.Host),
				Hint:   "if that is intended, pin the name under policy.hosts, or list " + literal.String() + " under policy.network",
			}
		}
	}
	return addrs, refusal
}

// race returns the first connection to succeed, starting the next address
// whenever one fails or is slow.
func (g *Gateway) race(ctx context.Context, addrs []netip.Addr, port int) (net.Conn, error) {
	if refusal := g.reserved(addrs, port); refusal != nil {
		return nil, refusal
	}
	addrs = interleave(addrs)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type result struct {
		conn net.Conn
		err  error
	}
	results := make(chan result)
	attempt := func(addr netip.Addr) {
		conn, err := g.dial(ctx, "tcp", netip.AddrPortFrom(addr, uint16(port)).String())
		select {
		case results <- result{conn, err}:
		case <-ctx.Done():
			if err == nil {
				conn.Close()
			}
		}
	}
	var failure error = &net.DNSError{Err: "no address", IsNotFound: true}
	for started, failed := 0, 0; failed < len(addrs); {
		var slow <-chan time.Time
		if started < len(addrs) {
			go attempt(addrs[started])
			started++
			slow = time.After(fallbackDelay)
		}
		select {
		case r := <-results:
			if r.err == nil {
				return r.conn, nil
			}
			if failed++; failed == 1 {
				failure = r.err
			}
		case <-slow:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return nil, failure
}

// interleave alternates the families, so that a broken one costs one delay.
func interleave(addrs []netip.Addr) []netip.Addr {
	var order []netip.Addr
	for rest := slices.Clone(addrs); len(rest) > 0 && len(order) < maxAddresses; {
		i := max(0, slices.IndexFunc(rest, func(a netip.Addr) bool {
			return len(order) > 0 && a.Is4() != order[len(order)-1].Is4()
		}))
		order = append(order, rest[i])
		rest = slices.Delete(rest, i, i+1)
	}
	return order
}
