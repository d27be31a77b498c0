// Package forward is the channel between the replicas of a cluster: HTTP/2 over
// mutual TLS, on a port of its own. Each replica makes a key when it starts, and
// trusts exactly the keys in the database's rows of replicas.
//
// The channel vouches only for where a request came from and whether it has
// been counted. The replica that answers checks the client's credential itself.
package forward

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/mitten/mitten/internal/server/relay"
)

const (
	// A connection that has been quiet for pingAfter is pinged. patience bounds
	// the wait for that answer, for a connection, and for a write to move on.
	pingAfter, patience = 2 * time.Second, 5 * time.Second
	// maxStreams bounds one connection. Beyond it a replica opens another.
	maxStreams = 250
	// streamWindow is how much of a stream may wait unread.
	streamWindow = 256 << 10
	// maxUnproven bounds the connections that have yet to show a replica's key.
	maxUnproven = 512
)

// A Replica is one row of the database.
type Replica struct {
	Name, Address string
	Key           []byte
	// Live says that it holds its lease.
	Live bool
}

// A Channel is one replica's end. It is a [relay.Peers] once it has joined.
type Channel struct {
	listener    net.Listener
	certificate tls.Certificate
	key         ed25519.PublicKey
	// life ends at Close.
	life         context.Context
	end          context.CancelFunc
	recheckEvery time.Duration

	name      string
	directory *directory
	web       *http.Server
	unproven  unproven
}

// Listen opens the port, and makes the key.
func Listen(address string) (*Channel, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	// TLS needs a certificate, but only the key in it is ever looked at.
	blank := new(x509.Certificate)
	certificate, err := x509.CreateCertificate(rand.Reader, blank, blank, public, private)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot listen for other replicas (cluster.listen): %w", err)
	}
	c := &Channel{listener: listener, key: public, certificate: tls.Certificate{Certificate: [][]byte{certificate}, PrivateKey: private}, recheckEvery: recheckEvery}
	c.life, c.end = context.WithCancel(context.Background())
	return c, nil
}

// Addr is where it listens.
func (c *Channel) Addr() net.Addr { return c.listener.Addr() }

// Key is the public key for the replica's row.
func (c *Channel) Key() []byte { return c.key }

// Close frees the port and the connections to other replicas.
func (c *Channel) Close() {
	c.listener.Close()
	c.end()
}

// Join gives the channel its replica's name, and the way to read all the rows.
func (c *Channel) Join(name string, rows func(context.Context) ([]Replica, error), logger *slog.Logger) relay.Peers {
	c.name = name
	c.directory = &directory{rows: rows, connect: c.connect, turn: make(chan struct{}, 1)}
	go c.directory.recheck(c.life, c.recheckEvery)
	c.web = &http.Server{
		TLSConfig: c.tlsConfig(c.admit), HTTP2: http2Config(), ReadHeaderTimeout: patience, ConnState: c.unproven.changed,
		// Above the public port's bound, so that all fit which passed there.
		MaxHeaderBytes: 256 << 10, ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelDebug),
	}
	return c
}

// Name implements [relay.Peers].
func (c *Channel) Name() string { return c.name }

// Others implements [relay.Peers].
func (c *Channel) Others(ctx context.Context, fresh bool) (names []string, err error) {
	if fresh {
		err = c.directory.refresh(ctx)
	}
	for _, p := range c.directory.list() {
		if p.Live && p.Name != c.name {
			names = append(names, p.Name)
		}
	}
	return names, err
}

// tlsConfig is for both ends. trust judges the key of the other, which TLS makes it prove.
func (c *Channel) tlsConfig(trust func(key []byte) error) *tls.Config {
	return &tls.Config{
		Certificates: []tls.Certificate{c.certificate}, MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true,
		ClientAuth: tls.RequireAnyClientCert, InsecureSkipVerify: true, // the key is pinned below
		VerifyConnection: func(state tls.ConnectionState) error {
			key := keyOf(&state)
			if len(key) == 0 {
				return errStranger
			}
			return trust(key)
		},
	}
}

// keyOf returns the other end's, or nil for one of another kind.
func keyOf(state *tls.ConnectionState) []byte {
	key, _ := state.PeerCertificates[0].PublicKey.(ed25519.PublicKey)
	return key
}

// http2Config gives a connection room for all of its streams to stall, so that none waits for another user's.
func http2Config() *http.HTTP2Config {
	return &http.HTTP2Config{
		MaxConcurrentStreams: maxStreams, MaxReceiveBufferPerStream: streamWindow, MaxReceiveBufferPerConnection: (maxStreams + 1) * streamWindow,
		SendPingTimeout: pingAfter, PingTimeout: patience, WriteByteTimeout: patience,
	}
}
