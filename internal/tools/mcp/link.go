package mcp

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mitten/mitten/internal/secrets/redact"
	"github.com/mitten/mitten/policy"
)

// Bounds on what a server sends. A result may be passed on twice over, as
// content and as output, and clients commonly stop at 16 MiB.
const (
	maxMessage = int(6 * policy.MiB)
	maxTools   = 2000
)

var (
	errEnded     = errors.New("it stopped")
	errMalformed = errors.New("its reply is malformed")
	errTooLarge  = fmt.Errorf("its reply is over the limit of %v", policy.Size(maxMessage))
)

// link is one connection to a server, from its start to its end.
type link struct {
	session     *sdk.ClientSession
	diagnostics diagnostics
	// stop ends the program or the gateway.
	stop func()
	// ended is closed after the connection is lost, and cause then says why.
	ended chan struct{}
	cause error
	end   sync.Once
	// changed holds a token when the list of tools has to be fetched again.
	changed  chan struct{}
	answered atomic.Bool
	// listeners maps progress tokens to the calls that wait.
	listeners sync.Map
}

// start connects and lists the tools, within the time allowed.
func (k *serverRunner) start(life context.Context) (*link, map[string]definition, error) {
	var err error
	if k.launch, err = k.resolve(life); err != nil { // a pull is no part of the start's time
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(life, k.entry.startTimeout())
	defer cancel()
	if k.entry.ProtocolVersion != "" || k.entry.URL != "" {
		return k.connect(life, ctx, k.entry.ProtocolVersion)
	}
	// Many programs exit or fall silent on a request that precedes the handshake,
	// so the version without one is tried only when the handshake is refused.
	l, seen, err := k.connect(life, ctx, lastWithHandshake)
	if errors.Is(err, errHandshake) {
		return k.connect(life, ctx, "")
	}
	return l, seen, err
}

var errHandshake = errors.New("it refused the handshake")

func (k *serverRunner) tooSlow() error {
	return fmt.Errorf("it did not answer within %v (%s sets that)", k.entry.startTimeout(), k.key("start_timeout"))
}

func (k *serverRunner) connect(life, ctx context.Context, version string) (*link, map[string]definition, error) {
	l := &link{ended: make(chan struct{}), changed: make(chan struct{}, 1), diagnostics: diagnostics{runner: k}}
	open := k.spawn
	if k.entry.URL != "" {
		open = k.dial
	}
	transport, err := open(life, ctx, l)
	if err != nil && ctx.Err() != nil {
		return nil, nil, k.tooSlow()
	} else if err != nil {
		return nil, nil, err
	}
	// With no capabilities, a server can ask for no roots, no model and no person.
	client := sdk.NewClient(&sdk.Implementation{Name: "mitten", Version: "1"}, &sdk.ClientOptions{
		Capabilities: &sdk.ClientCapabilities{},
		ToolListChangedHandler: func(context.Context, *sdk.ToolListChangedRequest) {
			select {
			case l.changed <- struct{}{}:
			default:
			}
		},
	})
	// The SDK does not always return when its context ends, but it does when its transport does.
	abort := context.AfterFunc(ctx, l.stop)
	var seen map[string]definition
	l.session, err = client.Connect(ctx, transport, &sdk.ClientSessionOptions{ProtocolVersion: version})
	if err == nil {
		go func() {
			if err := l.session.Wait(); k.entry.URL != "" || !l.hasEnded() {
				l.finish(fmt.Errorf("the connection was lost (%s)", l.diagnostics.word(cmp.Or(err, errEnded))))
			}
		}()
		seen, err = l.list(ctx)
	}
	if abort() && err == nil {
		if p := l.diagnostics.process; p != nil {
			p.Ready()
		}
		return l, seen, nil
	}
	defer l.close()
	_, refused := errors.AsType[*jsonrpc.Error](err)
	login, needsLogin := errors.AsType[*loginError](err)
	switch {
	case needsLogin:
		err = login
	case ctx.Err() != nil:
		err = k.tooSlow()
	case k.entry.URL == "" && l.hasEnded() && !errors.Is(err, errTooLarge):
		err = l.cause
	case k.entry.URL == "" && refused && l.session == nil:
		err = fmt.Errorf("%w (%s)", errHandshake, l.diagnostics.word(err))
	default:
		err = errors.New(l.diagnostics.word(err))
	}
	return nil, nil, fmt.Errorf("%w%s", err, l.diagnostics.account())
}

// list fetches every page of the server's tools.
func (l *link) list(ctx context.Context) (map[string]definition, error) {
	seen, size, skipped, followed := map[string]definition{}, 0, 0, map[string]bool{"": true}
	for cursor := ""; ; {
		raw, err := request(ctx, nil, func(ctx context.Context) (any, error) {
			return l.session.ListTools(ctx, &sdk.ListToolsParams{Cursor: cursor})
		})
		if k := l.diagnostics.runner; err == nil && k.account != nil && k.scope.Redactor() != nil {
			// Definitions are stored and shown to the model, and the gateway does not know the login's tokens.
			raw = redact.JSON(raw, k.scope.Redactor().String)
		}
		var page struct {
			Tools      []json.RawMessage
			NextCursor string
		}
		if err == nil && (json.Unmarshal(raw, &page) != nil || page.Tools == nil && !bytes.Contains(raw, []byte(`"tools"`))) {
			err = fmt.Errorf("%w: it must hold a list named tools, and any nextCursor as a string", errMalformed)
		}
		if refusal, ok := errors.AsType[*jsonrpc.Error](err); ok && refusal.Code == jsonrpc.CodeMethodNotFound {
			return seen, nil // it has only prompts or resources
		} else if err != nil {
			return nil, fmt.Errorf("cannot list its tools: %w", err)
		}
		for _, listed := range page.Tools {
			var t struct {
				Name, Description string
				InputSchema       json.RawMessage
			}
			// One bad entry does not take the others with it.
			if json.Unmarshal(listed, &t) != nil || t.Name == "" {
				skipped++
			} else {
				seen[t.Name] = definition{t.Description, t.InputSchema}
			}
		}
		if size += len(raw); size > maxMessage || len(seen) > maxTools || len(followed) > maxTools {
			return nil, fmt.Errorf("its list of tools goes on past %d tools or pages, or %v", maxTools, policy.Size(maxMessage))
		}
		if cursor = page.NextCursor; !followed[cursor] {
			followed[cursor] = true
			continue
		}
		k := l.diagnostics.runner
		if cursor != "" {
			k.scope.Logger.Warn(fmt.Sprintf("MCP server %s repeats a cursor in its list of tools: Mitten offers the %d that came before", k.name, len(seen)))
		}
		if skipped > 0 {
			k.scope.Logger.Warn(fmt.Sprintf("MCP server %s lists %d tools whose name or description is not a string: they are left out", k.name, skipped))
		}
		return seen, nil
	}
}

func (l *link) finish(cause error) {
	l.end.Do(func() {
		l.cause = cause
		close(l.ended)
	})
}

func (l *link) isOver() bool {
	select {
	case <-l.ended:
		return true
	default:
		return false
	}
}

// hasEnded is for after a failure. It waits a moment, since a program's pipes close before its exit is known.
func (l *link) hasEnded() bool {
	select {
	case <-l.ended:
		return true
	case <-time.After(200 * time.Millisecond):
		return false
	}
}

// obituary says why a link that has ended did.
func (l *link) obituary() error {
	return fmt.Errorf("%w: %w%s", errEnded, l.cause, l.diagnostics.account())
}

func (l *link) close() {
	if l.session != nil {
		// A remote server is told that the session is over, unless it dawdles.
		closed := make(chan struct{})
		go func() {
			defer close(closed)
			_ = l.session.Close()
		}()
		select {
		case <-closed:
		case <-time.After(time.Second):
		}
	}
	l.stop()
	l.finish(errors.New("the connection was closed"))
}
