package gateway

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"

	"github.com/mitten/mitten/internal/secrets/redact"
)

const (
	maxMessage = 16 << 20

	bitFinal    = 0x80
	bitsExtra   = 0x70
	bitControl  = 0x08
	bitMasked   = 0x80
	maxControl  = 125
	size16Bytes = 126
	size64Bytes = 127
)

// messageReader redacts what a WebSocket server sends, a message at a time.
// Redacting the bare stream would falsify the frames' lengths, and would hold
// back a message that happens to end as a secret begins.
type messageReader struct {
	redactor *redact.Redactor
	from     *bufio.Reader
	opcode   byte
	message  []byte // the fragments so far
	ready    bytes.Buffer
}

func newMessageReader(redactor *redact.Redactor, from io.Reader) *messageReader {
	return &messageReader{redactor: redactor, from: bufio.NewReader(from)}
}

func (m *messageReader) Read(p []byte) (int, error) {
	for m.ready.Len() == 0 {
		first, payload, err := m.readFrame()
		if err != nil {
			return 0, err
		}
		if first&bitControl != 0 {
			payload = m.redactor.Bytes(payload)
			m.writeFrame(first, payload[:min(len(payload), maxControl)])
			continue
		}
		if opcode := first &^ bitFinal; opcode != 0 {
			m.opcode = opcode
		}
		m.message = append(m.message, payload...)
		if first&bitFinal != 0 {
			m.writeFrame(bitFinal|m.opcode, m.redactor.Bytes(m.message))
			m.message = nil
		}
	}
	return m.ready.Read(p)
}

func (m *messageReader) readFrame() (first byte, payload []byte, err error) {
	var head [2]byte
	if _, err := io.ReadFull(m.from, head[:]); err != nil {
		return 0, nil, err
	}
	if head[0]&bitsExtra != 0 || head[1]&bitMasked != 0 {
		return 0, nil, errors.New("a masked or compressed WebSocket frame cannot be searched for secrets")
	}
	var size [8]byte
	switch head[1] {
	case size16Bytes:
		_, err = io.ReadFull(m.from, size[6:])
	case size64Bytes:
		_, err = io.ReadFull(m.from, size[:])
	default:
		size[7] = head[1]
	}
	if err != nil {
		return 0, nil, err
	}
	n := binary.BigEndian.Uint64(size[:])
	if n > uint64(maxMessage-len(m.message)) {
		return 0, nil, errors.New("a WebSocket message is too long to be searched for secrets")
	}
	payload = make([]byte, n)
	_, err = io.ReadFull(m.from, payload)
	return head[0], payload, err
}

func (m *messageReader) writeFrame(first byte, payload []byte) {
	switch n := len(payload); {
	case n < size16Bytes:
		m.ready.Write([]byte{first, byte(n)})
	case n <= 0xffff:
		m.ready.Write(binary.BigEndian.AppendUint16([]byte{first, size16Bytes}, uint16(n)))
	default:
		m.ready.Write(binary.BigEndian.AppendUint64([]byte{first, size64Bytes}, uint64(n)))
	}
	m.ready.Write(payload)
}
