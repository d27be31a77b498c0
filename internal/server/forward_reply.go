package server

import "net/http"

// strangerHeader marks a replica's reply to a request that has shown no credential. It only ever takes something away.
const strangerHeader = "Mitten-Stranger-1"

// A forwardedReply takes another replica's reply to the client. Links and signed URLs are checked only there,
// so their connections stay among the anonymous ones until a reply shows that the check has passed.
type forwardedReply struct {
	pacedWriter
	trip    *trip
	clients *connections
	// done is nil until the connection is kept open.
	done func()
}

func (w *forwardedReply) WriteHeader(code int) {
	if t := w.trip; code >= http.StatusOK {
		t.body.Forget()
		if w.Header().Get(strangerHeader) != "" {
			w.Header().Del(strangerHeader)
			dropBody(t.request, 0)
		} else if w.done == nil {
			w.done = w.clients.use(t.request, &w.clients.anonymous)
		}
	}
	w.pacedWriter.WriteHeader(code)
}

func (w *forwardedReply) close() {
	if w.done != nil {
		w.done()
	}
}
