package scope

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/mitten/mitten/internal/box/trace"
	"github.com/mitten/mitten/tool"
)

// A Call is all that one of Mitten's own tools is handed beside its arguments.
type Call struct {
	*Scope
	// Trace collects the exit code and the connections, for the audit record.
	Trace *trace.Call
	// Listen, when set, is given a command's output as it comes. It must not keep data.
	Listen func(stream string, data []byte)
	// JudgesPaths says that rules will look at Intent.Paths. Resolving one costs a round trip to the sandbox.
	JudgesPaths bool
	// Room is how many bytes of output the caller can show its model. Zero means any number.
	Room int
	// Account, if set, is the image's user whose home folder is ~, and who owns the files that the call writes.
	Account string
	// EndTurn lets a call that lasts stop counting among those that a server runs at once.
	EndTurn func()

	pins    sync.Map
	cleared atomic.Pointer[[]string]
}

// OutputLimit is how many bytes each of a result's streams may hold: the policy's
// limit, or a share of the caller's room if that is less. Zero means that neither is set.
func (c *Call) OutputLimit(streams int) int {
	limit, share := int(c.Policy.Limits.Output), c.Room/streams
	if share > 0 && (limit == 0 || share < limit) {
		return share
	}
	return limit
}

// Pin records where a path led when the rules first saw it. A file tool refuses one that has come to lead elsewhere.
func (c *Call) Pin(given, resolved string) { c.pins.LoadOrStore(given, resolved) }

// Pinned returns what [Call.Pin] recorded for a path, or "".
func (c *Call) Pinned(given string) string {
	resolved, _ := c.pins.Load(given)
	path, _ := resolved.(string)
	return path
}

type callKey struct{}

// Context carries c across the public signature of [tool.Tool], to [Handler].
func (c *Call) Context(ctx context.Context) context.Context {
	return context.WithValue(ctx, callKey{}, c)
}

// Handler fits a function that takes a Call to that signature. Without one it refuses to run.
func Handler[In, Out any](f func(context.Context, *Call, In) (Out, error)) func(context.Context, In) (Out, error) {
	return func(ctx context.Context, in In) (out Out, _ error) {
		call, ok := ctx.Value(callKey{}).(*Call)
		if !ok {
			return out, tool.Errorf(tool.Unavailable, "this tool needs a session")
		}
		return f(ctx, call, in)
	}
}
