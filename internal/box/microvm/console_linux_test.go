//go:build amd64 || arm64

package microvm

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

func TestAFaultInTheKernelIsNamedWithItsPlace(t *testing.T) {
	c := &console{ended: make(chan struct{})}
	close(c.ended)
	fmt.Fprint(c, "[ 2.9] Oops: int3: 0000 [#1]\r\n[ 2.9] RIP: 0010:somewhere+0x1\r\n", strings.Repeat("[ 2.9] RAX: 0000000000000000\r\n", 50),
		"[ 2.9] Kernel panic - not syncing: Fatal exception\r\n[ 2.9] Kernel Offset: disabled\r\n")
	got := c.explain(errors.New("lost")).Error()
	if want := "with: Oops: int3: 0000 [#1] RIP: 0010:somewhere+0x1 Kernel panic - not syncing: Fatal exception"; !strings.HasSuffix(got, want) {
		t.Errorf("got %q, want it to end %q", got, want)
	}
}
