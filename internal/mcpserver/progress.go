package mcpserver

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mitten/mitten/tool"
)

// heartbeat is what a sign of life adds to the progress. The protocol wants
// each figure above the last, and a tool's own must still fit above ours.
const heartbeat = 1e-6

// reportProgress passes on what a tool reports, and otherwise tells the client
// that the call is alive, which lets it extend its own time limit. Nothing is
// sent once stop has returned.
func (s *server) reportProgress(ctx context.Context, client *mcp.ServerSession, token any) (_ context.Context, stop func()) {
	reports, ended := make(chan tool.Progress, 64), make(chan struct{})
	var reporting sync.WaitGroup
	reporting.Go(func() {
		start, ticker := time.Now(), time.NewTicker(s.progressEvery)
		defer ticker.Stop()
		last := tool.Progress{Done: -heartbeat}
		send := func(p tool.Progress) {
			p.Done = max(p.Done, last.Done+heartbeat)
			last = p
			// A lost notice harms nothing, and a broken stream ends the call anyway.
			_ = client.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: token, Progress: p.Done, Total: p.Total, Message: p.Message})
		}
		for {
			select {
			case p := <-reports:
				send(p)
				ticker.Reset(5 * s.progressEvery)
			case <-ticker.C:
				send(tool.Progress{Done: heartbeat, Total: last.Total, Message: fmt.Sprintf("running for %v", time.Since(start).Round(time.Second))})
			case <-ended:
				for range len(reports) {
					send(<-reports)
				}
				return
			}
		}
	})
	listening := tool.WithProgress(ctx, func(p tool.Progress) {
		select {
		case reports <- p:
		default: // the client is behind, and a later report will say more
		}
	})
	return listening, func() {
		close(ended)
		reporting.Wait()
	}
}
