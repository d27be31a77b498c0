package redact

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
)

// Logger returns a logger that redacts each record on its way to to. It asks
// current each time, since values may become known after logging has begun.
// Attributes given to With are redacted at that moment.
func Logger(to *slog.Logger, current func() *Redactor) *slog.Logger {
	return slog.New(handler{to.Handler(), current})
}

type handler struct {
	slog.Handler
	current func() *Redactor
}

func (h handler) WithGroup(name string) slog.Handler {
	return handler{h.Handler.WithGroup(name), h.current}
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.Handler.WithAttrs(h.current().attrs(attrs)), h.current}
}

func (h handler) Handle(ctx context.Context, record slog.Record) error {
	r := h.current()
	clean := slog.NewRecord(record.Time, record.Level, r.String(record.Message), record.PC)
	clean.AddAttrs(r.attrs(slices.Collect(record.Attrs))...)
	return h.Handler.Handle(ctx, clean)
}

func (r *Redactor) attrs(attrs []slog.Attr) []slog.Attr {
	attrs = slices.Clone(attrs)
	for i, attr := range attrs {
		value := attr.Value.Resolve()
		if value.Kind() == slog.KindGroup {
			attrs[i].Value = slog.GroupValue(r.attrs(value.Group())...)
			continue
		}
		text := fmt.Sprintf("%+v", value.Any())
		if data, ok := value.Any().([]byte); ok {
			text = string(data)
		}
		if clean := r.String(text); clean != text {
			attrs[i].Value = slog.StringValue(clean)
		}
	}
	return attrs
}
