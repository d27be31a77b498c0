package rules

import (
	"context"
	"sync"
)

type pathsKey struct{}

// WithPaths returns a context, for one call, that tells a tool's Inspect to
// fill Intent.Paths. If Run gets it too, a file tool refuses a path that has
// come to lead elsewhere since.
func WithPaths(ctx context.Context) context.Context {
	return context.WithValue(ctx, pathsKey{}, new(sync.Map))
}

// WantsPaths reports whether rules will look at the call's paths. Resolving
// one costs a round trip to the sandbox.
func WantsPaths(ctx context.Context) bool { return ctx.Value(pathsKey{}) != nil }

// Pin records where a path led when the rules first saw it.
func Pin(ctx context.Context, given, resolved string) {
	if pins, ok := ctx.Value(pathsKey{}).(*sync.Map); ok {
		pins.LoadOrStore(given, resolved)
	}
}

// Pinned returns what [Pin] recorded for a path, or "".
func Pinned(ctx context.Context, given string) string {
	if pins, ok := ctx.Value(pathsKey{}).(*sync.Map); ok {
		if resolved, ok := pins.Load(given); ok {
			return resolved.(string)
		}
	}
	return ""
}
