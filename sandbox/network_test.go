//go:build linux

package sandbox_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/sandbox"
)

// webServer answers every request with a text, and returns its port.
func webServer(t *testing.T, text string) int {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, text) }))
	t.Cleanup(server.Close)
	return server.Listener.Addr().(*net.TCPAddr).Port
}

func tcpServer(t testing.TB, serve func(net.Conn)) int {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return listener.Addr().(*net.TCPAddr).Port
}

// closedPort returns one that refuses connections. It stays bound, so that no other test's server gets it.
func closedPort(t *testing.T) int {
	t.Helper()
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	must(t, unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	address, err := unix.Getsockname(fd)
	must(t, err)
	return address.(*unix.SockaddrInet4).Port
}

// allowing returns a policy that allows one host and port. Names under .test lead to the host's loopback.
func allowing(t testing.TB, host string, port int) policy.Policy {
	t.Helper()
	p := policy.ForTools(t.TempDir()).WithNetwork(policy.Network{Allow: []policy.Destination{{Host: host, Port: port}}})
	p.Hosts = map[string]string{"svc.test": "127.0.0.1", "other.test": "127.0.0.1"}
	return p
}

// refusals runs a script, and returns the network targets that it was refused.
func refusals(t *testing.T, box *sandbox.Sandbox, script string) string {
	t.Helper()
	cmd := box.Command(t.Context(), "bash", "-c", script)
	_ = cmd.Run()
	return targets(t, cmd)
}

func targets(t *testing.T, cmd *sandbox.Cmd) string {
	t.Helper()
	var list []string
	for _, d := range cmd.Denials() {
		if d.Kind != "network" || !strings.Contains(d.Hint, "--net") && !strings.HasSuffix(d.Target, "/udp") {
			t.Errorf("denial: %+v", d)
		}
		if d.Shared {
			d.Target += " (shared)"
		}
		list = append(list, d.Target)
	}
	return strings.Join(list, ", ")
}

func TestClientsReachAnAllowedHost(t *testing.T) {
	port := webServer(t, "reply")
	p := allowing(t, "svc.test", port)
	put(t, p.Workspace, "get.go", `package main
import ("io"; "net/http"; "os")
func main() { r, err := http.Get(os.Args[1]); if err != nil { panic(err) }; io.Copy(os.Stdout, r.Body) }`)
	build := exec.Command("go", "build", "get.go")
	build.Dir = p.Workspace
	must(t, build.Run())
	box := start(t, p)
	for _, script := range []string{
		`curl -sS http://svc.test:PORT/`,
		`curl -sS http://SVC.test.:PORT/`,
		`./get http://svc.test:PORT/`,
		`node -e 'fetch("http://svc.test:PORT/").then(r => r.text()).then(console.log)'`,
		`python3 -c "import socket; s = socket.create_connection(('svc.test', PORT)); s.send(b'GET / HTTP/1.0\r\nHost: svc.test\r\n\r\n'); print(s.makefile().read()[-5:])"`,
		`read address _ < <(getent ahostsv4 svc.test) && getent hosts svc.test >/dev/null && curl -sS -H 'Host: svc.test' http://$address:PORT/`,
		`read address _ < <(getent hosts svc.test) && curl -sS -H 'Host: svc.test' "http://[::ffff:$address]:PORT/"`,
	} {
		prints(t, box, strings.ReplaceAll(script, "PORT", strconv.Itoa(port)), "reply")
	}
	if got := refusals(t, box, fmt.Sprintf(`node -e 'fetch("http://other.test:%d/")'`, port)); got != "other.test" {
		t.Errorf("Node was refused %q", got)
	}
	prints(t, box, "env | grep -ci _proxy || :", "0")
}

// The addresses here are refused by the policy alone, so none is ever dialled.
func TestRefusalsAreReported(t *testing.T) {
	port, closed := webServer(t, "reply"), webServer(t, "canary")
	box := start(t, allowing(t, "svc.test", port))
	if declared(t, "every refusal") {
		fails(t, box, fmt.Sprintf("exec 3<>/dev/tcp/svc.test/%d", closed), "Connection refused")
		if got := refusals(t, box, fmt.Sprintf("curl -s svc.test:%[1]d other.test:%[1]d", port)); got != "other.test" {
			t.Errorf("refused %q", got)
		}
		return
	}
	for script, want := range map[string]string{
		fmt.Sprintf("curl -sf svc.test:%d", port):    "",
		fmt.Sprintf("curl -s svc.test:%d", closed):   fmt.Sprintf("svc.test:%d", closed),
		fmt.Sprintf("curl -s other.test:%d", port):   "other.test",
		fmt.Sprintf("curl -s 127.0.0.1:%d", port):    fmt.Sprintf("localhost:%d", port),
		"curl -s 192.0.2.1:81; curl -s 192.0.2.1:81": "192.0.2.1:81",
		"curl -s '[2001:db8::1]:81'":                 "[2001:db8::1]:81",
		"echo >/dev/udp/192.0.2.1/53":                "192.0.2.1:53/udp",
	} {
		// Other hosts' addresses are tried only from an empty network namespace.
		if strings.Contains(want, "192.0.2.1") || strings.Contains(want, "2001:db8") {
			if declared(t, "namespaces") {
				continue
			}
		}
		if got := refusals(t, box, script); got != want {
			t.Errorf("%s: refused %q, want %q", script, got, want)
		}
	}
	fails(t, box, fmt.Sprintf("exec 3<>/dev/tcp/svc.test/%d", closed), "Permission denied")
	if got := refusals(t, start(t, policy.ForTools(t.TempDir())), fmt.Sprint("curl -s svc.test:", port)); got != "svc.test" {
		t.Errorf("with no network, refused %q", got)
	}
}

func TestRefusalsGoToTheirOwnCommand(t *testing.T) {
	if declared(t, "every refusal") {
		return
	}
	box := start(t, policy.ForTools(t.TempDir()))
	beside := box.Command(t.Context(), "bash", "-c", "until test -e done; do sleep .01; done")
	must(t, beside.Start())
	if got := refusals(t, box, "curl -s one.test"); got != "one.test" {
		t.Errorf("refused %q", got)
	}
	succeeds(t, box, "(until test -e go; do sleep .01; done; curl -s two.test; touch done) >/dev/null 2>&1 &")
	succeeds(t, box, "touch go")
	must(t, beside.Wait())
	if got := targets(t, beside); got != "two.test (shared)" {
		t.Errorf("the command beside them was refused %q", got)
	}
}

// The last request is for when the server began to listen in the midst of the one before, which then counts as refused.
const serveInside = `echo inside >index.html; python3 -m http.server --bind 0.0.0.0 %[1]d >/dev/null 2>&1 &
until test "$(curl -s localhost:%[1]d)" = inside; do sleep .02; done; curl -s localhost:%[1]d >/dev/null`

func TestAServerInsideKeepsItsPort(t *testing.T) {
	if declared(t, "loopback") {
		return
	}
	port := webServer(t, "outside")
	box := start(t, allowing(t, "svc.test", port))
	serve := fmt.Sprintf(serveInside, port)
	if got := refusals(t, box, serve); got != "" {
		t.Errorf("waiting for the server was reported as a refusal of %s", got)
	}
	prints(t, box, fmt.Sprintf("curl -sS 127.0.0.1:%[1]d svc.test:%[1]d", port), "inside\noutside")
}

func TestAServerInsideGetsNoConnectionToAHostOutside(t *testing.T) {
	if declared(t, "loopback") {
		return
	}
	// It listens on every address, without SO_REUSEADDR, and says who gets a connection to each host.
	const script = `python3 -ISc "
import select, socket
server = socket.socket(); server.bind(('0.0.0.0', %[1]d)); server.listen(); server.setblocking(False)
for host in '127.0.0.1', 'svc.test':
    try: client = socket.create_connection((host, %[1]d))
    except OSError: print('nobody'); continue
    ready = select.select([server, client], [], [])[0]
    print('inside' if server in ready and server.accept() else client.recv(9).decode())"`
	greet := func(conn net.Conn) { fmt.Fprint(conn, "outside") }
	allowed, unlisted := tcpServer(t, greet), tcpServer(t, greet)
	box := start(t, allowing(t, "svc.test", allowed))
	if declared(t, "shared port") {
		fails(t, box, fmt.Sprintf(script, allowed), "Address already in use")
		prints(t, box, fmt.Sprintf("cat </dev/tcp/svc.test/%d", allowed), "outside")
	} else {
		prints(t, box, fmt.Sprintf(script, allowed), "inside\noutside")
	}
	if !declared(t, "unlisted port") {
		prints(t, box, fmt.Sprintf(script, unlisted), "inside\nnobody")
	}
}

func TestLocalhost(t *testing.T) {
	port, closed := webServer(t, "outside"), webServer(t, "canary")
	box := start(t, allowing(t, "localhost", port))
	prints(t, box, fmt.Sprintf("curl -sS localhost:%[1]d 127.0.0.1:%[1]d", port), "outsideoutside")
	fails(t, box, fmt.Sprintf("exec 3<>/dev/tcp/localhost/%d", closed), "Connection refused")
	if !declared(t, "loopback") && !declared(t, "localhost port") {
		succeeds(t, box, fmt.Sprintf(serveInside, port))
	}
	if p := policy.ForTools(t.TempDir()).AllowLocalhost(); !refused(t, "any port", p) {
		prints(t, start(t, p), fmt.Sprintf("curl -sS localhost:%d", closed), "canary")
	}
	fails(t, start(t, policy.ForTools(t.TempDir()).AllowFullNetwork()), fmt.Sprintf("exec 3<>/dev/tcp/localhost/%d", closed), "Connection refused")
}

func TestAnyTCPProtocolIsCarried(t *testing.T) {
	port := tcpServer(t, func(conn net.Conn) {
		fmt.Fprint(conn, "hello ")
		n, _ := io.Copy(io.Discard, conn)
		fmt.Fprint(conn, n)
	})
	closed := closedPort(t)
	p := allowing(t, "svc.test", policy.AnyPort)
	if refused(t, "any port", p) {
		p.Network.Allow = []policy.Destination{{Host: "svc.test", Port: port}, {Host: "svc.test", Port: closed}}
	}
	box := start(t, p)
	prints(t, box, fmt.Sprintf(`python3 -c "
import concurrent.futures, socket
def talk(_):
    s = socket.create_connection(('svc.test', %d), timeout=60)
    greeting = s.recv(6)
    s.sendall(bytes(300000))
    s.shutdown(socket.SHUT_WR)
    return (greeting + s.recv(9)).decode()
print(*set(concurrent.futures.ThreadPoolExecutor(20).map(talk, range(200))))"`, port), "hello 300000")

	if declared(t, "failed connect") {
		fails(t, box, fmt.Sprintf("cat </dev/tcp/svc.test/%d", closed), "Connection reset")
	} else {
		fails(t, box, fmt.Sprintf("exec 3<>/dev/tcp/svc.test/%d", closed), "Connection refused")
	}
}

func TestNamesAndConnectionsAreBounded(t *testing.T) {
	var open, most atomic.Int64
	port := tcpServer(t, func(conn net.Conn) {
		most.Store(max(most.Load(), open.Add(1)))
		_, _ = io.Copy(io.Discard, conn)
		open.Add(-1)
	})
	box := start(t, allowing(t, "*.test", port).WithTimeout(10*time.Minute))
	const count = `python3 -c "
import socket
held = []
try:
    for i in range(5000): held.append(%s)
except OSError: print(len(held))"`
	if declared(t, "failed connect") { // one too many waits its turn instead
		succeeds(t, box, fmt.Sprintf("ulimit -n 2000; for i in {1..1030}; do exec {fd}<>/dev/tcp/svc.test/%d; done; sleep 600 &", port))
		eventually(t, "1024 connections", func() bool { return open.Load() >= 1024 })
		defer func() {
			if most.Load() > 1024 {
				t.Errorf("%d connections were open", most.Load())
			}
		}()
	} else {
		prints(t, box, fmt.Sprintf(count, fmt.Sprintf("socket.create_connection(('svc.test', %d))", port)), "1024")
	}
	prints(t, box, fmt.Sprintf(count, "socket.gethostbyname(f'n{i}.test')"), "4095")
}

// BenchmarkBulkTransfer downloads 1 GiB with the same client through the
// gateway and straight over loopback, in turn, and reports both medians.
func BenchmarkBulkTransfer(b *testing.B) {
	const size = 1 << 30
	port := tcpServer(b, func(conn net.Conn) {
		_, _ = conn.Read(make([]byte, 1024))
		fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n", size)
		for chunk, left := make([]byte, 1<<20), size; left > 0; left -= len(chunk) {
			_, _ = conn.Write(chunk)
		}
	})
	box := start(b, allowing(b, "svc.test", port))
	speed := func(run func() error) float64 {
		began := time.Now()
		must(b, run())
		return size / time.Since(began).Seconds() / (1 << 20)
	}
	var through, direct []float64
	for b.Loop() {
		through = append(through, speed(box.Command(b.Context(), "curl", "-s", fmt.Sprint("svc.test:", port)).Run))
		direct = append(direct, speed(exec.Command("curl", "-s", "--noproxy", "*", fmt.Sprint("127.0.0.1:", port)).Run))
	}
	slices.Sort(through)
	slices.Sort(direct)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(through[len(through)/2], "MiB/s-gateway")
	b.ReportMetric(direct[len(direct)/2], "MiB/s-direct")
	b.ReportMetric(through[len(through)/2]/direct[len(direct)/2], "ratio")
}
