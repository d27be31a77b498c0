package jobs

import (
	"bytes"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/box/backlog"
)

// Screen is what a person at a job's terminal would see.
type Screen struct {
	Text string
	Rows int
	// Alternate says that a full-screen program has it.
	Alternate bool
}

// terminal is the side of a job's terminal at which a person would sit.
type terminal struct {
	master *os.File
	read   chan struct{} // closed when all output has been

	mu       sync.Mutex
	emulator *emulator // nil once the job has ended
	last     Screen
}

// useTerminal puts all of a command's streams on a terminal, whose output is the job's stdout.
func (j *Job) useTerminal(c *box.Command) {
	size := *c.Terminal
	j.Output = new(backlog.Log)
	c.Env = slices.Insert(c.Env, 0, "TERM=xterm-256color")
	c.Terminal = &box.Terminal{Rows: size.Rows, Cols: size.Cols, Stdin: true, Stdout: true, Stderr: true, Attach: func(master *os.File) {
		t := &terminal{master: master, read: make(chan struct{}), emulator: newEmulator(int(size.Cols), int(size.Rows))}
		j.terminal = t
		go j.input.relay(t.emulator)
		go func() { _, _ = io.Copy(master, j.input) }() // a program need not read it all
		go func() {
			defer close(t.read)
			log := j.Output.Writer(0)
			// The screen first, so that whoever waits for output finds it drawn.
			_, _ = io.Copy(io.MultiWriter(t, log), master) // it ends with EIO when no process holds the terminal
			_ = log.Close()
		}()
	}}
}

// relay passes on the emulator's answers to a program's queries. It drops those for which there is no room.
func (in *inbox) relay(answers io.Reader) {
	buffer := make([]byte, 4<<10)
	for {
		n, err := answers.Read(buffer)
		if err != nil {
			return
		}
		_ = in.add(buffer[:n], false)
	}
}

// Write draws on the screen.
func (t *terminal) Write(data []byte) (n int, _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// A program's bytes must not end Mitten, whatever they do to the emulator.
	defer func() { _, n = recover(), len(data) }()
	return t.emulator.Write(data)
}

// close follows the job's end. It keeps the last screen, and frees the rest.
func (t *terminal) close() {
	// Another command may have opened the terminal, and hold it for good.
	_ = t.master.SetReadDeadline(time.Now().Add(5 * time.Second))
	<-t.read
	_ = t.master.Close()
	last := t.screen()
	t.mu.Lock()
	defer t.mu.Unlock()
	_ = t.emulator.Close()
	t.last, t.emulator = last, nil
}

func (t *terminal) screen() Screen {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.emulator == nil {
		return t.last
	}
	return t.emulator.screen()
}

// Screen returns the job's screen, if it has a terminal.
func (j *Job) Screen() (Screen, bool) {
	if j.terminal == nil {
		return Screen{}, false
	}
	return j.terminal.screen(), true
}

// typed turns text into keys: Enter sends a CR, and Ctrl-D ends the input.
func typed(text []byte, end bool) []byte {
	keys := bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\r")), []byte("\n"), []byte("\r"))
	if end && len(keys) > 0 && !bytes.HasSuffix(keys, []byte("\r")) {
		keys = append(keys, 4) // The first only hands over the unfinished line.
	}
	if end {
		keys = append(keys, 4)
	}
	return keys
}
