//go:build amd64 || arm64

package pid1

import (
	"context"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
)

func TestAStuckFileOperationFailsAlone(t *testing.T) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	var ends [2]*wire.Conn
	for i := range ends {
		if ends[i], err = wire.NewConn(pair[i], 0); err != nil {
			t.Fatal(err)
		}
		defer ends[i].Close()
	}
	s, stuck := &server{conn: ends[0]}, make(chan struct{})
	defer close(stuck)
	s.startFileOp(&wire.Message{ID: 1}, func(context.Context, uint64, []byte, []byte) (_, _ []byte) { <-stuck; return })
	s.startFileOp(&wire.Message{ID: 2}, func(context.Context, uint64, []byte, []byte) (_, _ []byte) { return []byte("{}"), nil })
	if m, err := ends[1].Receive(); err != nil || m.ID != 2 || m.Failure != nil {
		t.Fatalf("beside it: %+v, %v", m, err)
	}
	cancel, _ := s.fileOps.Load(uint64(1))
	cancel.(context.CancelFunc)()
	if m, err := ends[1].Receive(); err != nil || m.ID != 1 || m.Failure == nil {
		t.Fatalf("once cancelled: %+v, %v", m, err)
	}
}
