package capture

import (
	"context"
	"io"
)

// A Listener is given a command's output as it comes, one piece of a stream at
// a time. It must not keep data.
type Listener func(stream string, data []byte)

type listenerKey struct{}

// WithListener returns a context whose commands are heard by l.
func WithListener(ctx context.Context, l Listener) context.Context {
	return context.WithValue(ctx, listenerKey{}, l)
}

// Echo makes w pass its stream on to the context's listener, if there is one.
// Call it before the first write.
func (w *Writer) Echo(ctx context.Context) *Writer {
	if listen, ok := ctx.Value(listenerKey{}).(Listener); ok {
		// The listener may have chosen the output, to see which of its guesses is held back.
		w.input = both{w.input, w.folder.Redactor.Blind().Writer(writerFunc(func(p []byte) (int, error) {
			listen(w.name, p)
			return len(p), nil
		}))}
	}
	return w
}

// both writes to an echo, which never fails, and then to its own writer.
type both struct{ own, echo io.WriteCloser }

func (b both) Write(p []byte) (int, error) {
	_, _ = b.echo.Write(p)
	return b.own.Write(p)
}

func (b both) Close() error {
	_ = b.echo.Close()
	return b.own.Close()
}
