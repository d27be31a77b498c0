package intercept

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/gateway"
)

const (
	maxConnections = 1024
	// A connect call waits this long for the real connection, so that it can
	// fail as that did. After that it succeeds, and a failure becomes a reset.
	blockingWait    = 5 * time.Second
	nonblockingWait = 50 * time.Millisecond
)

// Observer hears what a sandbox's connections come to. A mark says which
// command made the attempt, and is 0 where that is not known.
type Observer interface {
	Refused(mark uint64, refusal *gateway.Refusal)
	Reached(mark uint64, target string)
	// Answered says that a port of the sandbox's own, refused earlier, now has a listener.
	Answered(target string)
}

// Interceptor serves one sandbox.
type Interceptor struct {
	gateway  *gateway.Gateway
	observer Observer
	ctx      context.Context
	cancel   context.CancelFunc

	calls     *wire.Conn
	resolver  *resolver
	listeners *listeners
	slots     chan struct{}

	entering      sync.Mutex
	relayListener *net.TCPListener
}

// Start takes over the descriptors that PID 1 sent, in the order of wire.NetworkFDs, and answers the calls that it passes on.
func Start(g *gateway.Gateway, calls *wire.Conn, fds []int, pid int, observer Observer) (*Interceptor, error) {
	var files []*os.File
	var err error
	for _, fd := range fds {
		err = errors.Join(err, unix.SetNonblock(fd, true))
		files = append(files, os.NewFile(uintptr(fd), "sandbox network"))
	}
	var relay *net.TCPListener
	if err == nil && len(files) == wire.NetworkFDs {
		var listener net.Listener
		listener, err = net.FileListener(files[1])
		relay, _ = listener.(*net.TCPListener)
		_ = files[1].Close()
	}
	if relay == nil {
		for _, file := range files {
			_ = file.Close()
		}
		return nil, errors.Join(err, fmt.Errorf("PID 1 sent %d sockets", len(files)))
	}
	i := &Interceptor{
		gateway: g, observer: observer, slots: make(chan struct{}, maxConnections),
		resolver:      newResolver(files[0], g, observer),
		relayListener: relay,
		listeners:     &listeners{diag: files[2], pid: pid},
		calls:         calls,
	}
	i.ctx, i.cancel = context.WithCancel(context.Background())
	go i.resolver.serve()
	go i.serve()
	return i, nil
}

// Close ends every connection.
func (i *Interceptor) Close() {
	i.cancel()
	for _, file := range []io.Closer{i.calls, i.resolver.socket, i.relayListener, i.listeners.diag} {
		_ = file.Close()
	}
}

func (i *Interceptor) serve() {
	defer i.calls.Close()
	i.calls.Distrust()
	for {
		c, err := nextCall(i.calls)
		if err != nil {
			return
		}
		if !i.decide(c) {
			c.proceed()
		}
	}
}

// decide reports whether it has taken charge of a call. It must not block.
func (i *Interceptor) decide(c *call) bool {
	socket := c.socket
	target, ok := i.route(c, socket, c.to)
	if !ok {
		_ = unix.Close(socket)
		return false
	}
	refusal := i.gateway.Check(target)
	allowed := refusal == nil
	if allowed {
		select {
		case i.slots <- struct{}{}:
			go i.carry(c, c.mark, socket, target)
			return true
		default:
			refusal = tooMany(target)
		}
	}
	_ = unix.Close(socket)
	if !allowed && target.Host == "localhost" {
		// Most likely a server inside has not started yet, and its clients expect the usual error.
		refusal.Reason = "nothing in the sandbox listens there, and the host's port is closed to it"
		i.observer.Refused(c.mark, refusal)
		return false
	}
	i.observer.Refused(c.mark, refusal)
	c.answer(unix.EACCES)
	return true
}

// route says where a connection is meant to go, unless it stays in the sandbox.
func (i *Interceptor) route(c *call, socket int, to netip.AddrPort) (gateway.Target, bool) {
	target := gateway.Target{Host: to.Addr().String(), Port: int(to.Port())}
	local := isLocal(to)
	if protocol, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_PROTOCOL); protocol != unix.IPPROTO_TCP {
		if protocol == unix.IPPROTO_UDP && to == wire.Resolver {
			i.resolver.expect(socket, c.mark)
		} else if protocol == unix.IPPROTO_UDP && !local {
			i.observer.Refused(c.mark, udpRefusal(to))
		}
		return target, false
	}
	// Programs call connect again to learn how a first call went.
	if _, err := unix.Getpeername(socket); err == nil || to.Port() == 0 {
		return target, false
	}
	if name, ok := i.resolver.nameOf(to.Addr()); ok {
		target.Host = name
	} else if local {
		target.Host = "localhost"
		if to != wire.Relay && i.listeners.has(to) {
			i.observer.Answered(target.String())
			return target, false
		}
		target = hostLoopback(i.gateway, to)
	}
	return target, true
}

// carry makes the real connection, and relays it.
func (i *Interceptor) carry(c *call, mark uint64, socket int, target gateway.Target) {
	defer func() { <-i.slots }()
	refused := func(r *gateway.Refusal) { i.observer.Refused(mark, r) }
	var outside net.Conn
	var dialErr error
	dialled := make(chan struct{})
	go func() {
		defer close(dialled)
		if outside, dialErr = i.gateway.Dial(i.ctx, target); dialErr == nil {
			i.observer.Reached(mark, target.String())
		} else if refusal, ok := errors.AsType[*gateway.Refusal](dialErr); ok {
			refused(refusal)
		}
	}()

	wait := blockingWait
	if flags, _ := unix.FcntlInt(uintptr(socket), unix.F_GETFL, 0); flags&unix.O_NONBLOCK != 0 {
		wait = nonblockingWait
	}
	var errno unix.Errno
	select {
	case <-dialled:
		errno = errnoOf(dialErr)
	case <-time.After(wait):
	}
	var inside *net.TCPConn
	if errno == 0 {
		inside, errno = i.enter(socket)
	}
	_ = unix.Close(socket) // ours would keep the connection open after the program has closed it
	c.answer(errno)

	switch <-dialled; {
	case inside != nil && dialErr == nil:
		i.gateway.Relay(i.ctx, inside, outside, target, refused)
	case inside != nil:
		_ = inside.SetLinger(0)
		_ = inside.Close()
	case dialErr == nil:
		_ = outside.Close()
	}
}

func errnoOf(err error) unix.Errno {
	if err == nil {
		return 0
	}
	if _, refused := errors.AsType[*gateway.Refusal](err); refused {
		return unix.EACCES
	}
	for _, errno := range []unix.Errno{unix.ECONNREFUSED, unix.ENETUNREACH, unix.ETIMEDOUT} {
		if errors.Is(err, errno) {
			return errno
		}
	}
	return unix.EHOSTUNREACH
}

// enter connects a program's socket to the relay address. It returns the other end,
// and what the program's own call would have: 0 or EINPROGRESS.
func (i *Interceptor) enter(socket int) (*net.TCPConn, unix.Errno) {
	port := int(wire.Relay.Port())
	var to unix.Sockaddr = &unix.SockaddrInet4{Addr: wire.Relay.Addr().As4(), Port: port}
	if family, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_DOMAIN); family == unix.AF_INET6 {
		_ = unix.SetsockoptInt(socket, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0) // a failure shows in the connect
		to = &unix.SockaddrInet6{Addr: wire.Relay.Addr().As16(), Port: port}
	}
	// With Fast Open, the kernel would put the connection off until the first write.
	_ = unix.SetsockoptInt(socket, unix.IPPROTO_TCP, unix.TCP_FASTOPEN_CONNECT, 0)

	i.entering.Lock()
	defer i.entering.Unlock()
	errno, _ := errors.AsType[unix.Errno](unix.Connect(socket, to))
	if errno != 0 && errno != unix.EINPROGRESS {
		return nil, errno
	}
	own, _ := unix.Getsockname(socket)
	inside, err := i.accept(addrPort(own))
	if err != nil {
		return nil, unix.ECONNABORTED
	}
	return inside, errno
}

// accept returns the relay address's connection from one address, and drops any other.
func (i *Interceptor) accept(from netip.AddrPort) (*net.TCPConn, error) {
	_ = i.relayListener.SetDeadline(time.Now().Add(2 * time.Second)) // fails once closed, as the accept does
	for {
		conn, err := i.relayListener.AcceptTCP()
		if err != nil || conn.RemoteAddr().String() == from.String() {
			return conn, err
		}
		_ = conn.Close()
	}
}

func addrPort(address unix.Sockaddr) netip.AddrPort {
	switch a := address.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(a.Addr).Unmap(), uint16(a.Port))
	default:
		return netip.AddrPort{}
	}
}
