package mcpserver

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/tool"
)

// heartbeat is what a sign of life adds to the progress. The protocol wants
// each figure above the last, and a tool's own must still fit above ours.
const heartbeat = 1e-6

// A notice has at most the last maxPrinted bytes of what a call printed within printedEvery.
const (
	maxPrinted   = 4 << 10
	printedEvery = 100 * time.Millisecond
)

// printed is the output that no notice has carried yet.
type printed struct {
	mu   sync.Mutex
	text []byte
	// due fires once printedEvery has passed since the first of it.
	due *time.Timer
}

func (p *printed) add(_ string, data []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.text) == 0 {
		p.due.Reset(printedEvery)
	}
	p.text = append(p.text, data...)
	p.text = p.text[max(0, len(p.text)-maxPrinted):]
}

// take spells out control characters, since clients show a notice on a terminal.
func (p *printed) take() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	text := strings.ToValidUTF8(string(p.text), "")
	p.text = nil
	return display.ForTerminal(text, "\n\t")
}

// reportProgress passes on what a tool reports or prints, and otherwise tells the client
// that the call is alive, which lets it extend its own time limit. Nothing is
// sent once stop has returned.
func (s *server) reportProgress(ctx context.Context, client *mcp.ServerSession, token any) (_ context.Context, listen func(string, []byte), stop func()) {
	reports, ended := make(chan tool.Progress, 64), make(chan struct{})
	output := &printed{due: time.NewTimer(printedEvery)}
	output.due.Stop()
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
			case <-output.due.C:
				send(tool.Progress{Total: last.Total, Message: output.take()})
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
	return listening, output.add, func() {
		close(ended)
		reporting.Wait()
	}
}
