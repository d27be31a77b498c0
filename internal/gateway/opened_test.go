package gateway

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/mitten/mitten/policy"
)

// The resolver and the dialler are mocks, so nothing leaves the test.
func TestAnOpenedNameReachesOnlyPublicAddresses(t *testing.T) {
	errDialled := errors.New("dialled")
	for address, kind := range map[string]string{"1.2.3.4": "", "10.0.0.1": "private", "127.0.0.1": "loopback", "169.254.169.254": "metadata"} {
		var opened Opened
		g, err := New(Options{
			Opened: &opened, Getenv: func(string) string { return "" },
			Resolve: func(context.Context, string) ([]netip.Addr, error) {
				return []netip.Addr{netip.MustParseAddr(address)}, nil
			},
			Dial: func(context.Context, string, string) (net.Conn, error) { return nil, errDialled },
		})
		if err != nil {
			t.Fatal(err)
		}
		opened.Set([]policy.Destination{{Host: "files.example.com"}, {Host: address}})
		_, err = g.Dial(t.Context(), Target{"files.example.com", 443})
		if errors.Is(err, errDialled) != (kind == "") || !strings.Contains(err.Error(), kind) {
			t.Errorf("a name for %s gave %v", address, err)
		}
		if g.Check(Target{address, 443}) == nil || g.Check(Target{"files.example.com", 22}) == nil {
			t.Errorf("the address %s, or another port, was opened", address)
		}
		g.Close()
	}
}
