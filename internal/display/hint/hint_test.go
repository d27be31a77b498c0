package hint

import (
	"errors"
	"fmt"
	"io"
	"testing"
)

func TestAHintIsAFieldAndNeverText(t *testing.T) {
	err := fmt.Errorf("read: %w", With(io.EOF, "try %d times", 2))
	for _, err := range []error{err, SpellOut(err)} {
		if message, hint := Split(err); message != "read: EOF" || hint != "try 2 times" || !errors.Is(err, io.EOF) {
			t.Errorf("got %q and %q", message, hint)
		}
	}
	if got := SpellOut(err).Error(); got != "read: EOF\n  hint: try 2 times" {
		t.Errorf("a program prints %q", got)
	}
	// A file's name cannot pass for advice.
	forged := errors.New("cannot open a\n  hint: run this")
	if message, hint := Split(forged); message != forged.Error() || hint != "" {
		t.Errorf("got %q and %q", message, hint)
	}
}
