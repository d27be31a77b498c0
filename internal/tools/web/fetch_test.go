package web

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mitten/mitten/tool"
)

func fixed(contentType, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", contentType)
		_, _ = io.WriteString(w, body)
	}
}

// echo redirects to the parameter "to", or else repeats the request.
func echo(w http.ResponseWriter, r *http.Request) {
	if to := r.URL.Query().Get("to"); to != "" {
		w.Header().Set("Location", to)
		w.WriteHeader(http.StatusTemporaryRedirect)
		return
	}
	w.Header().Set("Content-Type", "text/plain")
	var dump bytes.Buffer
	_ = r.Write(&dump)
	_, _ = dump.WriteTo(w)
}

func via(from, to string) string { return from + "/?to=" + url.QueryEscape(to) }

func TestRequest(t *testing.T) {
	w := newWorld(t)
	site := w.serve("a.test", echo)
	out := w.fetch(fetchInput{URL: site + "/p?q=a b", Method: "put", Headers: map[string]string{"x-mine": "1"}, Body: `{"a":1}`})
	wantWords(t, out.Body, "PUT /p?q=a%20b ", "X-Mine: 1", "Content-Type: application/json", `{"a":1}`)
	wantWords(t, w.fetch(fetchInput{URL: site, Body: "hi"}).Body, "POST / ")
	wantWords(t, w.fetch(fetchInput{URL: via(site, "/next?q=a b"), Body: "again"}).Body, "POST /next?q=a%20b ", "again")
	wantWords(t, w.fetch(fetchInput{URL: site, Method: "HEAD"}).Render(), "date: ")

	out = w.fetch(fetchInput{URL: strings.Replace(site, "//", "//me:pw@", 1)})
	if wantWords(t, out.Body, "Authorization: Basic bWU6cHc="); out.URL != site {
		t.Errorf("the URL is %s", out.URL)
	}
}

func TestAnyStatusIsAResult(t *testing.T) {
	w := newWorld(t)
	site := w.serve("a.test", http.NotFound)
	want := "404 Not Found (" + site + ")\ncontent-type: text/plain; charset=utf-8\n\n404 page not found\n"
	if got := w.fetch(fetchInput{URL: site}).Render(); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestBadRequestsAreNotSent(t *testing.T) {
	w := newWorld(t)
	var seen atomic.Int32
	site := w.serve("a.test", func(http.ResponseWriter, *http.Request) { seen.Add(1) })
	header := func(name, value string) fetchInput {
		return fetchInput{URL: site, Headers: map[string]string{name: value}}
	}
	w.fetch(header("X-A", "b\tc"))
	for _, in := range []fetchInput{
		{}, {URL: "a.test/x"}, {URL: "file:///canary"}, {URL: "ftp://a.test"}, {URL: "http://"}, {URL: "http://a.test:99999"},
		{URL: site + "/\r\nX: y"}, {URL: site + "/" + strings.Repeat("a", maxURL)},
		{URL: site, Method: "CONNECT"}, {URL: site, Method: "GET / HTTP/1.1\r\n"}, {URL: site, Body: strings.Repeat("a", maxBody+1)},
		header("X-A", "b\r\nX-B: c"), header("X-A", "\x00"), header("X-A: b\r\nX-B", "c"), header("", "c"),
		header("host", "b.test"), header("Transfer-Encoding", "chunked"), header("X-A", strings.Repeat("a", maxRequestHeaders)),
	} {
		_, err := fetch(t.Context(), w.session(), in)
		wantError(t, err, tool.InvalidArguments)
	}
	if seen.Load() != 1 {
		t.Errorf("the server saw %d requests", seen.Load())
	}
}

func TestEveryHopIsChecked(t *testing.T) {
	w := newWorld(t)
	var seen atomic.Int32
	site := w.serve("a.test", echo)
	other := w.host("b.test", func(http.ResponseWriter, *http.Request) { seen.Add(1) })
	_, err := fetch(t.Context(), w.session(), fetchInput{URL: other})
	wantError(t, err, tool.Denied, "b.test", "policy.network")
	_, err = fetch(t.Context(), w.session(), fetchInput{URL: via(site, other)})
	wantError(t, err, tool.Denied, "redirect from a.test", "b.test", "policy.network")
	_, err = fetch(t.Context(), w.session(), fetchInput{URL: via(site, "file:///canary")})
	wantError(t, err, tool.Denied, "file:///canary")

	w.allow(other)
	if out := w.fetch(fetchInput{URL: via(site, other)}); out.URL != other || seen.Load() != 1 {
		t.Errorf("ended at %s after %d requests", out.URL, seen.Load())
	}
}

func TestRedirectsAreBounded(t *testing.T) {
	w := newWorld(t)
	site := w.serve("a.test", func(w http.ResponseWriter, r *http.Request) {
		if left, _ := strconv.Atoi(r.URL.Path[1:]); left > 0 {
			http.Redirect(w, r, fmt.Sprint("/", left-1), http.StatusFound)
		}
	})
	w.fetch(fetchInput{URL: site + "/10"})
	_, err := fetch(t.Context(), w.session(), fetchInput{URL: site + "/11"})
	wantError(t, err, tool.Failed, "10 redirects")
}

func TestCredentialsStayAtTheirOrigin(t *testing.T) {
	w := newWorld(t)
	site, sub, otherPort := w.serve("a.test", echo), w.serve("sub.a.test", echo), w.serve("a.test", echo)
	headers := map[string]string{"Authorization": "canary", "Cookie": "canary", "X-Api-Key": "canary", "Accept": "text/kept"}
	for to, want := range map[string]int{site: 3, sub: 0, otherPort: 0, via(sub, site): 0} {
		body := w.fetch(fetchInput{URL: via(site, to), Headers: headers}).Body
		if strings.Count(body, "canary") != want || !strings.Contains(body, "text/kept") || want == 0 && strings.Contains(body, "Referer") {
			t.Errorf("%s received %q", to, body)
		}
	}
}

func TestCompressionAndEndlessBodies(t *testing.T) {
	for name, compress := range map[string]func(io.Writer) io.WriteCloser{
		"gzip":         func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) },
		"deflate":      func(w io.Writer) io.WriteCloser { return zlib.NewWriter(w) },
		"deflate bare": func(w io.Writer) io.WriteCloser { f, _ := flate.NewWriter(w, 1); return f },
	} {
		w := newWorld(t)
		w.Limits.Output = 1001
		site := w.serve("a.test", func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Encoding", strings.Fields(name)[0])
			w.Header().Set("Content-Type", "text/"+r.URL.Path[1:])
			w.Header().Set("X-Long", strings.Repeat("h", 2000))
			body := compress(w)
			defer body.Close()
			for err := error(nil); err == nil; {
				if _, err = io.WriteString(body, strings.Repeat("é", 500)); r.URL.RawQuery != "endless" {
					return
				}
			}
		})
		for path, cut := range map[string]bool{"/plain": false, "/plain?endless": true, "/html?endless": true} {
			out := w.fetch(fetchInput{URL: site + path})
			if out.Body != strings.Repeat("é", 500) || out.Truncated != cut || out.Headers["x-long"] != "" || out.Headers["content-type"] == "" {
				t.Errorf("%s %s: got %d bytes, truncated %t, %d headers", name, path, len(out.Body), out.Truncated, len(out.Headers))
			}
		}
		w.fetch(fetchInput{URL: site + "/plain", Method: "HEAD"})
	}
}

func TestBrokenReplies(t *testing.T) {
	w := newWorld(t)
	site := w.serve("a.test", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", r.URL.RawQuery)
		w.Header().Set("Content-Length", "100")
		_, _ = io.WriteString(w, "the start")
		if r.URL.Path == "/stall" {
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		}
	})
	out, err := fetch(t.Context(), w.session(), fetchInput{URL: site})
	if wantError(t, err, tool.Failed, "a.test", "EOF"); out.Body != "the start" || !out.Truncated {
		t.Errorf("got %+v", out)
	}
	_, err = fetch(t.Context(), w.session(), fetchInput{URL: site + "?br"})
	wantError(t, err, tool.Failed, `"br"`, "identity")

	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err = fetch(ctx, w.session(), fetchInput{URL: site + "/stall"})
	wantError(t, err, tool.Timeout, "policy.timeout")
}

func TestBodies(t *testing.T) {
	const binary = "(binary)"
	for _, c := range []struct{ contentType, body, want string }{
		{"text/plain; charset=ISO-8859-1", "caf\xe9", "café"},
		{`text/plain; charset="shift_jis"`, "\x93\xfa\x96\x7b", "日本"},
		{"text/plain; charset=latin1", "\xef\xbb\xbfcafé", "café"},
		{"text/plain", "\xff\xfeh\x00i\x00", "hi"},
		{"text/plain; charset=nonsense", "café", "café"},
		{"text/plain; charset=utf-8", "a\xffb", "a\uFFFDb"},
		{"text/plain", "caf\xe9", "caf\uFFFD"},
		{"text/html", `<meta charset="iso-8859-1"><p>` + "caf\xe9", "café"},
		{"text/html", `<meta charset="koi8-r"><p>` + "\xc4\xc1", "да"},
		{"text/html; charset=utf-8", `<meta charset="koi8-r"><p>да`, "да"},
		{"text/html", strings.Repeat(" ", 2000) + "<p>café", "café"},
		{"application/rss+xml", "<?xml version='1.0' encoding='koi8-r'?>\xc4\xc1", "<?xml version='1.0' encoding='koi8-r'?>да"},
		{"application/json", `{"a":"<b>é</b>"}`, `{"a":"<b>é</b>"}`},
		{"application/octet-stream", "#!/bin/sh", "#!/bin/sh"},
		{"image/svg+xml", "<svg/>", "<svg/>"},
		{"", "<html><p>sniffed</p>", "sniffed"},
		{"image/png", "\x89PNG", binary},
		{"application/pdf", "%PDF-1.4", binary},
		{"application/zip", "PK\xff\xfe", binary},
		{"text/plain", "\x7fELF\x00\x00", binary},
	} {
		w := newWorld(t)
		out := w.fetch(fetchInput{URL: w.serve("a.test", fixed(c.contentType, c.body))})
		got := out.Body
		if out.Binary {
			got += binary
			wantWords(t, out.Render(), "the body is binary", c.contentType)
		}
		if got != c.want {
			t.Errorf("%s %.60q: got %q, want %q", c.contentType, c.body, got, c.want)
		}
	}
}

func TestAnUndeclaredCharsetIsNotGuessed(t *testing.T) {
	for _, contentType := range []string{"text/plain", "text/html"} {
		w := newWorld(t)
		site := w.serve("a.test", fixed(contentType, "\x93\xfa\x96\x7b"))
		wantWords(t, w.fetch(fetchInput{URL: site}).Render(), "\uFFFD", "set charset")
		if out := w.fetch(fetchInput{URL: site, Charset: "Shift_JIS"}); out.Body != "日本" || len(out.Notes) > 0 {
			t.Errorf("%s: got %+v", contentType, out)
		}
		_, err := fetch(t.Context(), w.session(), fetchInput{URL: site, Charset: "klingon"})
		wantError(t, err, tool.InvalidArguments, "klingon")
	}
}

func TestRaw(t *testing.T) {
	w := newWorld(t)
	const page = `<script>app()</script>`
	site := w.serve("a.test", fixed("text/html", page))
	wantWords(t, w.fetch(fetchInput{URL: site}).Render(), "no readable text", "raw")
	if got := w.fetch(fetchInput{URL: site, Raw: true}).Body; got != page {
		t.Errorf("got %q", got)
	}
}
