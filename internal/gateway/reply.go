package gateway

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/secrets/redact"
)

// maxBuffered is the longest reply that is read whole, to keep its
// Content-Length. Longer ones stream without one.
const maxBuffered = 256 << 10

// askForReadable keeps a request from inviting a reply that cannot be searched.
func askForReadable(header http.Header) {
	header.Del("Sec-Websocket-Extensions")
	if header.Get("Grpc-Accept-Encoding") != "" {
		header.Set("Grpc-Accept-Encoding", "identity")
	}
	switch accepted := strings.Join(header.Values("Accept-Encoding"), ","); {
	case accepted == "":
	case strings.Contains(accepted, "gzip") && header.Get("Range") == "":
		header.Set("Accept-Encoding", "gzip")
	default:
		header.Set("Accept-Encoding", "identity")
	}
}

func redactHeader(redactor *redact.Redactor, header http.Header) {
	for name, values := range header {
		if redactor.String(name) != name || redactor.String(strings.ToLower(name)) != strings.ToLower(name) {
			delete(header, name)
		}
		for i, value := range values {
			values[i] = redactor.String(value)
		}
	}
}

// redactError covers errors that quote a malformed reply.
func redactError(redactor *redact.Redactor, err error) error {
	if err == nil || redactor.String(err.Error()) == err.Error() {
		return err
	}
	if r, ok := errors.AsType[*Refusal](err); ok {
		return &Refusal{Target: r.Target, Reason: redactor.String(r.Reason), Hint: r.Hint}
	}
	return errors.New(redactor.String(err.Error()))
}

// redactReply returns a copy of reply without the secrets. The transport
// still writes to the original, when trailers arrive.
func redactReply(redactor *redact.Redactor, t Target, reply *http.Response) (*http.Response, error) {
	clean := *reply
	clean.Status, clean.Header, clean.Trailer = redactor.String(reply.Status), reply.Header.Clone(), reply.Trailer.Clone()
	redactHeader(redactor, clean.Header)
	redactHeader(redactor, clean.Trailer)

	if stream, ok := reply.Body.(io.ReadWriteCloser); ok && reply.StatusCode == http.StatusSwitchingProtocols {
		from := redactor.Reader(stream)
		if reply.Header.Get("Sec-Websocket-Accept") != "" {
			from = newMessageReader(redactor, stream)
		}
		clean.Body = upgraded{from, stream}
		return &clean, nil
	}
	if reply.ContentLength == 0 || reply.Request.Method == http.MethodHead ||
		reply.StatusCode == http.StatusNoContent || reply.StatusCode == http.StatusNotModified {
		reply.Body.Close()
		clean.Body = http.NoBody
		return &clean, nil
	}

	plain, err := decode(t, reply)
	if err != nil {
		return nil, err
	}
	text := redactor.Blind().Reader(plain)
	if isMessageStream(reply) {
		text = redactor.Reader(plain)
	}
	clean.Body = &redactedBody{Closer: reply.Body, text: text, redactor: redactor, from: reply, to: &clean}
	clean.ContentLength = -1
	clean.Header.Del("Content-Length")
	clean.Header.Del("Content-Encoding")
	if plain == io.Reader(reply.Body) && reply.ContentLength > 0 && reply.ContentLength <= maxBuffered {
		text, err := io.ReadAll(clean.Body)
		if err != nil {
			return nil, err
		}
		reply.Body.Close()
		clean.Body, clean.ContentLength = io.NopCloser(bytes.NewReader(text)), int64(len(text))
		clean.Header.Set("Content-Length", strconv.Itoa(len(text)))
	}
	return &clean, nil
}

// isMessageStream reports whether a reply is a live stream of binary messages.
// One may end in any byte, and its client would wait for ever for a byte held back.
func isMessageStream(reply *http.Response) bool {
	kind := strings.ToLower(reply.Header.Get("Content-Type"))
	return reply.ContentLength < 0 && strings.HasPrefix(kind, "application/") &&
		slices.ContainsFunc([]string{"grpc", "proto", "eventstream", "docker"}, func(word string) bool { return strings.Contains(kind, word) })
}

// decode undoes a reply's content coding.
func decode(t Target, reply *http.Response) (io.Reader, error) {
	coding := strings.Join(reply.Header.Values("Content-Encoding"), ", ")
	switch strings.ToLower(coding) {
	case "", "identity":
		return reply.Body, nil
	case "gzip", "x-gzip":
		return lazyReader(sync.OnceValues(func() (io.Reader, error) { return gzip.NewReader(reply.Body) })), nil
	case "deflate":
		return lazyReader(sync.OnceValues(func() (io.Reader, error) { return zlib.NewReader(reply.Body) })), nil
	}
	return nil, &Refusal{
		Target: t.String(), Reason: "the reply is encoded as " + display.Printable(coding, 260) + ", which cannot be searched for secrets",
		Hint: "have the server honour Accept-Encoding, or take " + t.Host + " off the hosts under secrets",
	}
}

// lazyReader keeps a decompressor from waiting for the body before the headers are passed on.
type lazyReader func() (io.Reader, error)

func (open lazyReader) Read(p []byte) (int, error) {
	reader, err := open()
	if err != nil {
		return 0, err
	}
	return reader.Read(p)
}

// redactedBody hands over the trailers, redacted, when the body ends.
type redactedBody struct {
	io.Closer
	text     io.Reader
	redactor *redact.Redactor
	from, to *http.Response
}

func (b *redactedBody) Read(p []byte) (int, error) {
	n, err := b.text.Read(p)
	if errors.Is(err, io.EOF) && len(b.from.Trailer) > 0 {
		trailer := b.from.Trailer.Clone()
		redactHeader(b.redactor, trailer)
		if b.to.Trailer == nil {
			b.to.Trailer = http.Header{}
		}
		maps.Copy(b.to.Trailer, trailer)
	}
	return n, redactError(b.redactor, err)
}

// upgraded is a connection after 101, redacted on the way in.
type upgraded struct {
	io.Reader
	io.WriteCloser
}

func (u upgraded) CloseWrite() error {
	if half, ok := u.WriteCloser.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return u.Close()
}
