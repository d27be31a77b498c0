package gateway

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpproxy"

	"github.com/mitten/mitten/internal/display"
)

// proxy is the operator's own upstream proxy.
type proxy struct {
	url    *url.URL
	choose func(*url.URL) (*url.URL, error)
}

// proxyFromEnv returns nil when no proxy is set.
func proxyFromEnv(getenv func(string) string) (*proxy, error) {
	text := cmp.Or(getenv("HTTPS_PROXY"), getenv("https_proxy"))
	if text == "" {
		return nil, nil
	}
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		// The value stays out of the message, as it may hold a password.
		return nil, errors.New("HTTPS_PROXY must be an http or https URL, such as http://proxy.example.com:3128")
	}
	config := httpproxy.Config{HTTPSProxy: text, NoProxy: cmp.Or(getenv("NO_PROXY"), getenv("no_proxy"))}
	return &proxy{url: u, choose: config.ProxyFunc()}, nil
}

func (p *proxy) carries(t Target) bool {
	if p == nil {
		return false
	}
	chosen, err := p.choose(&url.URL{Scheme: "https", Host: t.String()})
	return chosen != nil || err != nil
}

// tunnel connects to t through p. The operator chose the proxy, so its own
// address is not vetted.
func (g *Gateway) tunnel(ctx context.Context, p *proxy, t Target) (net.Conn, error) {
	var config *tls.Config
	if p.url.Scheme == "https" {
		roots, err := g.roots()
		if err != nil {
			return nil, err
		}
		config = &tls.Config{ServerName: p.url.Hostname(), RootCAs: roots}
	}
	raw, err := g.dial(ctx, "tcp", net.JoinHostPort(p.url.Hostname(), portOf(p.url)))
	if errors.Is(err, context.Canceled) {
		return nil, err
	} else if err != nil {
		return nil, badProxy(t, "cannot reach the proxy in HTTPS_PROXY ("+display.Printable(err.Error(), 260)+")")
	}
	conn := raw
	if config != nil {
		conn = tls.Client(raw, config)
	}
	stop := context.AfterFunc(ctx, func() { raw.Close() })
	err = p.connect(conn, t)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		raw.Close()
		return nil, fmt.Errorf("through the proxy in HTTPS_PROXY: %w", err)
	}
	return conn, nil
}

func (p *proxy) connect(conn net.Conn, t Target) error {
	request := fmt.Sprintf("CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n", t)
	if user := p.url.User; user != nil {
		password, _ := user.Password()
		request += "Proxy-Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)) + "\r\n"
	}
	if _, err := io.WriteString(conn, request+"\r\n"); err != nil {
		return err
	}
	// Read byte by byte: what follows belongs to a server that speaks first,
	// and a connection wrapped with a buffer could not be spliced.
	var head []byte
	for b := make([]byte, 1); !bytes.HasSuffix(head, []byte("\n\r\n")) && !bytes.HasSuffix(head, []byte("\n\n")); {
		if len(head) > maxHead {
			return errors.New("its reply is too long")
		}
		if _, err := io.ReadFull(conn, b); err != nil {
			return err
		}
		head = append(head, b[0])
	}
	reply, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(head)), nil)
	if err != nil {
		return errors.New("its reply is not HTTP")
	}
	defer reply.Body.Close()
	if reply.StatusCode/100 != 2 {
		return badProxy(t, fmt.Sprintf("the upstream proxy answered %d %s", reply.StatusCode, http.StatusText(reply.StatusCode)))
	}
	return nil
}

// badProxy is a refusal so that it is reported: a program would see only an errno, and blame its target.
func badProxy(t Target, reason string) *Refusal {
	return &Refusal{Target: t.String(), Reason: reason, Hint: "check HTTPS_PROXY and its credentials, or add " + t.Host + " to NO_PROXY"}
}

// portOf returns the port of an http or https URL.
func portOf(u *url.URL) string {
	if u.Scheme == "https" {
		return cmp.Or(u.Port(), "443")
	}
	return cmp.Or(u.Port(), "80")
}
