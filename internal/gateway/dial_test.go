package gateway

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/mitten/mitten/policy"
)

func TestCheck(t *testing.T) {
	for _, c := range []struct {
		network, host string
		port          int
		hint          string // empty when allowed
	}{
		{"", "example.com", 443, "--net example.com,"},
		{"example.com", "EXAMPLE.com.", 80, ""},
		{"example.com", "example.com", 22, "--net example.com:22,"},
		{"example.com", "a.example.com", 443, "--net a.example.com,"},
		{"*.example.com:*", "a.b.example.com", 22, ""},
		{"*.example.com", "example.com", 443, "--net"},
		{"*.example.com", "badexample.com", 443, "--net"},
		{"*.example.com", "*.example.com", 443, "ASCII"},
		{"localhost:5432", "localhost", 5432, ""},
		{"localhost:5432", "::1", 5432, ""},
		{"localhost:5432", "localhost", 80, "--net localhost:80,"},
		{"127.0.0.1:5432", "localhost", 5432, ""},
		{"10.0.0.0/8:22", "::ffff:10.1.2.3", 22, ""},
		{"10.0.0.0/8", "10.1.2.3", 22, "--net 10.1.2.3:22,"},
		{"full", "example.com", 22, ""},
		{"full", "1.2.3.4", 22, ""},
		{"full", "localhost", 22, "--net localhost:22,"},
		{"full", "fd00::1", 22, "--net [fd00::1]:22,"},
		{"full", "0x7f000001", 80, "ASCII"},
		{"full", "fe80::1%eth0", 80, "ASCII"},
		{"full", "example.com", 65536 + 80, "65535"},
	} {
		got := newGateway(t, Options{Network: network(c.network)}).Check(Target{c.host, c.port})
		if (got == nil) != (c.hint == "") || got != nil && !strings.Contains(got.Hint, c.hint) {
			t.Errorf("%+v: got %#v", c, got)
		}
	}
}

func TestUnlistedNamesAreNeverResolved(t *testing.T) {
	g := newGateway(t, Options{Network: network("*.example.com:22")})
	if r := g.CheckName("A.example.com."); r != nil {
		t.Error(r)
	}
	wantRefused(t, g.CheckName("example.org"), "allowlist")
	_, err := g.Dial(t.Context(), Target{"example.org", 22})
	wantRefused(t, err, "allowlist")
	if r := g.CheckName("\x1b[2J\xff.example.com"); r == nil || r.Target != `\x1b[2J\xff.example.com` {
		t.Errorf("got %#v", r)
	}
}

func TestNewRejectsWhatItCannotCarry(t *testing.T) {
	for want, o := range map[string]Options{
		"UDP":        {Network: policy.Network{Allow: destinations("example.com:53/udp")}},
		"cannot pin": {Hosts: map[string]string{"example.com": "example.org"}},
		"no hosts":   {Secrets: []Secret{{Name: "A", Value: "v", Placeholder: "p"}}},
		"line break": {Secrets: []Secret{{Name: "A", Value: "v\n", Placeholder: "p", Hosts: destinations("example.com")}}},
	} {
		if _, err := New(o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func resolveTo(list string) func(context.Context, string) ([]netip.Addr, error) {
	return func(context.Context, string) (addrs []netip.Addr, err error) {
		for text := range strings.FieldsSeq(list) {
			addrs = append(addrs, netip.MustParseAddr(text))
		}
		if addrs == nil {
			err = &net.DNSError{IsNotFound: true}
		}
		return addrs, err
	}
}

// pretend is a connection to nowhere that remembers its address.
type pretend struct {
	net.Conn
	address string
}

func (pretend) Close() error { return nil }

func pretendDial(_ context.Context, _, address string) (net.Conn, error) {
	return pretend{address: address}, nil
}

func TestResolvedAddressesAreVetted(t *testing.T) {
	target := Target{"example.com", 443}
	for address, kind := range map[string]string{
		"127.0.0.2": "loopback", "::1": "loopback", "::ffff:127.0.0.1": "loopback", "0.0.0.0": "unspecified", "::": "unspecified",
		"10.0.0.1": "private", "172.31.0.1": "private", "::ffff:192.168.0.1": "private", "fd00::1": "private",
		"169.254.1.1": "link-local", "fe80::1": "link-local", "169.254.169.254": "metadata", "168.63.129.16": "metadata",
		"100.64.0.1": "CGNAT", "224.0.0.1": "multicast", "ff02::1": "multicast", "255.255.255.255": "reserved",
		"::10.0.0.1": "reserved", "64:ff9b::a00:1": "NAT64", "2002:a00:1::": "6to4", "2001::1": "Teredo",
	} {
		t.Run(address, func(t *testing.T) {
			addr := netip.MustParseAddr(address).Unmap()
			dial := func(o Options) (net.Conn, error) {
				o.Resolve, o.Dial = resolveTo(address), pretendDial
				return newGateway(t, o).Dial(t.Context(), target)
			}
			for _, o := range []Options{
				{Network: network("example.com " + addr.String())},
				{Network: network("example.com"), Hosts: map[string]string{"example.com": address}},
			} {
				if conn, err := dial(o); err != nil || conn.(pretend).address != netip.AddrPortFrom(addr, 443).String() {
					t.Errorf("%+v: got %v, %v", o, conn, err)
				}
			}
			for _, list := range []string{"example.com", "full", "example.com " + Target{addr.String(), 22}.String()} {
				_, err := dial(Options{Network: network(list)})
				wantRefused(t, err, kind)
			}
		})
	}
}

func TestDialFallsBackToAVettedAddress(t *testing.T) {
	g := newGateway(t, Options{
		Network: network("full"), Resolve: resolveTo("10.0.0.1 2600::1 1.2.3.4 1.2.3.5"),
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			switch address {
			case "[2600::1]:443":
				<-ctx.Done()
				return nil, ctx.Err()
			case "1.2.3.4:443":
				return nil, errors.New("down")
			}
			return pretendDial(ctx, network, address)
		},
	})
	if conn, err := g.Dial(t.Context(), Target{"example.com", 443}); err != nil || conn.(pretend).address != "1.2.3.5:443" {
		t.Errorf("got %v, %v", conn, err)
	}
}

func TestUpstreamProxy(t *testing.T) {
	port := serve(t, func(conn *net.TCPConn) {
		req, err := http.ReadRequest(bufio.NewReader(conn))
		if err != nil || req.Header.Get("Proxy-Authorization") != "Basic dXNlcjpwQHNz" {
			fmt.Fprint(conn, "HTTP/1.1 407 Who\r\nContent-Length: 5\r\n\r\n")
			return
		}
		fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\nproxy to "+req.Host)
	})
	proxyAddress := Target{"127.0.0.1", port}.String()
	dial := func(user, host, resolved string) (string, error) {
		conn, err := newGateway(t, Options{
			Network: network("full localhost:*"), Hosts: map[string]string{"pinned.test": "10.0.0.2"}, Resolve: resolveTo(resolved),
			Getenv: env("HTTPS_PROXY", "http://"+user+proxyAddress, "no_proxy", ".example.org"),
			Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
				switch address {
				case proxyAddress:
					return net.Dial(network, address)
				case "[::1]:22": // or on a slow machine it could win the race for localhost
					return nil, errors.ErrUnsupported
				}
				return pretendDial(ctx, network, address)
			},
		}).Dial(t.Context(), Target{host, 22})
		if direct, ok := conn.(pretend); ok || err != nil {
			return direct.address, err
		}
		defer conn.Close()
		return string(must(io.ReadAll(conn))), nil
	}
	const user = "user:p%40ss@"
	for _, c := range [][3]string{
		{"example.com", "1.2.3.4", "proxy to example.com:22"},
		{"example.com", "", "proxy to example.com:22"},
		{"a.example.org", "1.2.3.4", "1.2.3.4:22"},
		{"pinned.test", "", "10.0.0.2:22"},
		{"localhost", "", "127.0.0.1:22"},
	} {
		if got, err := dial(user, c[0], c[1]); got != c[2] {
			t.Errorf("%q: got %q, %v", c, got, err)
		}
	}
	_, err := dial(user, "example.com", "1.2.3.4 10.0.0.1")
	wantRefused(t, err, "private")
	_, err = dial("", "example.com", "1.2.3.4")
	wantRefused(t, err, "407")
	if _, err = dial("user:hunter2%zz@", "example.com", "1.2.3.4"); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("a malformed proxy gave %v", err)
	}
}

func TestNamesUnderLocalhostNeverReachAProxy(t *testing.T) {
	port := serve(t, echo)
	proxy := serve(t, func(conn *net.TCPConn) {
		t.Error("the proxy was asked, and would find its own loopback")
	})
	o := Options{Network: network("full"), Getenv: env("HTTPS_PROXY", Target{"127.0.0.1", proxy}.String())}
	_, err := newGateway(t, o).Dial(t.Context(), Target{"app.localhost", port})
	wantRefused(t, err, "loopback")

	o.Network = network("full " + Target{localhost, port}.String())
	must(newGateway(t, o).Dial(t.Context(), Target{"app.localhost", port})).Close()
}

func TestABrokenProxyIsReported(t *testing.T) {
	for proxy, want := range map[string]string{"proxy.test:3128": "cannot reach the proxy", "socks5://proxy.test": "must be an http"} {
		g := newGateway(t, Options{
			Network: network("svc.test"), Getenv: env("HTTPS_PROXY", proxy),
			Resolve: func(context.Context, string) ([]netip.Addr, error) { return nil, nil },
		})
		_, err := g.Dial(t.Context(), Target{"svc.test", 443})
		wantRefused(t, err, want)
	}
}
