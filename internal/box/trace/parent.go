package trace

import (
	"context"
	"strings"
)

type parentKey struct{}

// WithParent returns a context whose calls are recorded under a W3C traceparent
// header. As that standard asks, a malformed one is ignored.
func WithParent(ctx context.Context, header string) context.Context {
	const length = 55
	if len(header) < length || len(header) > length && (header[length] != '-' || header[:2] == "00") {
		return ctx
	}
	header = header[:length] // a later version may add fields
	fields := strings.Split(header, "-")
	if len(fields) != 4 || fields[0] == "ff" {
		return ctx
	}
	for i, width := range []int{2, 32, 16, 2} {
		if len(fields[i]) != width || strings.Trim(fields[i], "0123456789abcdef") != "" || width > 2 && strings.Trim(fields[i], "0") == "" {
			return ctx
		}
	}
	return context.WithValue(ctx, parentKey{}, header)
}

// Parent returns what [WithParent] put in ctx, or "".
func Parent(ctx context.Context) string {
	header, _ := ctx.Value(parentKey{}).(string)
	return header
}
