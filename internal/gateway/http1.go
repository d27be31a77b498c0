package gateway

import (
	"bufio"
	"bytes"
	"errors"
	"net/http"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// inspectHTTP checks each request in turn and forwards it byte for byte.
//
// Replies are not read, so whether an upgrade was granted is unknown. It need
// not be known: what follows is checked if it is a request, and otherwise it
// makes a server that declined hang up.
func (r *relay) inspectHTTP() error {
	for mayBeOpaque, warned := true, false; ; {
		line, isRequest, err := r.sniffLine()
		switch {
		case err != nil:
			return err
		case !isRequest && mayBeOpaque:
			return r.send(line)
		case !isRequest:
			return r.unreadable("what follows its last request is not HTTP")
		case string(line) == http2Preface[:len("PRI * HTTP/2.0\r\n")]:
			return r.inspectHTTP2(line)
		}
		head, header, err := r.readHeaders(line)
		if err != nil {
			return err
		}
		words := strings.Fields(string(line))
		if len(words) != 3 {
			return r.unreadable("its request line is malformed")
		}
		method, uri, version := words[0], words[1], words[2]
		if refusal := r.checkRequest(method, uri, header); refusal != nil {
			return refusal
		}
		size, err := r.bodySize(version, header)
		if err != nil {
			return err
		}
		if refusal := inClear(r.target, r.secrets, header); refusal != nil && !warned {
			warned = true
			r.refused(refusal)
		}
		if err := r.send(head); err != nil {
			return err
		}
		if size == chunked {
			err = r.passChunks()
		} else {
			err = r.pass(size)
		}
		if err != nil {
			return err
		}
		mayBeOpaque = method == http.MethodConnect || header.Get("Upgrade") != ""
	}
}

// checkRequest lets a request without a Host pass, since it names no other site.
func (r *relay) checkRequest(method, uri string, header http.Header) *Refusal {
	for _, host := range header["Host"] {
		if !r.target.isCalled(host) {
			return r.target.mismatch("HTTP Host", host)
		}
	}
	if uri[0] == '/' || uri == "*" {
		return nil
	}
	authority := uri
	if scheme, rest, ok := strings.Cut(uri, "://"); ok && method != http.MethodConnect && httpguts.ValidHeaderFieldName(scheme) {
		authority = rest[:strings.IndexAny(rest+"/", "/?")]
	}
	if !r.target.isCalled(authority) {
		// What precedes an @ is a password.
		return r.target.mismatch("host in the request line", authority[strings.LastIndexByte(authority, '@')+1:])
	}
	return nil
}

// readHeaders reads up to the empty line after first, and returns all of it.
// It is strict wherever servers disagree, as a request could hide in the difference.
func (r *relay) readHeaders(first []byte) (raw []byte, header http.Header, err error) {
	ending := "\n"
	if bytes.HasSuffix(first, []byte("\r\n")) {
		ending = "\r\n"
	}
	raw, header = first, http.Header{}
	for {
		line, err := r.readLine(maxHead - len(raw))
		if err != nil {
			return nil, nil, err
		}
		raw = append(raw, line...)
		if line == ending {
			return raw, header, nil
		}
		name, value, ok := strings.Cut(strings.TrimSuffix(line, ending), ":")
		if !ok || !httpguts.ValidHeaderFieldName(name) || strings.ContainsAny(value, "\r\n\x00") {
			return nil, nil, r.unreadable("an HTTP header is malformed")
		}
		header.Add(name, strings.Trim(value, " \t"))
	}
}

func (r *relay) readLine(limit int) (string, error) {
	var line []byte
	for {
		part, err := r.in.ReadSlice('\n')
		if line = append(line, part...); len(line) > limit {
			return "", r.unreadable("its HTTP headers are too long")
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return string(line), err
		}
	}
}

const chunked = -1

// bodySize returns the length of a request's body, or chunked.
func (r *relay) bodySize(version string, header http.Header) (int64, error) {
	lengths, codings := header["Content-Length"], header["Transfer-Encoding"]
	switch {
	case len(lengths)+len(codings) == 0:
		return 0, nil
	case len(lengths) == 0 && len(codings) == 1 && strings.ToLower(codings[0]) == "chunked" && version == "HTTP/1.1":
		return chunked, nil
	case len(lengths) == 1 && len(codings) == 0:
		if size, err := strconv.ParseUint(lengths[0], 10, 63); err == nil {
			return int64(size), nil
		}
	}
	return 0, r.unreadable("the length of a request is ambiguous")
}

func (r *relay) passChunks() error {
	for {
		line, err := r.readLine(maxHead)
		if err != nil {
			return err
		}
		text := strings.TrimSuffix(line, "\r\n")
		digits, _, _ := strings.Cut(text, ";")
		size, err := strconv.ParseUint(strings.TrimRight(digits, " \t"), 16, 63)
		if err != nil || strings.ContainsAny(text, "\r\n") {
			return r.unreadable("a chunk's size is malformed")
		}
		if size == 0 {
			end, trailer, err := r.readHeaders([]byte(line))
			if err != nil {
				return err
			}
			if refusal := r.checkRequest("", "/", trailer); refusal != nil {
				return refusal
			}
			return r.send(end)
		}
		if err := r.send([]byte(line)); err != nil {
			return err
		}
		if err := r.pass(int64(size)); err != nil {
			return err
		}
		if line, err = r.readLine(maxHead); err != nil {
			return err
		}
		if line != "\r\n" {
			return r.unreadable("a chunk is longer than it says")
		}
		if err := r.send([]byte(line)); err != nil {
			return err
		}
	}
}
