package server

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"strings"
	"testing"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/server/api"
)

func TestAStreamReusesItsBuffer(t *testing.T) {
	const pieces, size = 400, 64 << 10
	news, sent := &api.StreamCallResponse{Event: &api.StreamCallResponse_Stdout{Stdout: make([]byte, size)}}, 0
	handler := connect.NewServerStreamHandlerSimple("/s/m", func(_ context.Context, _ *api.StreamCallRequest, stream *connect.ServerStream[api.StreamCallResponse]) error {
		for sent < pieces && stream.Send(news) == nil {
			sent++
		}
		return nil
	}, connect.WithCodec(binaryCodec{}))
	request := httptest.NewRequest(http.MethodPost, "/s/m", strings.NewReader("\x00\x00\x00\x00\x00"))
	request.Header.Set("Content-Type", "application/connect+proto")
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	handler.ServeHTTP(new(httptest.ResponseRecorder), request)
	runtime.ReadMemStats(&after)
	// Under the race detector, a pool drops a quarter of what it is given.
	if used := after.TotalAlloc - before.TotalAlloc; sent != pieces || used > pieces*size*3/4 {
		t.Errorf("%d messages of %d bytes took %d", sent, size, used)
	}
}

func TestALargeFolderIsMeasuredWhole(t *testing.T) {
	const files = 600
	dir := t.TempDir()
	for i := range files {
		if err := os.WriteFile(fmt.Sprint(dir, "/", i), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		t.Fatal(err)
	}
	if got := sizeOf(root, 0, 1<<30); got != files*512 {
		t.Errorf("%d empty files count as %d bytes", files, got)
	}
}
