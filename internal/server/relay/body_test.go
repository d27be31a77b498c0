package relay

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func keep(body io.Reader, room int) *Body {
	return Keep(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", body), room)
}

func read(t *testing.T, r io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(r, got); string(got) != want {
		t.Fatalf("got %q, want %q: %v", got, want, err)
	}
}

func TestWhatAnAbandonedTryWaitedForGoesToTheNext(t *testing.T) {
	source, client := io.Pipe()
	body := keep(source, 100)
	first, _ := body.Outgoing()
	go fmt.Fprint(client, "one ")
	read(t, first, "one ")
	first.Close()

	second, _ := body.Outgoing()
	read(t, second, "one ") // while the client sends nothing
	go func() {
		fmt.Fprint(client, "two")
		client.Close()
	}()
	if rest, err := io.ReadAll(second); string(rest) != "two" || err != nil {
		t.Errorf("got %q: %v", rest, err)
	}
	read(t, body.Reader(), "one two")
}

func TestABodyThatBrokeOffNeverEndsWell(t *testing.T) {
	source, client := io.Pipe()
	go func() {
		fmt.Fprint(client, "half")
		client.CloseWithError(io.ErrUnexpectedEOF)
	}()
	body := keep(source, 100)
	for range 2 {
		out, _ := body.Outgoing()
		if text, err := io.ReadAll(out); string(text) != "half" || !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("got %q: %v", text, err)
		}
	}
}

func TestABodyBeyondItsRoomIsReadOnce(t *testing.T) {
	body := keep(strings.NewReader("0123456789"), 4)
	read(t, body.Reader(), "0123")
	read(t, body.Reader(), "0123456789")
	if _, err := body.Outgoing(); !errors.Is(err, ErrSpent) {
		t.Errorf("another try gives %v", err)
	}
	if _, err := io.ReadAll(body.Reader()); !errors.Is(err, ErrSpent) {
		t.Errorf("another read gives %v", err)
	}
}

func TestAForgottenBodyIsFreedAndStillReadWhole(t *testing.T) {
	body := keep(strings.NewReader("0123456789"), 100)
	read(t, body.Reader(), "0123")
	second := body.Reader()
	read(t, second, "01")
	body.Forget() // before it has had all that is kept
	read(t, second, "23456789")

	body = keep(strings.NewReader("0123456789"), 100)
	only := body.Reader()
	read(t, only, "0123")
	if body.Forget(); body.kept != nil {
		t.Errorf("it keeps %q", body.kept)
	}
	read(t, only, "456789")
}
