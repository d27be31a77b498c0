package cli

import (
	"cmp"

	"github.com/mitten/mitten/internal/secrets/redact"
	"github.com/mitten/mitten/sandbox"
)

// teller reports each of a command's denials once.
type teller struct {
	redactor *redact.Redactor
	told     map[string]bool
	// stop waits until those that have happened are reported. After it, tell
	// is the caller's to use.
	stop func()
}

// tellDenials reports c's refused connections as they happen, so that a person
// learns why a program hangs or retries.
func tellDenials(c *sandbox.Cmd, redactor *redact.Redactor) *teller {
	t := &teller{redactor: redactor, told: map[string]bool{}}
	queue, ended, done := make(chan sandbox.Denial, 64), make(chan struct{}), make(chan struct{})
	c.OnDenial = func(d sandbox.Denial) {
		select {
		case queue <- d:
		default: // stderr is stalled; the command's exit lists it too
		}
	}
	go func() {
		defer close(done)
		for {
			select {
			case d := <-queue:
				t.tell(d)
			case <-ended:
				for range len(queue) {
					t.tell(<-queue)
				}
				return
			}
		}
	}()
	t.stop = func() {
		close(ended)
		<-done
	}
	return t
}

func (t *teller) tell(d sandbox.Denial) {
	if message := describeDenial(d); !t.told[message] {
		t.told[message] = true
		report(t.redactor.String(message), t.redactor.String(d.Hint))
	}
}

func describeDenial(d sandbox.Denial) string {
	if d.Kind == "spawn" {
		return "blocked starting another process"
	}
	deeds := map[string]string{
		"read": "reading", "hidden": "reading", "write": "writing to", "protected": "writing to", "rule": "writing to", "history": "changing",
		"exec": "running", "network": "a connection to",
	}
	return "blocked " + cmp.Or(deeds[d.Kind], "access to") + " " + d.Target
}
