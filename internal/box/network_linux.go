//go:build amd64 || arm64

package box

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/plan"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/gateway"
	"github.com/mitten/mitten/internal/gateway/intercept"
	"github.com/mitten/mitten/internal/pid1/vfork"
	"github.com/mitten/mitten/policy"
)

const maxReached = 100

// openGateway returns what the layout must know of the network.
func (b *Box) openGateway(p policy.Policy, o Options, lent ...plan.Secret) (n plan.Network, err error) {
	secrets := slices.Clone(o.Secrets)
	for _, s := range lent {
		secrets = append(secrets, gateway.Secret(s))
	}
	n.Lent = lent
	if b.gateway, err = gateway.New(gateway.Options{Network: p.Network, Hosts: p.Hosts, Secrets: secrets, Owner: o.Owner}); err != nil {
		return n, err
	}
	for _, s := range o.Secrets {
		n.Secrets = append(n.Secrets, plan.Secret(s))
	}
	for _, s := range o.Withheld {
		n.Withheld = append(n.Withheld, plan.Secret(s))
	}
	n.Trust, err = b.gateway.TrustBundle()
	return n, err
}

// intercept serves the sockets that PID 1 sent with its first reply.
func (b *Box) intercept(p policy.Policy, fds []int) (err error) {
	if len(fds) == wire.NetworkFDs-1 {
		wire.CloseAll(fds)
		const why = "another program, such as a container runtime, already intercepts this process's system calls"
		if !p.Network.IsNone() {
			return errors.New("cannot carry the network: " + why)
		}
		b.plan.Notices = append(b.plan.Notices, "refused connections will not be reported: "+why)
		return nil
	}
	if scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope"); strings.HasPrefix(string(scope), "3") && !p.Network.IsNone() {
		wire.CloseAll(fds)
		return errors.New("cannot carry the network: with kernel.yama.ptrace_scope at 3, Mitten may not read where a program connects to")
	}
	b.interceptor, err = intercept.Start(b.gateway, fds, b.pid, observer{b})
	return err
}

// observer gives each event of the network to the command that caused it.
type observer struct{ *Box }

// suspects returns the commands that an event may belong to. shared says that this is a guess.
func (o observer) suspects(mark uint64) (list []*Process, shared bool) {
	if p := o.running[mark]; p != nil {
		return []*Process{p}, false
	}
	for _, p := range o.running {
		list = append(list, p)
	}
	return list, mark != 0 || len(list) != 1 || o.strays
}

func (o observer) Refused(mark uint64, r *gateway.Refusal) {
	o.mu.Lock()
	suspects, shared := o.suspects(mark)
	denial := Denial{Kind: "network", Target: r.Target, Hint: r.Reason + "; " + r.Hint, Shared: shared}
	if len(suspects) == 0 {
		o.unreported, _ = addDenial(o.unreported, denial)
	}
	var tell []func(Denial)
	for _, p := range suspects {
		var added bool
		if p.denials, added = addDenial(p.denials, denial); added && p.denied != nil && !strings.HasPrefix(r.Target, "localhost:") {
			tell = append(tell, p.denied)
		}
	}
	o.mu.Unlock()
	for _, denied := range tell {
		denied(denial)
	}
}

func (o observer) Reached(mark uint64, target string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	suspects, _ := o.suspects(mark)
	for _, p := range suspects {
		if len(p.reached) < maxReached && !slices.Contains(p.reached, target) {
			p.reached = append(p.reached, target)
		}
	}
}

// Answered takes back the refusals of a client that was only waiting for its server to start.
func (o observer) Answered(target string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	early := func(d Denial) bool { return d.Kind == "network" && d.Target == target }
	o.unreported = slices.DeleteFunc(o.unreported, early)
	for _, p := range o.running {
		p.denials = slices.DeleteFunc(p.denials, early)
	}
}

// DialInside connects to a port on the sandbox's own loopback.
func (b *Box) DialInside(ctx context.Context, port int) (net.Conn, error) {
	if b.guest != nil {
		return b.guest.dial(ctx, port)
	}
	if !b.hasPorts() {
		return nil, errNoPorts
	}
	conn, err := b.dialInside(ctx, unix.AF_INET, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: port})
	if errors.Is(err, unix.ECONNREFUSED) {
		if conn, err := b.dialInside(ctx, unix.AF_INET6, &unix.SockaddrInet6{Addr: [16]byte{15: 1}, Port: port}); err == nil {
			return conn, nil
		}
	}
	if err != nil {
		return nil, fmt.Errorf("connect to port %d of the sandbox: %w", port, err)
	}
	return conn, nil
}

func (b *Box) dialInside(ctx context.Context, family int, to unix.Sockaddr) (net.Conn, error) {
	fd, err := b.socketInside(family)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "connection")
	defer file.Close()
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	raw, err := file.SyscallConn()
	if err != nil {
		return nil, err
	}
	var failed error
	err = raw.Write(func(fd uintptr) bool {
		failed = unix.Connect(int(fd), to)
		return failed != unix.EINPROGRESS && failed != unix.EALREADY
	})
	if err := errors.Join(ctx.Err(), err); err != nil {
		return nil, err
	}
	if failed != nil {
		return nil, failed
	}
	return net.FileConn(file)
}

// socketInside makes a socket in the sandbox's network, by a helper that shares our descriptors.
func (b *Box) socketInside(family int) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stopped {
		return -1, b.cause
	}
	var script vfork.Script
	script.Call("enter the sandbox", unix.SYS_SETNS, b.pidfd, unix.CLONE_NEWUSER|unix.CLONE_NEWNET)
	socket := script.Call("make a socket", unix.SYS_SOCKET, family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err := script.Run(unix.CLONE_FILES); err != nil {
		return -1, err
	}
	return socket.Value(), nil
}

func (b *Box) reserve(port int) (release func()) { return b.gateway.Reserve(port) }
