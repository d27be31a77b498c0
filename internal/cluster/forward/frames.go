package forward

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
)

// gRPC, gRPC-Web and Connect frame each message with a byte of flags and four of length.
const (
	frameHeader = 5
	// The flags of the last frame in Connect and in gRPC-Web.
	connectEnd, webEnd = 0x02, 0x80
	// maxHeld bounds a frame that is held back until it is whole. A piece of a file has at most 1 MiB, and more as JSON.
	maxHeld = 2 << 20
)

// endInBand makes a stream of messages that breaks off end with the status unavailable, and the text of why.
// Any other reply can only break off too.
func endInBand(reply *http.Response, why error) {
	if reply.StatusCode != http.StatusOK || reply.ContentLength >= 0 {
		return
	}
	const unavailable = "14"
	var last func() []byte
	switch protocol, _, _ := strings.Cut(reply.Header.Get("Content-Type"), "+"); protocol {
	case "application/grpc":
		last = func() []byte {
			reply.Trailer = http.Header{"Grpc-Status": {unavailable}, "Grpc-Message": {url.PathEscape(why.Error())}}
			return nil
		}
	case "application/grpc-web":
		last = func() []byte {
			return frame(webEnd, []byte("grpc-status: "+unavailable+"\r\ngrpc-message: "+url.PathEscape(why.Error())+"\r\n"))
		}
	case "application/connect":
		last = func() []byte {
			text, _ := json.Marshal(map[string]any{"error": map[string]string{"code": "unavailable", "message": why.Error()}}) // strings encode
			return frame(connectEnd, text)
		}
	default:
		return
	}
	reply.Body = &frames{ReadCloser: reply.Body, last: last}
}

func frame(flags byte, content []byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(content))), content...)
}

// frames passes on whole frames, so that another can follow wherever the stream breaks.
type frames struct {
	io.ReadCloser
	last func() []byte
	held bytes.Buffer
	// passing is what remains of a frame that is too large to hold.
	passing int64
	// concluded says that the stream's own last frame has come, and ended that no more will.
	concluded, ended bool
}

func (f *frames) Read(p []byte) (int, error) {
	if f.held.Len() == 0 && f.passing > 0 {
		n, err := f.ReadCloser.Read(p[:min(int64(len(p)), f.passing)])
		f.passing -= int64(n)
		return n, err
	}
	if f.held.Len() == 0 && !f.ended {
		err := f.hold()
		if f.ended = err != nil; f.ended && !errors.Is(err, io.EOF) {
			f.held.Reset()
			if !f.concluded {
				f.held.Write(f.last())
			}
		}
	}
	return f.held.Read(p)
}

// hold reads the next frame, or the header of a large one.
func (f *frames) hold() error {
	if _, err := io.CopyN(&f.held, f.ReadCloser, frameHeader); err != nil {
		return err
	}
	flags, size := f.held.Bytes()[0], int64(binary.BigEndian.Uint32(f.held.Bytes()[1:]))
	if size > maxHeld {
		f.passing = size
		return nil
	}
	_, err := io.CopyN(&f.held, f.ReadCloser, size)
	f.concluded = err == nil && flags&(connectEnd|webEnd) != 0
	return err
}
