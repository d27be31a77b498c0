package server

import (
	"bytes"
	"io"
	"net/http"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/token"
)

func TestManyValuesAreRefusedBeforeTheyAreDecoded(t *testing.T) {
	r := start(t, "")
	c := r.as("bot", token.Agent)
	array := func(n int) string { return `{"a":[` + strings.Repeat("0,", n-1) + `0]}` }
	quoted := func(n int) string { return `"` + strings.ReplaceAll(array(n), `"`, `\"`) + `"` }
	field := func(number protowire.Number, content string) string {
		return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), content))
	}
	frame := func(message string) string {
		n := len(message)
		return string([]byte{0, byte(n >> 24), byte(n >> 16), byte(n >> 8), byte(n)}) + message
	}
	const json, call = "application/json", api.MittenServiceCallToolProcedure
	for name, try := range map[string]struct {
		path, kind string
		body       func(n int) string
	}{
		"arguments":      {call, json, func(n int) string { return `{"tool":"fs:glob","arguments":` + array(n) + "}" }},
		"arguments_json": {call, json, func(n int) string { return `{"tool":"fs:glob","argumentsJson":` + quoted(n) + "}" }},
		"protobuf": {call, "application/proto", func(n int) string {
			return field(2, "fs:glob") + field(3, field(1, field(1, "a")+field(2, field(6, strings.Repeat(field(1, ""), n)))))
		}},
		"policy":   {api.MittenServiceCreateSessionProcedure, json, func(n int) string { return `{"policy":` + array(n) + "}" }},
		"patterns": {api.MittenServiceListToolsProcedure, "application/proto", func(n int) string { return strings.Repeat(field(3, ""), n) }},
		"history":  {api.MittenServiceRepairHistoryProcedure, json, func(n int) string { return `{"historyJson":` + quoted(n) + "}" }},
		"dispatch": {api.MittenServiceDispatchProcedure, "application/connect+json", func(n int) string { return frame(`{"replyJson":` + quoted(n) + "}") }},
		"within a string": {api.MittenServiceDispatchProcedure, "application/connect+proto", func(n int) string {
			reply := `{"role":"assistant","tool_calls":[{"id":"c","type":"function","function":{"name":"fs_glob","arguments":` + quoted(n) + "}}]}"
			return frame(string(must(proto.Marshal(&api.DispatchRequest{ReplyJson: reply}))))
		}},
		"mcp": {"/mcp", json, func(n int) string {
			return `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"fs_glob","arguments":` + array(n) + "}}"
		}},
	} {
		send := func(n int) (refused bool, times float64) {
			request := must(http.NewRequestWithContext(t.Context(), http.MethodPost, r.url+try.path, strings.NewReader(try.body(n))))
			request.Header.Set("Content-Type", try.kind)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			reply, err := c.web.Do(request)
			succeed(t, err)
			defer reply.Body.Close()
			said := must(io.ReadAll(reply.Body))
			runtime.ReadMemStats(&after)
			return bytes.Contains(said, []byte("more than 200000 values")), float64(after.TotalAlloc-before.TotalAlloc) / float64(request.ContentLength)
		}
		if refused, _ := send(1000); refused {
			t.Errorf("%s: a thousand values are refused", name)
		}
		if refused, times := send(4_000_000); !refused || times > 10 {
			t.Errorf("%s: refused: %v, with %.1f times the body's size", name, refused, times)
		}
	}
	private := start(t, "", func(s *Server) { s.Workspace = t.TempDir() }).as("me", token.Agent)
	wantFailure(t, private.call(&api.CallToolRequest{Tool: "fs:glob", ArgumentsJson: array(maxValues + 1)}), "invalid_arguments", "pattern")
	// Commas in a string are no values.
	c.output(request("", "fs:write_file", object{"path": "a.csv", "content": strings.Repeat(`"\",[{`, maxValues)}))
}

func TestMetricsNeedTheirRole(t *testing.T) {
	r := start(t, "")
	for role, want := range map[string][2]int{token.Agent: {403, 200}, token.Approver: {403, 200}, token.Admin: {200, 200}, token.Metrics: {200, 403}} {
		c := r.as("bot", role)
		metrics, _ := c.fetch(http.MethodGet, r.url+"/metrics", "")
		sessions, _ := c.fetch(http.MethodPost, r.url+api.MittenServiceListSessionsProcedure, "{}")
		if got := [2]int{metrics, sessions}; got != want {
			t.Errorf("%s gets %v for the metrics and the sessions, want %v", role, got, want)
		}
	}
}

func TestRequestsWithNoGoodTokenAreBounded(t *testing.T) {
	for _, try := range [][2]string{{"", "/metrics"}, {"mitten_wrong", "/metrics"}, {"", "/link/wrong/"}, {"", "/nothing"}, {"", "/console/main.js"}} {
		r := start(t, "", func(s *Server) {
			for _, limiter := range s.anonymous.limiters {
				limiter.SetLimit(0.001) // so that the slowest machine outruns it
			}
		})
		stranger := r.with(try[0])
		var limited atomic.Int64
		var flood sync.WaitGroup
		for range 2*anonymousRate + 10 {
			flood.Go(func() {
				if code, _ := stranger.fetch(http.MethodGet, r.url+try[1], ""); code == http.StatusTooManyRequests {
					limited.Add(1)
				}
			})
		}
		if flood.Wait(); limited.Load() != 10 {
			t.Errorf("%q: %d requests were limited, want 10", try, limited.Load())
		}
		must(r.as("bot", token.Agent).GetIdentity(t.Context(), &api.GetIdentityRequest{}))
		if code, _ := stranger.fetch(http.MethodGet, r.url+"/healthz", ""); code != http.StatusOK {
			t.Errorf("%q: after the flood, the health check gives %d", try, code)
		}
	}
}

func TestAFastWriterIsStoppedByTheQuota(t *testing.T) {
	const quota = 50 << 20
	r := start(t, anyCommand+"serve: {quotas: {disk: 50MiB}}")
	c := r.as("fast", token.Agent)
	c.sh("", "head -c 40M /dev/zero > fits")
	wantFailure(t, c.call(shell("", "fallocate -l 500M at-once")), "limit_exceeded", "file_size")
	// It stops writing by itself at 200 MiB, and heeds no polite signal.
	result := c.call(shell("", "trap '' INT TERM; for i in 1 2; do head -c 100M /dev/zero > big$i; done; sleep 600"))
	wantFailure(t, result, "limit_exceeded", "disk quota of 50MiB")
	eventually(t, "the session has ended", func() bool { return !r.inUse(everyone)[0].busy() })
	// How far beyond the quota it gets depends on the machine's load. The next two tests hold what keeps that small.
	used := r.user("fast").measureDisk()
	if t.Logf("stopped at %d MiB", used>>20); used < quota {
		t.Errorf("the writer got only to %d MiB", used>>20)
	}
	c.output(request("", "fs:list_dir", object{}))
}

func TestTheDiskWatchLooksAgainBeforeTheRoomCanBeFilled(t *testing.T) {
	for room, want := range map[int64]time.Duration{-1: minPause, 1 << 20: minPause, 64 << 20: time.Second / 64, 100 << 30: maxPause} {
		if got := pauseFor(room, minPause); got != want {
			t.Errorf("with %d bytes of room it pauses for %v, want %v", room, got, want)
		}
	}
}

func TestALossOfFreeSpaceIsMeasuredOutOfTurn(t *testing.T) {
	t.Parallel()
	r := start(t, anyCommand+"serve: {quotas: {disk: 1MiB}}")
	c, u := r.as("ann", token.Agent), r.user("ann")
	c.sh("", "true")
	eventually(t, "no measure is due", func() bool { return !u.disk.changed.Load() })
	file := must(os.Create(defaultWorkspace(c) + "/growing"))
	defer file.Close()
	eventually(t, "the growth is seen", func() bool {
		must(file.Write(make([]byte, 32<<10)))
		return u.room() < 0
	})
}
