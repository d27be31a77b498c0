package gateway

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/policy"
)

const localhost = "localhost"

// loopbacks returns the addresses that localhost stands for.
func loopbacks() []netip.Addr {
	return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
}

// A rule is a destination with its address or range, if it is one, parsed.
type rule struct {
	policy.Destination
	prefix netip.Prefix
}

type rules []rule

func newRules(list []policy.Destination) (rules, error) {
	var all rules
	for _, d := range list {
		if d.UDP {
			return nil, fmt.Errorf("%q is for UDP alone, and sandboxes carry only TCP", d)
		}
		parsed, err := policy.ParseDestination(policy.Destination{Host: d.Host, Port: policy.AnyPort}.String())
		if err != nil {
			return nil, err
		}
		r := rule{Destination: policy.Destination{Host: parsed.Host, Port: d.Port}}
		if addr, err := netip.ParseAddr(r.Host); err == nil {
			r.prefix = netip.PrefixFrom(addr, addr.BitLen())
		} else if prefix, err := netip.ParsePrefix(r.Host); err == nil {
			r.prefix = prefix
		}
		all = append(all, r)
	}
	return all, nil
}

func (r rule) hasPort(port int) bool {
	return r.Port == port || r.Port == policy.AnyPort || r.Port == policy.WebPorts && isWebPort(port)
}

func (r rule) hasAddr(addr netip.Addr) bool {
	return r.prefix.Contains(addr) || r.Host == localhost && slices.Contains(loopbacks(), addr)
}

func (r rule) hasHost(host string) bool {
	if host == localhost {
		return slices.ContainsFunc(loopbacks(), r.hasAddr)
	}
	if addr, err := netip.ParseAddr(host); err == nil {
		return r.hasAddr(addr)
	}
	// The suffix keeps its dot, so that it matches whole labels.
	suffix, wild := strings.CutPrefix(r.Host, "*")
	return r.Host == host || wild && strings.HasSuffix(host, suffix)
}

func (rs rules) cover(t Target) bool {
	return slices.ContainsFunc(rs, func(r rule) bool { return r.hasPort(t.Port) && r.hasHost(t.Host) })
}

func isWebPort(port int) bool { return port == 80 || port == 443 }

// normalHost spells one name or address as the policy does.
func normalHost(host string) (string, bool) {
	// A rule may hold these, and the parser would accept or trim them.
	if strings.ContainsFunc(host, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune("*/[]", r) }) {
		return "", false
	}
	d, err := policy.ParseDestination(net.JoinHostPort(host, "*"))
	return d.Host, err == nil
}

// isName reports whether host is neither an address nor the host's loopback.
func isName(host string) bool {
	_, err := netip.ParseAddr(host)
	return err != nil && host != localhost
}

// entryFor returns what a policy lists to allow t.
func entryFor(t Target) policy.Destination {
	d := policy.Destination{Host: t.Host, Port: t.Port}
	// Without a port, a host called full would read as the setting that allows every host.
	if isWebPort(t.Port) && !slices.Contains([]string{localhost, "none", "full"}, t.Host) {
		d.Port = policy.WebPorts
	}
	return d
}

// allowHint names the setting that allows t.
func allowHint(t Target) string {
	return "allow it with --net " + entryFor(t).String() + ", or under policy.network"
}

func malformed(target string) *Refusal {
	return &Refusal{
		Target: display.Printable(target, 260), Reason: "that is not a valid host",
		Hint: "policy.network takes names made of ASCII letters, digits, hyphens and dots, and ports from 1 to 65535",
	}
}

func (g *Gateway) unlisted(shown string, t Target) *Refusal {
	reason := "it is not on the allowlist"
	if g.isNone() {
		reason = "the sandbox has no network"
	}
	hint := allowHint(t)
	if d := entryFor(t); g.opened.offers(d) {
		hint = "ask for " + d.String() + " with the tool network:request; the operator can also " + hint
	}
	return &Refusal{Target: shown, Reason: reason, Hint: hint}
}

func (g *Gateway) isNone() bool { return !g.full && len(g.allow) == 0 && len(g.opened.current()) == 0 }

func (g *Gateway) listsHost(host string) bool {
	return slices.ContainsFunc(slices.Concat(g.allow, g.opened.current()), func(r rule) bool { return r.hasHost(host) })
}

// CheckName returns nil if name may be used on some port. It never resolves it.
func (g *Gateway) CheckName(name string) *Refusal {
	host, ok := normalHost(name)
	switch {
	case !ok:
		return malformed(name)
	case g.listsHost(host), g.full && isName(host):
		return nil
	case isName(host):
		if i := slices.IndexFunc(g.mirrors, func(d policy.Destination) bool { return d.Host == host }); i >= 0 {
			refusal := g.unlisted(host, Target{host, g.mirrors[i].Port})
			refusal.Reason = "it is the user's package mirror, but " + refusal.Reason
			return refusal
		}
		refusal := g.unlisted(host, Target{host, 443})
		refusal.Hint += " (add :PORT for a port other than 80 and 443)"
		return refusal
	}
	return g.Check(Target{host, 443})
}

// Check returns nil if the policy allows t. It does no I/O, so a name that
// passes may still be refused by [Gateway.Dial] for the addresses behind it.
func (g *Gateway) Check(t Target) *Refusal {
	_, refusal := g.check(t)
	return refusal
}

// Allows is Check for a target that is a name in its normal spelling, without the cost of wording a refusal.
func (g *Gateway) Allows(t Target) bool {
	return g.allow.cover(t) || g.opened.current().cover(t) || g.full && isName(t.Host)
}

// check also returns t in its normal spelling.
func (g *Gateway) check(given Target) (Target, *Refusal) {
	host, ok := normalHost(given.Host)
	if !ok || given.Port < 1 || given.Port > 65535 {
		return given, malformed(given.String())
	}
	t := Target{host, given.Port}
	if g.Allows(t) {
		return t, nil
	}
	refusal := g.unlisted(t.String(), t)
	switch {
	case g.full:
		kind := "loopback"
		if host != localhost {
			kind = classify(netip.MustParseAddr(host))
		}
		if kind == public {
			return t, nil
		}
		refusal.Reason = "full covers public addresses only, not " + kind + " ones"
	case g.listsHost(host):
		refusal.Reason = "the host is allowed, but not on this port"
	}
	return t, refusal
}
