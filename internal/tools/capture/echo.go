package capture

import (
	"io"
)

// Echo makes w pass its stream on to listen, if that is set. Call it before the first write.
func (w *Writer) Echo(listen func(stream string, data []byte)) *Writer {
	if listen != nil {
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
