package mcpserver

import (
	"io"
	"strings"
	"testing"
	"time"
)

const waitCall = `{"jsonrpc":"2.0","id":"w","method":"tools/call","params":{"name":"test_wait"}}`

func (f *fixture) send(line string) {
	f.Helper()
	_, err := io.WriteString(f.in, line+"\n")
	f.check(err)
}

func (f *fixture) expect(parts ...string) {
	f.Helper()
	line, err := f.lines.ReadString('\n')
	f.check(err)
	for _, part := range parts {
		if !strings.Contains(line, part) {
			f.Errorf("got %.300s, want %s in it", line, part)
		}
	}
}

func initialized(t *testing.T, tweaks ...func(*server)) *fixture {
	f := start(t, tweaks...)
	f.send(`{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-03-26","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}`)
	f.expect(`"protocolVersion":"2025-03-26"`)
	f.send(`{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	return f
}

func TestBadLinesDoNotEndTheSession(t *testing.T) {
	f := initialized(t)
	huge := `"method":"tools/call","params":{"name":"test_echo","arguments":{"id":5,"n":"` + strings.Repeat("x", maxLine+1<<20) + `"}}`
	for _, c := range [][]string{
		{`hello`, `"id":null`, `-32700`},
		{`{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{`, `"id":7`, `-32700`},
		{`{"id":"a","method":"ping"}`, `"id":"a"`, `-32600`},
		{`[]`, `"id":null`, `-32600`},
		{`{"jsonrpc":"2.0","id":8,"method":"tools/call"}`, `"id":8`, `"error"`},
		{`{"jsonrpc":"2.0","id":8,"method":"nope"}`, `"id":8`, `-32601`},
		{`{"jsonrpc":"2.0","id":9,"method":"ping","params":` + strings.Repeat("[", 2000) + strings.Repeat("]", 2000) + `}`, `"id":9`, `depth`},
		{`{"jsonrpc":"2.0","id":10,` + huge + `}`, `"id":10`, `MiB`},
		{`{` + huge + `,"jsonrpc":"2.0","id":11}`, `"id":11`, `MiB`},
	} {
		f.send(c[0])
		f.expect(c[1:]...)
		f.send("\r\n" + `{"jsonrpc":"2.0","id":1,"method":"ping"}` + "\r")
		f.expect(`"id":1,"result"`)
	}
}

func TestBatchGetsOneAnswer(t *testing.T) {
	f := initialized(t)
	f.send(`[{"jsonrpc":"2.0","id":1,"method":"ping"}, 5, {"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"test_echo","arguments":{"n":4}}}]`)
	f.expect(`[{`, `"id":1,"result"`, `-32600`, `n is 4`)
}

func TestReusedIDLeavesTheFirstCallAlone(t *testing.T) {
	f := initialized(t)
	f.send(waitCall)
	f.send(waitCall)
	f.expect(`"id":null`, `in progress`)
	close(f.release)
	f.expect(`"id":"w"`, `released`)
}

func TestACallMayAnswerAfterTheEndOfInput(t *testing.T) {
	f := initialized(t, func(s *server) { s.drainTime = time.Hour })
	f.send(waitCall)
	f.in.Close()
	<-f.started
	close(f.release)
	f.expect(`released`)
	f.check(f.wait())
}

func TestEndOfInputEndsTheSession(t *testing.T) {
	f := initialized(t)
	f.send(waitCall)
	<-f.started
	f.in.Close()
	go func() { _, _ = io.Copy(io.Discard, f.lines) }()
	<-f.cancelled
	f.check(f.wait())
}

func TestAWriteMayBeFirstToFindThatTheClientHasGone(t *testing.T) {
	f := initialized(t)
	f.out.Close()
	f.send(`{"jsonrpc":"2.0","id":1,"method":"ping"}`)
	f.check(f.wait())
}

func TestEndOfContextEndsTheSession(t *testing.T) {
	f := initialized(t)
	f.send(waitCall)
	<-f.started
	go func() { _, _ = io.Copy(io.Discard, f.lines) }()
	f.stop()
	<-f.cancelled
	f.check(f.wait())
}
