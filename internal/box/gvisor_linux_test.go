//go:build amd64 || arm64

package box

import (
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/gvisor"
	"github.com/mitten/mitten/internal/box/stream"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/policy"
)

func runsc(t testing.TB) string {
	path := os.Getenv("MITTEN_TEST_RUNSC")
	if path == "" {
		t.Skip("MITTEN_TEST_RUNSC is not set: run scripts/test")
	}
	return path
}

func startGuest(t testing.TB, p policy.Policy) *Box {
	t.Helper()
	b, err := Start(t.Context(), p, Options{Isolation: "gvisor", GVisor: gvisor.Runtime{Path: runsc(t)}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = b.Close() })
	return b
}

func bash(t testing.TB, b *Box, script string) string {
	t.Helper()
	var out strings.Builder
	p, err := b.Spawn(t.Context(), Command{Args: []string{"bash", "-c", script}, Stdout: &out, Stderr: &out, Timeout: 2 * time.Minute})
	if err == nil {
		_, err = p.Wait()
	}
	if err != nil {
		t.Fatalf("%s: %v", script, err)
	}
	return strings.TrimSpace(out.String())
}

func TestGVisorRefusesAnUnsafeRuntime(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	if err := os.Symlink(runsc(t), dir+"/runsc"); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(outside+"/script", []byte("#!/bin/sh\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	for want, runtime := range map[string]gvisor.Runtime{
		"a sandbox may write the gVisor runtime": {Path: dir + "/runsc"},
		"not a statically linked program":        {Path: outside + "/script"},
		"no such file or directory":              {Path: outside + "/missing"},
		"give an absolute path":                  {Path: "runsc"},
		"--network would change":                 {Path: runsc(t), Flags: []string{"--network=host"}},
		"--directfs would change":                {Path: runsc(t), Flags: []string{"-directfs"}},
		"not defined: -nonsense":                 {Path: runsc(t), Flags: []string{"--nonsense"}},
	} {
		if _, err := Start(t.Context(), policy.ForTools(dir), Options{Isolation: "gvisor", GVisor: runtime}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", runtime, err, want)
		}
	}
	// The control: the same link where no sandbox writes, and a flag that is the user's to give.
	b, err := Start(t.Context(), policy.ForTools(outside), Options{
		Isolation: "gvisor", GVisor: gvisor.Runtime{Path: dir + "/runsc", Flags: []string{"--platform=ptrace"}},
	})
	if err != nil {
		t.Fatal(err)
	}
	_ = b.Close()
}

func TestGVisorsCacheOutlivesNoGuard(t *testing.T) {
	dir := t.TempDir()
	b := startGuest(t, policy.ForTools(dir).Hide("later/key", "other"))
	if err := os.WriteFile(dir+"/.mcp.json", []byte("theirs"), 0o644); err != nil {
		t.Fatal(err)
	}
	if got := bash(t, b, "mkdir later .cursor && tee later/key other <<<mine"); got != "mine" {
		t.Fatalf("control: %s", got)
	}
	for script, want := range map[string]string{
		"echo x >.mcp.json": "Read-only", "echo x >.cursor/mcp.json": "Read-only", "cat .mcp.json": "theirs", "mv later moved": "busy",
		"cat later/key": "Permission denied", "cat other": "Permission denied", "rm other": "busy",
	} {
		if got := bash(t, b, script); !strings.Contains(got, want) {
			t.Errorf("%s: %q lacks %q", script, got, want)
		}
	}
}

// A current runtime makes these with openat2.
func TestGVisorLinksAndMountsFiles(t *testing.T) {
	file := t.TempDir() + "/granted"
	if err := os.WriteFile(file, []byte("text"), 0o644); err != nil {
		t.Fatal(err)
	}
	b := startGuest(t, policy.ForTools(t.TempDir()).AllowRead(file))
	if got := bash(t, b, "cp "+file+" a && ln a b && ln -s b c && touch -hd @1000 c && cat c && stat -c ' %h' a && stat -c %Y c"); got != "text 2\n1000" {
		t.Errorf("got %q", got)
	}
}

// stalled takes nothing until it is let go.
type stalled struct {
	release chan struct{}
	n       int
}

func (s *stalled) Write(p []byte) (int, error) {
	<-s.release
	s.n += len(p)
	return len(p), nil
}

func TestGVisorStreams(t *testing.T) {
	b := startGuest(t, policy.ForTools(t.TempDir()))
	t.Run("output that nobody reads yet stops nothing, and none is lost", func(t *testing.T) {
		for _, size := range []int{200_000, 3_000_000} { // one fits in the buffers on the way
			out := &stalled{release: make(chan struct{})}
			p, err := b.Spawn(t.Context(), Command{Args: []string{"bash", "-c", fmt.Sprintf("sleep 600 & head -c %d /dev/zero", size)}, Stdout: out})
			if err != nil {
				t.Fatal(err)
			}
			beside := bash(t, b, "echo a; echo b >&2; echo c")
			close(out.release)
			if exit, err := p.Wait(); err != nil || out.n != size || len(exit.Left) != 1 || beside != "a\nb\nc" {
				t.Errorf("%d of %d bytes, %+v, %v; beside it: %q", out.n, size, exit, err, beside)
			}
		}
	})
	t.Run("a reader that has gone is a broken pipe", func(t *testing.T) {
		reader, writer, _ := os.Pipe()
		_ = reader.Close()
		defer writer.Close()
		p, err := b.Spawn(t.Context(), Command{Args: []string{"yes"}, Stdout: writer, Timeout: 2 * time.Minute})
		if err != nil {
			t.Fatal(err)
		}
		if exit, err := p.Wait(); err != nil || exit.Code != 128+int(unix.SIGPIPE) {
			t.Errorf("%+v, %v", exit, err)
		}
	})
	t.Run("a terminal has a size, which follows ours", func(t *testing.T) {
		var master *os.File
		_, err := b.Spawn(t.Context(), Command{
			Args:     []string{"bash", "-c", `stty size; read line; until test "$(stty size)" = "40 100"; do sleep .05; done; echo "[$line]"`},
			Terminal: &Terminal{Rows: 24, Cols: 80, Stdin: true, Stdout: true, Stderr: true, Attach: func(f *os.File) { master = f }},
		})
		if err != nil {
			t.Fatal(err)
		}
		defer master.Close()
		_ = master.SetDeadline(time.Now().Add(2 * time.Minute))
		var shown []byte
		await := func(text string) {
			for buffer := make([]byte, 100); !strings.Contains(string(shown), text); {
				n, err := master.Read(buffer)
				if shown = append(shown, buffer[:n]...); err != nil {
					t.Fatalf("%q lacks %q: %v", shown, text, err)
				}
			}
		}
		await("24 80\r\n")
		raw, _ := master.SyscallConn()
		_ = raw.Control(func(fd uintptr) { _ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: 40, Col: 100}) })
		_, _ = master.WriteString("typed\r")
		await("[typed]")
	})
}

// Nothing connects to these addresses: a bind shows whether PID 1 listens there.
func TestGVisorListensOnListedAddresses(t *testing.T) {
	listed := []policy.Destination{{Host: "192.0.2.1", Port: 81}, {Host: "2001:db8::1", Port: 81}}
	b := startGuest(t, policy.ForTools(t.TempDir()).WithNetwork(policy.Network{Allow: listed}))
	got := bash(t, b, `/usr/bin/python3 -c "
import errno, socket
for host in '192.0.2.1', '2001:db8::1', '192.0.2.2':
    try: socket.socket(socket.AF_INET6 if ':' in host else socket.AF_INET).bind((host, 81))
    except OSError as error: print(errno.errorcode[error.errno])"`)
	if got != "EADDRINUSE\nEADDRINUSE\nEADDRNOTAVAIL" {
		t.Errorf("got %q", got)
	}
}

// BenchmarkGVisor times the same work under gVisor and under namespaces, in turn, and reports both medians.
func BenchmarkGVisor(b *testing.B) {
	p := policy.ForTools(b.TempDir())
	kinds := []Options{{Isolation: "gvisor", GVisor: gvisor.Runtime{Path: runsc(b)}}, {Isolation: "namespaces"}}
	start := func(o Options) *Box {
		box, err := Start(b.Context(), p, o)
		if err != nil {
			b.Fatal(err)
		}
		return box
	}
	for _, c := range [][2]string{{"start", ""}, {"bash", ":"}, {"python", "/usr/bin/python3 -c pass"}, {"output", "head -c 16M /dev/zero"}} {
		b.Run(c[0], func(b *testing.B) {
			warm := []*Box{start(kinds[0]), start(kinds[1])}
			defer warm[0].Close()
			defer warm[1].Close()
			var times [2][]time.Duration
			for b.Loop() {
				for i, o := range kinds {
					began := time.Now()
					if c[1] == "" {
						_ = start(o).Close()
					} else {
						bash(b, warm[i], c[1])
					}
					times[i] = append(times[i], time.Since(began))
				}
			}
			b.ReportMetric(0, "ns/op")
			for i, o := range kinds {
				slices.Sort(times[i])
				b.ReportMetric(times[i][len(times[i])/2].Seconds()*1000, "ms/"+o.Isolation)
			}
		})
	}
}

// Here the test speaks for PID 1, and claims connections that no listener inside would have seen.
func TestGVisorsPID1GainsNoConnection(t *testing.T) {
	var addresses [2]*net.TCPAddr
	accepted := make(chan int, 10)
	for i := range addresses {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		addresses[i] = listener.Addr().(*net.TCPAddr)
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				accepted <- i
				_, _ = io.WriteString(conn, "hello\n")
				_ = conn.Close()
			}
		}()
	}
	open, shut := addresses[0], addresses[1]
	b := startGuest(t, policy.ForTools(t.TempDir()).WithNetwork(policy.Network{Allow: []policy.Destination{{Host: "127.0.0.1", Port: open.Port}}}))
	if _, err := b.table.(*stream.Guest).Take(&wire.Message{Op: wire.OpConnect, Data: []byte(shut.String()), Streams: []uint64{1001}}); err != nil {
		t.Fatal(err)
	}
	refused := func() bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		return len(b.unreported) == 1 && b.unreported[0].Target == shut.String()
	}
	for deadline := time.Now().Add(time.Minute); !refused(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the connection was never refused")
		}
	}
	if got := bash(t, b, fmt.Sprintf("cat </dev/tcp/127.0.0.1/%d", open.Port)); got != "hello" || <-accepted != 0 || len(accepted) > 0 {
		t.Errorf("the allowed port said %q, or the other was reached", got)
	}
	for name, m := range map[string]*wire.Message{
		"no stream":       {Op: wire.OpConnect},
		"one of ours":     {Op: wire.OpConnect, Streams: []uint64{1002}},
		"a very long one": {Op: wire.OpQuery, Streams: []uint64{1003}, Data: make([]byte, 1233)},
	} {
		if _, err := b.table.(*stream.Guest).Take(m); err == nil {
			t.Errorf("a request with %s was taken", name)
		}
	}
}
