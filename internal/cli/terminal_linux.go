package cli

import (
	"io"
	"os"
	"os/signal"
	"regexp"
	"sync"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/mitten/mitten/sandbox"
)

// relayTerminal puts those of c's streams that are terminals on a terminal of
// the sandbox's own, and relays between the two. The user's terminal never
// enters the sandbox, where a process could keep reading it or change its modes.
//
// Call finish once the sandbox has ended. It waits for the last output, gives
// the user's terminal back as it was, and returns the end of what was shown.
func relayTerminal(c *sandbox.Cmd) (finish func() (shown string)) {
	t := &sandbox.Terminal{Stdin: isTerminal(os.Stdin), Stdout: isTerminal(os.Stdout), Stderr: isTerminal(os.Stderr)}
	var screen *os.File
	switch {
	case t.Stdout:
		screen = os.Stdout
	case t.Stderr:
		screen = os.Stderr
	case t.Stdin:
		screen = os.Stdin // for the echo of what is typed
	default:
		return func() string { return "" }
	}
	if size, err := unix.IoctlGetWinsize(int(screen.Fd()), unix.TIOCGWINSZ); err == nil {
		t.Rows, t.Cols = size.Row, size.Col
	}
	stop, shown := func() {}, new(screenTail)
	t.Attach = func(master *os.File) { stop = relay(t, master, screen, shown) }
	c.Terminal = t
	return func() string {
		stop()
		return shown.String()
	}
}

// screenTail keeps the end of a terminal's output, where a command's last complaints are.
type screenTail struct{ data []byte }

const screenTailSize = 16 << 10

func (t *screenTail) Write(p []byte) (int, error) {
	t.data = append(t.data, p...)
	t.data = t.data[max(0, len(t.data)-screenTailSize):]
	return len(p), nil
}

// styles are the escape sequences with which programs colour a path on a terminal.
var styles = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\x1b\[[0-9;:?]*[A-Za-z]`) })

func (t *screenTail) String() string { return styles().ReplaceAllString(string(t.data), "") }

func relay(t *sandbox.Terminal, master, screen *os.File, shown io.Writer) (stop func()) {
	restore := func() {}
	if t.Stdin && inForeground() {
		// In a pipeline, other programs write to the screen and need their newlines.
		restore = makeRaw(!t.Stdout)
		rawScreen.Store(t.Stdout && t.Stderr)
		go func() { _, _ = io.Copy(master, os.Stdin) }()
	}

	resized := make(chan os.Signal, 1)
	signal.Notify(resized, unix.SIGWINCH)
	go func() {
		for range resized {
			copySize(master, screen)
		}
	}()

	drained := make(chan struct{})
	go func() {
		defer close(drained)
		// Both copies end with EIO when the last process lets the terminal go.
		// The second keeps the command from blocking if the screen went first.
		_, _ = io.Copy(io.MultiWriter(shown, screen), master)
		_, _ = io.Copy(io.Discard, master)
	}()

	return func() {
		<-drained
		signal.Stop(resized)
		close(resized)
		master.Close()
		restore()
		rawScreen.Store(false)
	}
}

// inForeground is false for a job started with &, which the kernel would stop
// as soon as it read the terminal or changed its modes.
func inForeground() bool {
	group, err := unix.IoctlGetUint32(unix.Stdin, unix.TIOCGPGRP)
	return err != nil || int(group) == unix.Getpgrp()
}

// makeRaw hands every key, Ctrl-C included, to the sandbox's terminal to interpret.
func makeRaw(keepNewlines bool) (restore func()) {
	saved, err := term.MakeRaw(unix.Stdin)
	if err != nil {
		return func() {}
	}
	if modes, err := unix.IoctlGetTermios(unix.Stdin, unix.TCGETS); err == nil && keepNewlines {
		modes.Oflag |= unix.OPOST
		_ = unix.IoctlSetTermios(unix.Stdin, unix.TCSETS, modes)
	}
	return func() { _ = term.Restore(unix.Stdin, saved) }
}

func copySize(master, screen *os.File) {
	size, err := unix.IoctlGetWinsize(int(screen.Fd()), unix.TIOCGWINSZ)
	if err != nil {
		return
	}
	// Unlike Fd, Control is safe while another goroutine closes the file.
	if conn, err := master.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { _ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, size) })
	}
}
