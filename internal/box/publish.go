package box

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/mitten/mitten/internal/gateway"
)

// maxPublished bounds the connections through one published port.
const maxPublished = 256

// CheckPorts returns why no port of the sandbox can be reached, or nil.
func (b *Box) CheckPorts() error {
	if !b.kind.Ports {
		return fmt.Errorf("under isolation: %s no command can listen on a port", b.kind.Name)
	}
	return nil
}

// Publish opens a port of the sandbox on the host's loopback, and returns its
// address. hostPort 0 takes any free one. stop closes the port and its
// connections; so does the end of the sandbox.
func (b *Box) Publish(port, hostPort int) (address string, stop func(), err error) {
	if err := b.CheckPorts(); err != nil {
		return "", nil, err
	}
	listener, err := net.Listen("tcp4", "127.0.0.1:"+strconv.Itoa(hostPort))
	if err != nil {
		return "", nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	release := b.gateway.Reserve(listener.Addr().(*net.TCPAddr).Port)
	stop = sync.OnceFunc(func() {
		cancel()
		_ = listener.Close()
		release()
	})
	go func() {
		select {
		case <-b.Done():
			stop()
		case <-ctx.Done():
		}
	}()
	go serve(listener, func(outside net.Conn) { b.relayIn(ctx, outside.(*net.TCPConn), port) })
	return listener.Addr().String(), stop, nil
}

// serve accepts connections until the listener is closed.
func serve(listener net.Listener, relay func(net.Conn)) {
	slots := make(chan struct{}, maxPublished)
	for {
		outside, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(50 * time.Millisecond) // a shortage of descriptors passes
			continue
		}
		select {
		case slots <- struct{}{}:
			go func() {
				relay(outside)
				<-slots
			}()
		default:
			_ = outside.Close()
		}
	}
}

func (b *Box) relayIn(ctx context.Context, outside *net.TCPConn, port int) {
	defer outside.Close()
	conn, err := b.DialInside(ctx, port)
	if err != nil {
		_ = outside.SetLinger(0) // a reset is the nearest thing to a refusal
		return
	}
	inside := conn.(gateway.Conn)
	abort := func() { _, _ = inside.Close(), outside.Close() }
	defer abort()
	defer context.AfterFunc(ctx, abort)()
	pass := func(to, from gateway.Conn) {
		if _, err := io.Copy(to, from); err != nil || to.CloseWrite() != nil {
			abort()
		}
	}
	var inward sync.WaitGroup
	inward.Go(func() { pass(inside, outside) })
	pass(outside, inside)
	inward.Wait()
}
