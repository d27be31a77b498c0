//go:build amd64 || arm64

package pid1

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/stream/mux"
	"github.com/mitten/mitten/internal/box/wire"
)

// portListeners are a guest's listeners, each of which stands in for a place outside.
// They decide nothing: the supervisor checks every connection.
type portListeners struct {
	listening   sync.Mutex
	listeners   map[netip.AddrPort]*net.TCPListener
	connections chan struct{}
	// steering leads to a machine's init, and is nil under gVisor.
	steering *wire.Conn
}

func (g *guest) openNetwork() error {
	g.listeners, g.connections = map[netip.AddrPort]*net.TCPListener{}, make(chan struct{}, wire.MaxConnections)
	// With 127.0.0.1 alone, glibc takes the machine to have no IPv4, and AI_ADDRCONFIG look-ups fail.
	if err := addAddress(wire.Relay.Addr()); err != nil {
		return err
	}
	for _, at := range g.setup.Guest.Listen {
		if !at.Addr().IsLoopback() {
			if err := addAddress(at.Addr()); err != nil {
				return err
			}
		}
		if err := g.listen(at); err != nil {
			return err
		}
	}
	for _, port := range g.setup.Guest.Reserve {
		if err := reserve(port); err != nil {
			return fmt.Errorf("reserve port %d: %w", port, err)
		}
	}
	resolver, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(wire.Resolver))
	if err == nil {
		go g.resolve(resolver)
	}
	return err
}

// reserve keeps a port from a server on every address that would not share it with our listeners. That would otherwise
// get their connections, if it came first. Only gVisor lets one with SO_REUSEADDR share.
func reserve(port uint16) error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0) // and never closed
	if err != nil {
		return err
	}
	return errors.Join(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1), unix.Bind(fd, &unix.SockaddrInet4{Addr: wire.Relay.Addr().As4(), Port: int(port)}))
}

// addAddress gives the loopback device another address.
func addAddress(addr netip.Addr) error {
	loopback, err := net.InterfaceByName("lo")
	if err != nil {
		return err
	}
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	family, size := uint8(unix.AF_INET6), addr.BitLen()/8
	if addr.Is4() {
		family = unix.AF_INET
	}
	request, _ := binary.Append(nil, binary.NativeEndian, struct { // all its parts have fixed sizes
		unix.NlMsghdr
		unix.IfAddrmsg
		unix.RtAttr
	}{
		unix.NlMsghdr{
			Len:  uint32(unix.SizeofNlMsghdr + unix.SizeofIfAddrmsg + unix.SizeofRtAttr + size),
			Type: unix.RTM_NEWADDR, Flags: unix.NLM_F_REQUEST | unix.NLM_F_ACK | unix.NLM_F_CREATE,
		},
		unix.IfAddrmsg{Family: family, Prefixlen: uint8(addr.BitLen()), Index: uint32(loopback.Index)},
		unix.RtAttr{Len: uint16(unix.SizeofRtAttr + size), Type: unix.IFA_LOCAL},
	})
	reply := make([]byte, 256)
	if _, err = unix.Write(fd, append(request, addr.AsSlice()...)); err == nil {
		_, err = unix.Read(fd, reply)
	}
	if errno := unix.Errno(-int32(binary.NativeEndian.Uint32(reply[unix.SizeofNlMsghdr:]))); err == nil && errno != 0 && errno != unix.EEXIST {
		err = errno
	}
	if err != nil {
		return fmt.Errorf("add the address %v: %w", addr, err)
	}
	return nil
}

// listen stands in for a place outside.
func (g *guest) listen(at netip.AddrPort) error {
	g.listening.Lock()
	defer g.listening.Unlock()
	// A listed localhost port is bound all the same, so that a server inside is told that it cannot have it.
	own := at
	if aliases := netip.PrefixFrom(wire.Relay.Addr(), 16); g.steering != nil && (!at.Addr().IsLoopback() || aliases.Contains(at.Addr())) {
		if own = wire.Relay; at.Addr().Is6() {
			own = netip.AddrPortFrom(netip.IPv6Loopback(), wire.Relay.Port())
		}
	}
	if g.listeners[own] == nil {
		var config net.ListenConfig
		config.SetMultipathTCP(false) // nothing can be steered to such a socket
		listener, err := config.Listen(context.Background(), "tcp", own.String())
		if err != nil {
			return err
		}
		g.listeners[own] = listener.(*net.TCPListener)
		go g.accept(g.listeners[own])
	}
	if g.listeners[at] == nil {
		if err := steerTo(g.steering, g.listeners[own], at); err != nil {
			return err
		}
		g.listeners[at] = g.listeners[own]
	}
	return nil
}

func (g *guest) accept(listener *net.TCPListener) {
	for {
		conn, err := listener.AcceptTCP()
		if err != nil {
			time.Sleep(50 * time.Millisecond) // a shortage of descriptors passes
			continue
		}
		g.connections <- struct{}{} // beyond the limit, a connection waits its turn
		go func() {
			defer func() { <-g.connections }()
			g.ask(wire.OpConnect, []byte(conn.LocalAddr().String()), func(stream *mux.Stream) { stream.Splice(conn) })
		}()
	}
}

// ask makes a request of the supervisor. It returns when the supervisor has
// let the stream go, which keeps our count of open requests in step with its own.
func (g *guest) ask(op wire.Op, data []byte, use func(*mux.Stream)) {
	stream := g.mux.Open()
	_ = g.conn.Send(&wire.Message{Op: op, Data: data, Streams: []uint64{stream.ID()}}) // if the socket is broken, we are about to exit
	use(stream)
	stream.Release()
}

func (g *guest) resolve(socket *net.UDPConn) {
	slots := make(chan struct{}, wire.MaxQueries)
	for {
		query := make([]byte, 1232)
		n, from, err := socket.ReadFromUDPAddrPort(query)
		if err != nil {
			continue
		}
		slots <- struct{}{}
		go func() {
			defer func() { <-slots }()
			g.ask(wire.OpQuery, query[:n], func(stream *mux.Stream) {
				var answer wire.Answer
				if json.NewDecoder(stream).Decode(&answer) != nil || answer.Reply == nil {
					return
				}
				for _, at := range answer.Listen {
					// With no listener of ours, the connection could go to a server inside.
					if g.listen(at) != nil && len(answer.Reply) > 3 {
						const serverFailure = 2
						answer.Reply[3] = answer.Reply[3]&0xf0 | serverFailure
					}
				}
				_, _ = socket.WriteToUDPAddrPort(answer.Reply, from) // as with any datagram, the asker tries again
			})
		}()
	}
}

// dial joins a stream to a server inside.
func (g *guest) dial(m *wire.Message) {
	stream, err := g.mux.Accept(m.Streams[0])
	if err != nil {
		g.reply(&wire.Message{ID: m.ID, Failure: failure(err)})
		return
	}
	go func() {
		defer stream.Close()
		conn, err := net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: m.Port})
		if errors.Is(err, unix.ECONNREFUSED) {
			if other, failed := net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv6loopback, Port: m.Port}); failed == nil {
				conn, err = other, nil
			}
		}
		g.reply(&wire.Message{ID: m.ID, Failure: failure(err)})
		if err == nil {
			stream.Splice(conn)
		}
	}()
}
