package web

import (
	"bufio"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/mitten/mitten/internal/gateway"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/tool"
)

const (
	userAgent = "mitten"
	maxURL    = 8 << 10
	// maxBody bounds a reply, both as sent and once decompressed.
	maxBody = 8 << 20
	// maxWait bounds a call that the policy gives no time limit.
	maxWait = 2 * time.Minute
)

// parseURL never quotes text in its errors, since a URL may hold a password.
func parseURL(text string) (*url.URL, error) {
	if len(text) > maxURL {
		return nil, fmt.Errorf("the URL has %d bytes, and the limit is %d", len(text), maxURL)
	}
	u, err := url.Parse(strings.TrimSpace(text))
	if err != nil {
		return nil, fmt.Errorf("the URL is malformed: %.200v", withoutURL(err))
	}
	switch n, err := strconv.ParseUint(u.Port(), 10, 16); {
	case u.Scheme != "http" && u.Scheme != "https":
		return nil, errors.New("the URL must start with http:// or https://")
	case u.Hostname() == "":
		return nil, errors.New("the URL names no host")
	case u.Port() != "" && (err != nil || n == 0):
		return nil, errors.New("the URL's port must be from 1 to 65535")
	}
	// net/url leaves spaces in a query, where they would break the request line.
	u.RawQuery = strings.ReplaceAll(u.RawQuery, " ", "%20")
	return u, nil
}

func withoutURL(err error) error {
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		return wrapper.Err
	}
	return err
}

// bounded makes sure that ctx has a deadline.
func bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, ok := ctx.Deadline(); ok {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, maxWait)
}

// outside returns the way out through the session's gateway.
func outside(call *scope.Call) (http.RoundTripper, error) {
	g, err := call.Gateway()
	if err != nil {
		return nil, err
	}
	return g.Transport(call.Trace), nil
}

// insideFirst gives localhost the meaning that it has for a command: a server
// in the session's sandbox if one listens, and otherwise the host's.
type insideFirst struct {
	call    *scope.Call
	outside http.RoundTripper
}

func (t insideFirst) RoundTrip(request *http.Request) (*http.Response, error) {
	switch strings.ToLower(request.URL.Hostname()) {
	case "localhost", "localhost.", "127.0.0.1", "0.0.0.0", "::1":
	default:
		return t.outside.RoundTrip(request)
	}
	ctx := request.Context()
	box, err := t.call.Box(ctx)
	if err != nil {
		// Nothing listens in a sandbox that cannot start.
		return t.outside.RoundTrip(request)
	}
	conn, err := box.DialInside(ctx, port(request.URL))
	if errors.Is(err, syscall.ECONNREFUSED) {
		return t.outside.RoundTrip(request)
	}
	if err != nil {
		return nil, err
	}
	// The transport does not close a connection that it never asked for.
	context.AfterFunc(ctx, func() { conn.Close() })
	once := &http.Transport{
		DialContext:            func(context.Context, string, string) (net.Conn, error) { return conn, nil },
		DisableKeepAlives:      true,
		DisableCompression:     true,
		MaxResponseHeaderBytes: 1 << 20,
	}
	return once.RoundTrip(request)
}

// failure words an error met while talking to host.
func failure(ctx context.Context, host string, err error) error {
	err = withoutURL(err)
	if coded, ok := errors.AsType[*tool.Error](err); ok {
		return coded
	}
	if refusal, ok := errors.AsType[*gateway.Refusal](err); ok {
		return tool.Errorf(tool.Denied, "%v", refusal).WithHint("%s", refusal.Hint)
	}
	if slow, ok := errors.AsType[net.Error](err); ok && slow.Timeout() || errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return tool.Errorf(tool.Timeout, "%s did not finish answering in time", host).
			WithHint("try again, or allow more time with --timeout or under policy.timeout")
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return tool.Errorf(tool.Failed, "the request to %s failed: %.500v", host, err).WithHint("check the URL, and that the server is up")
}

// readBody returns up to limit bytes of a reply, decompressed, and whether it
// has more. What was read is returned beside an error too.
func readBody(response *http.Response, limit int) (data []byte, more bool, err error) {
	// A compressed stream can run for ever and yield nothing.
	sent := &io.LimitedReader{R: response.Body, N: maxBody + 1}
	body, err := decompress(bufio.NewReader(sent), response.Header.Get("Content-Encoding"))
	if err != nil {
		return nil, false, err
	}
	data, err = io.ReadAll(io.LimitReader(body, int64(limit)+1))
	if len(data) > limit || sent.N == 0 {
		return data[:min(len(data), limit)], true, nil
	}
	return data, err != nil, err
}

func decompress(body *bufio.Reader, encoding string) (io.Reader, error) {
	encoding = strings.ToLower(strings.TrimSpace(encoding))
	if encoding == "" || encoding == "identity" {
		return body, nil
	}
	// The reply to HEAD names an encoding and has no body.
	head, err := body.Peek(2)
	if len(head) == 0 && errors.Is(err, io.EOF) {
		return body, nil
	} else if err != nil {
		return nil, err
	}
	switch encoding {
	case "gzip", "x-gzip":
		return gzip.NewReader(body)
	case "deflate":
		// Servers disagree on whether deflate has zlib's header.
		if head[0]&0x0f == 8 && (int(head[0])<<8|int(head[1]))%31 == 0 {
			return zlib.NewReader(body)
		}
		return flate.NewReader(body), nil
	}
	return nil, tool.Errorf(tool.Failed, "the reply is compressed with %.40q, and only gzip and deflate can be read", encoding).
		WithHint("send the header Accept-Encoding: identity")
}
