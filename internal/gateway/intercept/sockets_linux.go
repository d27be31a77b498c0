package intercept

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/gateway"
)

// SocketProxy joins the gateway to a sandbox that shares the host's network.
//
// A command there never holds a socket that could reach anything. When it asks
// for one it gets a proxied socket: a socket that is connected to us already, and that
// the kernel will therefore neither bind, listen on nor connect again. Its
// connect call only tells us where the proxied socket should lead. For UDP the proxied socket is
// one of a Unix pair, and the resolver is all that is at the other end.
type SocketProxy struct {
	gateway  *gateway.Gateway
	observer Observer
	resolver *resolver
	conn     *wire.Conn
	ctx      context.Context
	cancel   context.CancelFunc
	slots    chan struct{}

	mu sync.Mutex
	// idle holds the proxied sockets that carry no connection, by the inode of the command's end.
	idle map[uint64]*proxied
	made uint16
}

type proxied struct {
	ours net.Conn
	// dial is the connect call that has taken the proxied socket, with its message's ID.
	dial *wire.SocketRequest
	id   uint64
}

// StartSocketProxy answers the requests that PID 1 sends on conn.
func StartSocketProxy(g *gateway.Gateway, conn *wire.Conn, observer Observer) *SocketProxy {
	l := &SocketProxy{
		gateway: g, observer: observer, resolver: newResolver(nil, g, observer), conn: conn,
		slots: make(chan struct{}, maxConnections), idle: map[uint64]*proxied{},
	}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	go l.serve()
	return l
}

// Close ends every connection.
func (l *SocketProxy) Close() {
	l.cancel()
	_ = l.conn.Close()
}

func (l *SocketProxy) serve() {
	defer l.Close()
	for {
		m, err := l.conn.Receive()
		var request wire.SocketRequest
		if err != nil || json.Unmarshal(m.Body, &request) != nil {
			return
		}
		if request.To.IsValid() {
			l.connect(m.ID, &request)
		} else if theirs, err := l.open(&request); err != nil {
			errno, _ := errors.AsType[unix.Errno](err)
			reply(l.conn, m.ID, max(errno, unix.EPERM))
		} else {
			reply(l.conn, m.ID, 0, theirs)
			_ = unix.Close(theirs)
		}
	}
}

// open makes a proxied socket, and returns the command's end.
func (l *SocketProxy) open(request *wire.SocketRequest) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.idle) >= maxConnections {
		return -1, unix.ENOBUFS
	}
	pair := tcpPair
	if request.Datagram {
		pair = packetPair
	}
	theirs, ours, err := pair(request.IPv6)
	if err != nil {
		return -1, err
	}
	file := os.NewFile(uintptr(ours), "proxied")
	defer file.Close()
	var stat unix.Stat_t
	made := new(proxied)
	if err = unix.Fstat(theirs, &stat); err == nil {
		made.ours, err = net.FileConn(file)
	}
	if err != nil {
		return -1, errors.Join(err, unix.Close(theirs))
	}
	l.idle[stat.Ino] = made
	l.made++
	asker := l.made
	go func() {
		defer made.ours.Close()
		defer context.AfterFunc(l.ctx, func() { _ = made.ours.Close() })()
		if request.Datagram {
			l.resolver.note(asker, request.Mark)
			l.resolve(made.ours, asker)
		} else {
			awaitHangUp(made.ours)
		}
		l.mu.Lock()
		if l.idle[stat.Ino] == made {
			delete(l.idle, stat.Ino)
		}
		l.mu.Unlock()
		if made.dial != nil {
			l.carry(made)
		}
	}()
	return theirs, nil
}

func packetPair(bool) (theirs, ours int, err error) {
	// Unlike a datagram socket, this kind ignores the address that a message names.
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	return pair[0], pair[1], err
}

// tcpPair connects two sockets over the host's loopback, by a listener that lasts only that long.
func tcpPair(ipv6 bool) (theirs, ours int, err error) {
	listener, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, -1, err
	}
	defer unix.Close(listener)
	timeout := &unix.Timeval{Sec: 2}
	err = errors.Join(unix.Bind(listener, &unix.SockaddrInet4{Addr: wire.Resolver.Addr().As4()}), unix.Listen(listener, 16),
		unix.SetsockoptTimeval(listener, unix.SOL_SOCKET, unix.SO_RCVTIMEO, timeout))
	if err != nil {
		return -1, -1, err
	}
	to, _ := unix.Getsockname(listener)
	family := unix.AF_INET
	if at := addrPort(to); ipv6 {
		family, to = unix.AF_INET6, &unix.SockaddrInet6{Addr: at.Addr().As16(), Port: int(at.Port())}
	}
	if theirs, err = unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0); err != nil {
		return -1, -1, err
	}
	_ = unix.SetsockoptInt(theirs, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0) // where it matters, a failure shows in the connect
	// Only a connect that has returned 0 leaves the socket closed to listen for good.
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Connect(theirs, to)
	}
	own, _ := unix.Getsockname(theirs)
	for err == nil || errors.Is(err, unix.EINTR) {
		var peer unix.Sockaddr
		if ours, peer, err = unix.Accept4(listener, unix.SOCK_CLOEXEC); err == nil && addrPort(peer) == addrPort(own) {
			return theirs, ours, nil
		} else if err == nil {
			_ = unix.Close(ours) // someone else on the host was quicker
		}
	}
	return -1, -1, errors.Join(err, unix.Close(theirs))
}

// awaitHangUp returns when the other end closes, or the read deadline passes. It reads nothing.
func awaitHangUp(conn net.Conn) {
	if raw, err := conn.(syscall.Conn).SyscallConn(); err == nil {
		_ = raw.Read(func(fd uintptr) bool {
			n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}, 0)
			return n > 0
		})
	}
}

func (l *SocketProxy) resolve(conn net.Conn, asker uint16) {
	var query [1232]byte
	for {
		n, err := conn.Read(query[:])
		if err != nil {
			return
		}
		if reply, _ := l.resolver.answer(query[:n], asker); reply != nil {
			_, _ = conn.Write(reply) // a failure shows in the next read
		}
	}
}

// connect hands a TCP proxied socket to its goroutine, and answers for any other.
func (l *SocketProxy) connect(id uint64, request *wire.SocketRequest) {
	l.mu.Lock()
	taken := l.idle[request.Inode]
	var isTCP bool
	if taken != nil {
		if _, isTCP = taken.ours.(*net.TCPConn); isTCP {
			taken.dial, taken.id = request, id
			delete(l.idle, request.Inode)
			_ = taken.ours.SetReadDeadline(time.Unix(1, 0))
		}
	}
	l.mu.Unlock()
	switch to := request.To; {
	case isTCP:
	case taken == nil: // programs call connect again to learn how a first call went
		reply(l.conn, id, unix.EISCONN)
	case to.Port() == wire.Resolver.Port():
		reply(l.conn, id, 0)
	default:
		if !isLocal(to) {
			l.observer.Refused(request.Mark, udpRefusal(to))
		}
		reply(l.conn, id, unix.ENETUNREACH)
	}
}

// carry makes the real connection, and relays it.
func (l *SocketProxy) carry(taken *proxied) {
	inside, to := taken.ours.(*net.TCPConn), taken.dial.To
	refused := func(r *gateway.Refusal) { l.observer.Refused(taken.dial.Mark, r) }
	_ = inside.SetReadDeadline(time.Time{})
	target := gateway.Target{Host: to.Addr().String(), Port: int(to.Port())}
	if name, ok := l.resolver.nameOf(to.Addr()); ok {
		target.Host = name
	} else if isLocal(to) {
		target = hostLoopback(l.gateway, to)
	}
	refusal, errno := l.gateway.Check(target), unix.EACCES
	if refusal == nil {
		select {
		case l.slots <- struct{}{}:
			defer func() { <-l.slots }()
		default:
			refusal = tooMany(target)
		}
	} else if target.Host == "localhost" {
		errno = unix.ECONNREFUSED
	}
	if refusal != nil {
		refused(refusal)
		reply(l.conn, taken.id, errno)
		return
	}

	// After a wait the call succeeds, and a failure becomes a reset.
	var once sync.Once
	answer := func(errno unix.Errno) { once.Do(func() { reply(l.conn, taken.id, errno) }) }
	wait := blockingWait
	if taken.dial.Nonblocking {
		wait = nonblockingWait
	}
	defer time.AfterFunc(wait, func() { answer(0) }).Stop()
	outside, err := l.gateway.Dial(l.ctx, target)
	if err == nil {
		l.observer.Reached(taken.dial.Mark, target.String())
	} else if refusal, ok := errors.AsType[*gateway.Refusal](err); ok {
		refused(refusal)
	}
	answer(errnoOf(err))
	if err != nil {
		_ = inside.SetLinger(0)
		return
	}
	l.gateway.Relay(l.ctx, inside, outside, target, refused)
}

func isLocal(to netip.AddrPort) bool { return to.Addr().IsLoopback() || to.Addr().IsUnspecified() }

// hostLoopback returns the target that a local address stands for. Only the usual
// addresses stand for the host's loopback, unless the policy lists another.
func hostLoopback(g *gateway.Gateway, to netip.AddrPort) gateway.Target {
	target := gateway.Target{Host: "localhost", Port: int(to.Port())}
	if literal := (gateway.Target{Host: to.Addr().String(), Port: target.Port}); g.Check(literal) == nil && !to.Addr().IsUnspecified() &&
		(g.Check(target) != nil || to.Addr().Is4() && to.Addr() != wire.Resolver.Addr()) {
		return literal
	}
	return target
}

func udpRefusal(to netip.AddrPort) *gateway.Refusal {
	return &gateway.Refusal{Target: to.String() + "/udp", Reason: "only TCP leaves the sandbox", Hint: "no setting allows UDP"}
}

func tooMany(target gateway.Target) *gateway.Refusal {
	return &gateway.Refusal{Target: target.String(), Reason: fmt.Sprintf("the sandbox has %d connections open", maxConnections), Hint: "close some first"}
}
