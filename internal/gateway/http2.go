package gateway

import (
	"io"
	"net/http"

	"golang.org/x/net/http2/hpack"
)

const (
	http2Preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

	frameHeader       = 9
	frameHeaders      = 1
	frameContinuation = 9

	flagEndHeaders = 0x04
	flagPadded     = 0x08
	flagPriority   = 0x20
)

// inspectHTTP2 checks each request of HTTP/2 in the clear, as plain gRPC speaks it.
func (r *relay) inspectHTTP2(line []byte) error {
	preface := append(line, make([]byte, len(http2Preface)-len(line))...)
	if _, err := io.ReadFull(r.in, preface[len(line):]); err != nil {
		return err
	}
	if string(preface) != http2Preface {
		return r.unreadable("its HTTP/2 preface is malformed")
	}
	if err := r.send(preface); err != nil {
		return err
	}

	var refusal *Refusal
	warned := false
	decoder := hpack.NewDecoder(4096, func(field hpack.HeaderField) {
		if (field.Name == ":authority" || field.Name == "host") && !r.target.isCalled(field.Value) {
			refusal = r.target.mismatch("HTTP/2 authority", field.Value)
		} else if !warned && len(r.secrets) > 0 {
			if warning := inClear(r.target, r.secrets, http.Header{field.Name: {field.Value}}); warning != nil {
				warned = true
				r.refused(warning)
			}
		}
	})
	decoder.SetAllowedMaxDynamicTableSize(maxHead)
	decoder.SetMaxStringLength(maxHead)

	for {
		frame := make([]byte, frameHeader)
		if _, err := io.ReadFull(r.in, frame); err != nil {
			return err
		}
		size, kind, flags := int(frame[0])<<16|int(frame[1])<<8|int(frame[2]), frame[3], frame[4]
		if kind != frameHeaders && kind != frameContinuation {
			if err := r.send(frame); err != nil {
				return err
			}
			if err := r.pass(int64(size)); err != nil {
				return err
			}
			continue
		}
		if size > maxHead {
			return r.unreadable("its HTTP headers are too long")
		}
		frame = append(frame, make([]byte, size)...)
		if _, err := io.ReadFull(r.in, frame[frameHeader:]); err != nil {
			return err
		}
		// A field is reported with its last byte, so the frame that completes a bad one never leaves.
		block, ok := headerBlock(kind, flags, frame[frameHeader:])
		if _, err := decoder.Write(block); !ok || err != nil || flags&flagEndHeaders != 0 && decoder.Close() != nil {
			return r.unreadable("its HTTP/2 headers are malformed")
		}
		if refusal != nil {
			return refusal
		}
		if err := r.send(frame); err != nil {
			return err
		}
	}
}

// headerBlock strips a frame's payload of its padding and priority.
func headerBlock(kind, flags byte, payload []byte) ([]byte, bool) {
	start, end := 0, len(payload)
	if kind == frameHeaders && flags&flagPadded != 0 {
		if end == 0 {
			return nil, false
		}
		start, end = 1, end-int(payload[0])
	}
	if kind == frameHeaders && flags&flagPriority != 0 {
		start += 5
	}
	if start > end {
		return nil, false
	}
	return payload[start:end], true
}
