package headstart

import (
	"testing"

	"github.com/mitten/mitten/internal/pid1"
)

func TestTheNameIsThatOfPID1(t *testing.T) {
	if name != pid1.Name {
		t.Errorf("no sandbox would take a process named %s", name)
	}
}
