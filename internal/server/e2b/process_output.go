package e2b

import (
	"bytes"
	"fmt"
	"slices"
	"sync"
)

// maxMissed bounds the output that a command keeps while no client is connected. Each piece costs pieceCost more.
const maxMissed, pieceCost = 1 << 20, 128

// A broadcast hands a command's output to each client that is connected. The command waits for
// the slowest. With no client it runs on, and the next one gets the latest of what was missed.
type broadcast struct {
	terminal bool

	mu            sync.Mutex
	listeners     []*listener
	missed        []processOutput
	size, dropped int
}

type listener struct {
	output chan processOutput
	// left must be closed when it takes no more.
	left chan struct{}
}

func (o processOutput) size() int { return len(o.Stdout) + len(o.Stderr) + len(o.Pty) }

func (b *broadcast) piece(data []byte, stderr bool) processOutput {
	if b.terminal {
		return processOutput{Pty: data}
	} else if stderr {
		return processOutput{Stderr: data}
	}
	return processOutput{Stdout: data}
}

// listen returns a new listener, and the output that comes before all that it will hear.
func (b *broadcast) listen() (*listener, []processOutput) {
	b.mu.Lock()
	defer b.mu.Unlock()
	l, missed := &listener{make(chan processOutput), make(chan struct{})}, b.missed
	if b.dropped > 0 {
		missed = slices.Insert(missed, 0, b.piece(fmt.Appendf(nil, "[mitten: %d bytes of output were dropped while no client was connected]\n", b.dropped), true))
	}
	b.listeners, b.missed, b.size, b.dropped = append(slices.DeleteFunc(b.listeners, (*listener).hasLeft), l), nil, 0, 0
	return l, missed
}

func (l *listener) hasLeft() bool {
	select {
	case <-l.left:
		return true
	default:
		return false
	}
}

func (b *broadcast) send(o processOutput) {
	b.mu.Lock()
	defer b.mu.Unlock()
	heard := false
	for _, l := range b.listeners {
		select {
		case l.output <- o:
			heard = true
		case <-l.left:
		}
	}
	if heard {
		return
	}
	b.missed, b.size = append(b.missed, o), b.size+o.size()+pieceCost
	for b.size > maxMissed {
		b.size, b.dropped = b.size-b.missed[0].size()-pieceCost, b.dropped+b.missed[0].size()
		b.missed[0], b.missed = processOutput{}, b.missed[1:]
	}
}

// outputStream is a command's stdout or stderr.
type outputStream struct {
	to     *broadcast
	stderr bool
}

func (s outputStream) Write(data []byte) (int, error) {
	for part := range slices.Chunk(data, 64<<10) {
		s.to.send(s.to.piece(bytes.Clone(part), s.stderr))
	}
	return len(data), nil
}
