package server

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/display/hint"
)

// DefaultAddress is where a server listens unless told otherwise.
const DefaultAddress = "127.0.0.1:7420"

// Listen opens the address that c names, and returns it as a URL too.
func Listen(c config.Serve) (net.Listener, string, error) {
	address := cmp.Or(c.Listen, DefaultAddress)
	if path, ok := strings.CutPrefix(address, "unix:"); ok {
		return listenUnix(strings.TrimPrefix(path, "//"))
	} else if filepath.IsAbs(address) {
		return listenUnix(address)
	}
	tcp, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, "", hint.With(fmt.Errorf("cannot listen on %s: %w", address, err), "write HOST:PORT, such as %s, or unix:PATH", DefaultAddress)
	}
	var secure *tls.Config
	if c.TLS.Cert != "" {
		pair, err := tls.LoadX509KeyPair(c.TLS.Cert, c.TLS.Key)
		if err != nil {
			return nil, "", fmt.Errorf("cannot use the TLS certificate: %w", err)
		}
		secure = &tls.Config{Certificates: []tls.Certificate{pair}, NextProtos: []string{"h2", "http/1.1"}}
	} else if !tcp.IP.IsLoopback() && !c.AllowPlainHTTP {
		return nil, "", hint.With(fmt.Errorf("%s is off loopback, where plain HTTP would show tokens to the network", address), "give --tls-cert and --tls-key; or, behind a proxy that adds TLS, --allow-plain-http")
	}
	listener, err := net.ListenTCP("tcp", tcp)
	if err != nil {
		return nil, "", hint.With(err, "choose another address with --listen")
	}
	if secure != nil {
		return tls.NewListener(listener, secure), "https://" + listener.Addr().String(), nil
	}
	return listener, "http://" + listener.Addr().String(), nil
}

func listenUnix(path string) (net.Listener, string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, "", err
	}
	if longest := len(syscall.RawSockaddrUnix{}.Path) - 1; len(path) > longest {
		return nil, "", fmt.Errorf("cannot listen on %s: a socket's path has at most %d bytes", path, longest)
	}
	// A server that was killed has left its socket behind.
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		if conn, err := net.Dial("unix", path); err == nil {
			conn.Close()
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.Remove(path) // if it stays, listening says so
		}
	}
	listener, err := net.Listen("unix", path)
	return listener, "unix://" + path, err
}
