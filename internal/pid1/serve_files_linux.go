//go:build amd64 || arm64

package pid1

import (
	"context"
	"sync"
	"time"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/stack"
)

// stuckAfter is how long a cancelled file operation has to end. The supervisor
// ends a sandbox that takes several times as long to answer.
const stuckAfter = 500 * time.Millisecond

// startFileOp runs even the smallest operation apart from the serving loop,
// since a slow file system can hold any system call for good.
func (s *server) startFileOp(m *wire.Message, serve func(ctx context.Context, mark uint64, request, data []byte) (reply, replyData []byte)) {
	ctx, cancel := context.WithCancel(context.Background())
	s.fileOps.Store(m.ID, cancel)
	var once sync.Once
	answer := func(reply *wire.Message) {
		once.Do(func() {
			s.fileOps.Delete(m.ID)
			s.reply(reply)
		})
	}
	// One that is left behind checks its context again before it puts a file in place.
	stop := context.AfterFunc(ctx, func() {
		time.Sleep(stuckAfter)
		answer(&wire.Message{ID: m.ID, Failure: &wire.Failure{Step: "the file system does not answer"}})
	})
	go func() {
		stack.Reserve()
		defer cancel()
		defer stop()
		body, data := serve(ctx, m.ID, m.Body, m.Data)
		answer(&wire.Message{ID: m.ID, Body: body, Data: data})
	}()
}
