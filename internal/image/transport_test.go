package image

import (
	"context"
	"errors"
	"net"
	"net/http"
	"testing"
)

func TestPlainHTTPStaysOnLoopback(t *testing.T) {
	dialled := errors.New("dialled")
	for _, c := range []struct {
		registry, url string
		dials         bool
	}{
		{"localhost:5000", "http://localhost:5000/v2/", true},
		{"127.0.0.2", "http://127.0.0.2/v2/", true},
		{"[::1]:5000", "http://[::1]:5000/v2/", true},
		{"10.0.0.1:5000", "https://10.0.0.1:5000/v2/", true},
		{"10.0.0.1:5000", "http://10.0.0.1:5000/v2/", false},
		{"localhost.example.com", "http://localhost.example.com/v2/", false},
		{"example.com", "http://localhost:5000/redirected", false},
		{"localhost:5000", "http://example.com/token", false},
	} {
		web := newTransport(c.registry)
		web.Proxy, web.DialContext = nil, func(context.Context, string, string) (net.Conn, error) { return nil, dialled }
		request, _ := http.NewRequest(http.MethodGet, c.url, nil)
		if _, err := web.RoundTrip(request); errors.Is(err, dialled) != c.dials { //nolint:bodyclose // no connection is made
			t.Errorf("%s for the registry %s: %v", c.url, c.registry, err)
		}
	}
}
