package cli

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// program returns a mitten command with a workspace and a home folder of its own.
func program(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), "mitten", args...)
	cmd.Dir = t.TempDir()
	cmd.Env = []string{"PATH=/usr/bin:/bin", "HOME=" + t.TempDir()}
	return cmd
}

// expect reads until want has appeared.
func expect(t *testing.T, r *bufio.Reader, want string) {
	t.Helper()
	var seen strings.Builder
	for !strings.HasSuffix(seen.String(), want) {
		b, err := r.ReadByte()
		if err != nil {
			t.Fatalf("the output ended with %q (%v), before %q", seen.String()[max(0, seen.Len()-500):], err, want)
		}
		seen.WriteByte(b)
	}
}

func wantExit(t *testing.T, cmd *exec.Cmd, want int) {
	t.Helper()
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != want {
		t.Errorf("ended with %v, want exit code %d", err, want)
	}
}

func TestRunForwardsSignals(t *testing.T) {
	for _, sig := range stopSignals() {
		cmd := program(t, "run", "sh", "-c", fmt.Sprintf("trap 'exit 42' %d; echo ready; while :; do sleep 0.05; done", sig))
		out := bufio.NewReader(must(cmd.StdoutPipe()))
		check(t, cmd.Start())
		expect(t, out, "ready")
		check(t, cmd.Process.Signal(sig))
		wantExit(t, cmd, 42)
	}
}

func TestMCPEndsCleanlyOnSIGTERM(t *testing.T) {
	cmd := program(t, "mcp")
	in, out := must(cmd.StdinPipe()), bufio.NewReader(must(cmd.StdoutPipe()))
	check(t, cmd.Start())
	must(io.WriteString(in, `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}`+"\n"))
	expect(t, out, `"name":"mitten"`)
	check(t, cmd.Process.Signal(syscall.SIGTERM))
	wantExit(t, cmd, 0)
}

func TestCallStopsOnSIGTERM(t *testing.T) {
	cmd := program(t, "call", "--json", "system:shell", "command=echo ready > fifo; sleep 300")
	out := bufio.NewReader(must(cmd.StdoutPipe()))
	check(t, unix.Mkfifo(cmd.Dir+"/fifo", 0o600))
	check(t, cmd.Start())
	must(os.ReadFile(cmd.Dir + "/fifo"))
	check(t, cmd.Process.Signal(syscall.SIGTERM))
	expect(t, out, `"ok":false`)
	wantExit(t, cmd, 1)
}

// startOnTerminal starts cmd as a shell would, with the streams that are not
// set yet on a new terminal. It returns the user's side, and its modes at the start.
func startOnTerminal(t *testing.T, cmd *exec.Cmd) (*os.File, *unix.Termios) {
	user := must(os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0))
	t.Cleanup(func() { user.Close() })
	fd := int(user.Fd())
	check(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	check(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 31, Col: 97}))
	tty := must(os.OpenFile(fmt.Sprint("/dev/pts/", must(unix.IoctlGetUint32(fd, unix.TIOCGPTN))), os.O_RDWR|unix.O_NOCTTY, 0))
	defer tty.Close()
	modes := must(unix.IoctlGetTermios(fd, unix.TCGETS))

	if cmd.Stdin, cmd.Stderr = tty, tty; cmd.Stdout == nil {
		cmd.Stdout = tty
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	check(t, cmd.Start())
	return user, modes
}

func TestRunOnATerminal(t *testing.T) {
	cmd := program(t, "run", "sh", "-c", `
		trap 'stty size' WINCH
		trap 'seq 20000; exit 3' INT
		stty size; read line; echo "got $line"
		while :; do sleep 0.05; done`)
	user, before := startOnTerminal(t, cmd)
	screen, fd := bufio.NewReader(user), int(user.Fd())

	expect(t, screen, "31 97")
	must(user.WriteString("hello\r"))
	expect(t, screen, "got hello\r\n")
	if during := must(unix.IoctlGetTermios(fd, unix.TCGETS)); during.Lflag&(unix.ICANON|unix.ISIG) != 0 {
		t.Error("the user's terminal is not raw")
	}

	check(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 40, Col: 120}))
	expect(t, screen, "40 120")

	must(user.WriteString("\x03"))
	expect(t, screen, "\r\n20000\r\n")
	wantExit(t, cmd, 3)
	if after := must(unix.IoctlGetTermios(fd, unix.TCGETS)); *after != *before {
		t.Errorf("the terminal's modes are %+v, want %+v", after, before)
	}
}

func TestRunKeepsAPipeOffTheTerminal(t *testing.T) {
	cmd := program(t, "run", "sh", "-c", "for fd in 0 1 2; do test -t $fd && echo $fd; done; trap '' HUP; sleep 300 &")
	var piped strings.Builder
	cmd.Stdout = &piped
	user, _ := startOnTerminal(t, cmd)
	// The process that is left holds the terminal open, and must not hold up the exit.
	expect(t, bufio.NewReader(user), "left running")
	wantExit(t, cmd, 0)
	if piped.String() != "0\n2\n" {
		t.Errorf("stdout got %q, want the two other streams, with plain newlines", piped.String())
	}
}

func TestRunOnATerminalExplainsABlockedPath(t *testing.T) {
	cmd := program(t, "run", "sh", "-c", "seq 9000; touch /usr/canary")
	user, _ := startOnTerminal(t, cmd)
	expect(t, bufio.NewReader(user), "mitten: blocked writing to /usr/canary\r\n  hint: ")
	wantExit(t, cmd, 1)
}
