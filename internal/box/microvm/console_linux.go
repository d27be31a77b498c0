//go:build amd64 || arm64

package microvm

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/display"
)

// A console keeps this many of its last bytes, and an error shows fewer.
const keptBytes, shownBytes = 16 << 10, 600

// A console holds the end of what a guest's kernel, QEMU and virtiofsd have printed. A guest can print anything.
type console struct {
	// ended is closed when no more can come.
	ended chan struct{}

	mu   sync.Mutex
	text []byte
}

func (c *console) Write(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.text = append(c.text, data...)
	c.text = c.text[max(0, len(c.text)-keptBytes):]
	return len(data), nil
}

func (c *console) clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.text = nil
}

func (c *console) holds(text string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return bytes.Contains(c.text, []byte(text))
}

// explain words the end of a machine that has just been killed.
func (c *console) explain(cause error) error {
	select {
	case <-c.ended:
	case <-time.After(wire.StopTimeout):
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	text := c.text
	// What follows a panic's reason is a trace of the panic itself.
	if at := bytes.LastIndex(text, []byte("Kernel panic")); at >= 0 {
		reason, _, _ := bytes.Cut(text[at:], []byte("\n"))
		text = text[:at+len(reason)]
		// After a fault in the kernel, a dump of registers would push out what it was and where.
		if fault := regexp.MustCompile(`(Oops|PANIC|RIP): .*`).FindAll(text, 2); len(fault) == 2 {
			text = bytes.Join(append(fault, reason), []byte(" "))
		}
	}
	words := strings.Join(strings.Fields(string(text[max(0, len(text)-shownBytes):])), " ")
	if words == "" {
		return fmt.Errorf("its virtual machine stopped: %w", cause)
	}
	return fmt.Errorf("its virtual machine stopped: %w; the console ends with: %s", cause, display.Printable(words, shownBytes))
}
