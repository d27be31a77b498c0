package server

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

// A deadlineCounter counts the read deadlines that are set through it.
type deadlineCounter struct {
	http.ResponseWriter
	set int
}

func (w *deadlineCounter) SetReadDeadline(time.Time) error {
	w.set++
	return nil
}

// A steppedBody calls its function in the middle of each read.
type steppedBody func()

func (step steppedBody) Read([]byte) (int, error) {
	step()
	return 1, nil
}

func TestAReadThatOutlastsItsHandlerLeavesTheWriterAlone(t *testing.T) {
	w, during := new(deadlineCounter), func() {}
	s := &Server{readTimeout: time.Minute}
	_, r, done := s.pace(w, httptest.NewRequest(http.MethodPut, "/", steppedBody(func() { during() })))
	deadlinesOfARead := func() int {
		w.set = 0
		if _, err := r.Body.Read(make([]byte, 1)); err != nil {
			t.Fatal(err)
		}
		return w.set
	}
	if deadlinesOfARead() == 0 {
		t.Error("a read within the handler has no deadline")
	}
	during = func() {
		done()
		w.set = 0
	}
	if deadlinesOfARead() != 0 {
		t.Error("a read set a deadline after its handler had returned")
	}
}
