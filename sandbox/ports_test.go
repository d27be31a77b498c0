//go:build linux

package sandbox_test

import (
	"bufio"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/sandbox"
)

func TestAPortInsideCanBeDialledAndPublished(t *testing.T) {
	sb := start(t, policy.ForTools(t.TempDir()))
	address, stop, err := sb.Publish(8000, 0)
	if !box.KindOf(isolation).Ports {
		_, dialErr := sb.Dial(t.Context(), 8000)
		if err == nil || dialErr == nil || !strings.Contains(err.Error(), "no command can listen") {
			t.Errorf("got %v and %v", err, dialErr)
		}
		return
	}
	must(t, err)
	said, stdout := io.Pipe()
	server := sb.Command(t.Context(), "python3", "-uc", `import socket
s = socket.create_server(("127.0.0.1", 8000)); print()
while True:
    with s.accept()[0] as c: c.sendall(b"inside")`)
	server.Stdout = stdout
	must(t, server.Start())
	go func() { stdout.CloseWithError(server.Wait()) }()
	_, err = bufio.NewReader(said).ReadString('\n')
	must(t, err)

	reads := func(conn net.Conn, err error) {
		t.Helper()
		must(t, err)
		defer conn.Close()
		if text, _ := io.ReadAll(conn); string(text) != "inside" {
			t.Errorf("got %q", text)
		}
	}
	reads(sb.Dial(t.Context(), 8000))
	reads(net.Dial("tcp", address))
	stop()
	if conn, err := net.Dial("tcp", address); err == nil {
		_ = conn.Close()
		t.Error("the port outlasts stop")
	}
}

func TestATerminalNeedsSomeoneToTakeIt(t *testing.T) {
	cmd := start(t, policy.ForTools(t.TempDir())).Command(t.Context(), "true")
	cmd.Terminal = &sandbox.Terminal{Stdout: true}
	if err := cmd.Run(); err == nil || !strings.Contains(err.Error(), "needs Attach") {
		t.Errorf("got %v", err)
	}
}
