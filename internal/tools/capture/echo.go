package capture

// Echo makes w pass its stream on to listen, if that is set. Call it before the first write.
func (w *Writer) Echo(listen func(stream string, data []byte)) *Writer {
	if listen != nil {
		// The listener may have chosen the output, to see which of its guesses is held back.
		w.echo = w.folder.Redactor.Blind().Writer(writerFunc(func(p []byte) (int, error) {
			listen(w.name, p)
			return len(p), nil
		}))
	}
	return w
}
