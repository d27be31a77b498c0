package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// IsNone reports whether n allows nothing beyond the sandbox's own loopback.
func (n Network) IsNone() bool { return !n.Full && len(n.Allow) == 0 }

// String writes d as [ParseDestination] reads it.
func (d Destination) String() string {
	text := d.Host
	if d.Port != WebPorts && strings.Contains(text, ":") {
		text = "[" + text + "]"
	}
	switch d.Port {
	case WebPorts:
	case AnyPort:
		text += ":*"
	default:
		text += ":" + strconv.Itoa(d.Port)
	}
	if d.UDP {
		text += "/udp"
	}
	return text
}

// ParseDestination reads HOST, HOST:PORT or HOST:*. HOST is a name, a wildcard
// such as *.example.com, an address or a CIDR range; an IPv6 address takes
// brackets before a port. No port means 80 and 443, but localhost needs one.
// Names come back in lower case, without a trailing dot.
func ParseDestination(text string) (Destination, error) {
	d, err := parseDestination(strings.TrimSpace(text))
	if err != nil {
		return Destination{}, fmt.Errorf("%q is not a destination: %w", text, err)
	}
	return d, nil
}

func parseDestination(text string) (d Destination, err error) {
	if strings.Contains(text, "://") {
		return d, errors.New("give the host alone, such as example.com or example.com:8443, not a URL")
	}
	text, d.UDP = strings.CutSuffix(text, "/udp")
	host, port, hasPort := splitPort(text)
	if d.Host, err = normalHost(host); err != nil {
		return d, err
	}
	switch {
	case !hasPort && d.Host == "localhost":
		return d, errors.New(`localhost needs a port, such as localhost:5432, or "localhost:*" for all of them`)
	case !hasPort && (d.Host == "none" || d.Host == "full"):
		return d, fmt.Errorf("%s is a setting, not a host; write network: %[1]s", d.Host)
	case !hasPort:
	case port == "*":
		d.Port = AnyPort
	default:
		n, err := strconv.ParseUint(port, 10, 16)
		if err != nil || n == 0 {
			return d, errors.New("the port must be a number from 1 to 65535, or *")
		}
		d.Port = int(n)
	}
	return d, nil
}

func splitPort(text string) (host, port string, hasPort bool) {
	host = text
	// The last colon of a bare IPv6 address is part of the address.
	if i := strings.LastIndexByte(text, ':'); i >= 0 {
		if before := text[:i]; !strings.Contains(before, ":") || strings.ContainsAny(before, "]/") {
			host, port, hasPort = before, text[i+1:], true
		}
	}
	if strings.HasPrefix(host, "[") && strings.Contains(host, ":") {
		host = strings.Replace(host[1:], "]", "", 1)
	}
	return host, port, hasPort
}

// normalHost gives each host one spelling, so that hosts compare as strings.
func normalHost(host string) (string, error) {
	switch {
	case strings.Contains(host, "/"):
		prefix, err := netip.ParsePrefix(host)
		if err != nil {
			return "", errors.New("a slash belongs only in a range such as 10.0.0.0/8; a host has no path")
		}
		if masked := prefix.Masked(); masked != prefix {
			return "", fmt.Errorf("write %s for the whole range, or %s for the one address", masked, prefix.Addr())
		}
		if addr := prefix.Addr(); addr.Is4In6() {
			prefix = netip.PrefixFrom(addr.Unmap(), prefix.Bits()-96)
		}
		return prefix.String(), nil
	case host == "*":
		return "", errors.New("to allow every public address, write full")
	}
	if addr, err := netip.ParseAddr(host); err == nil && addr.Zone() == "" {
		return addr.Unmap().String(), nil
	}
	if strings.Contains(host, ":") {
		return "", errors.New("write an IPv6 address without a zone, and in brackets before a port: [2001:db8::1]:443")
	}
	if rest, wild := strings.CutPrefix(host, "*."); wild {
		name, err := normalName(rest)
		return "*." + name, err
	}
	return normalName(host)
}

func normalName(name string) (string, error) {
	name = strings.TrimSuffix(name, ".")
	for _, r := range name {
		switch {
		case r == '*':
			return "", errors.New("a wildcard is a whole first label in a network rule, as in *.example.com")
		case r > 0x7f:
			return "", errors.New("write an international name in its ASCII form, which starts with xn--")
		case !isWordRune(r) && r != '-' && r != '.':
			return "", fmt.Errorf("a host name cannot hold %q; give each host as an entry of its own", r)
		}
	}
	name = strings.ToLower(name)
	labels := strings.Split(name, ".")
	for _, label := range labels {
		if label == "" || len(label) > 63 || len(name) > 253 {
			return "", errors.New("a host name has up to 253 characters, in parts of 1 to 63, such as api.example.com")
		}
	}
	// Resolvers read 127.1 and 0x7f000001 as addresses, so these cannot pass for names.
	last := labels[len(labels)-1]
	if hex, ok := strings.CutPrefix(last, "0x"); strings.Trim(last, "0123456789") == "" || ok && strings.Trim(hex, "0123456789abcdef") == "" {
		return "", errors.New("write an IPv4 address as four numbers from 0 to 255, such as 192.0.2.1")
	}
	return name, nil
}

func isWordRune(r rune) bool {
	return r == '_' || '0' <= r && r <= '9' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
}
