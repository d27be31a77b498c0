package gateway

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
)

const (
	recordHeader    = 5
	recordAlert     = 21
	recordHandshake = 22
	typeClientHello = 1
)

// sniffTLS reports whether the client starts with TLS. It consumes nothing.
func (r *relay) sniffTLS() (bool, error) {
	for n := 1; ; n++ {
		start, err := r.in.Peek(n)
		if err != nil {
			if len(start) > 0 {
				return false, nil // too short for TLS; the next read meets the same end
			}
			return false, err
		}
		// Servers take nearly any record version, so this must too.
		if start[0] != recordHandshake && start[0] != recordAlert || n > 1 && start[1] >= 0x10 {
			return false, nil
		}
		if n > recordHeader {
			// Some servers skip a warning or an empty record to reach the hello behind it.
			size := binary.BigEndian.Uint16(start[3:])
			if start[0] == recordAlert {
				return size == 2 && start[5] == 1, nil
			}
			return start[5] == typeClientHello || size == 0 && start[1] == 3, nil
		}
		// A handshake that we may have to answer ourselves must not leak out.
		if r.in.Buffered() == n && len(r.secrets) == 0 {
			if err := r.sendEarly(start); err != nil {
				return false, err
			}
		}
	}
}

// readHello returns a ClientHello as it was sent, in however many records, and
// its server name. The standard library parses it, in a handshake cut short.
func (r *relay) readHello() (raw []byte, name string, err error) {
	var seen bytes.Buffer
	parsed := errors.New("parsed")
	source := replayConn{Conn: r.inside, reader: io.TeeReader(io.LimitReader(r.in, maxHead), &seen), mute: true}
	err = tls.Server(source, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		name = hello.ServerName
		return nil, parsed
	}}).Handshake()
	if errors.Is(err, parsed) {
		return seen.Bytes(), name, nil
	}
	if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "read" {
		return nil, "", err
	}
	return nil, "", r.unreadable("its TLS handshake is malformed")
}

// replayConn is a connection whose reads come from elsewhere.
type replayConn struct {
	net.Conn
	reader io.Reader
	mute   bool
}

func (c replayConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

func (c replayConn) Write(p []byte) (int, error) {
	if c.mute {
		return len(p), nil
	}
	return c.Conn.Write(p)
}
