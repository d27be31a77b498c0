package mcpserver

import (
	"io"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestStandardInputGetsItsModeBack(t *testing.T) {
	var fds [2]int
	if err := unix.Pipe(fds[:]); err != nil {
		t.Fatal(err)
	}
	in, client := os.NewFile(uintptr(fds[0]), "in"), os.NewFile(uintptr(fds[1]), "client")
	defer in.Close()
	defer func(stdin *os.File) { os.Stdin = stdin }(os.Stdin)
	os.Stdin = in
	blocks := func() bool {
		flags, _ := unix.FcntlInt(uintptr(fds[0]), unix.F_GETFL, 0)
		return flags&unix.O_NONBLOCK == 0
	}
	polled, restore := polledStdin()
	go func() {
		defer client.Close()
		_, _ = client.WriteString("line")
	}()
	if got, err := io.ReadAll(polled); string(got) != "line" || err != nil || blocks() {
		t.Errorf("got %q, %v; it blocks: %v", got, err, blocks())
	}
	if restore(); !blocks() {
		t.Error("its next reader would find it changed")
	}
}
