package wire

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// MaxFrame bounds a message's JSON and data together.
const MaxFrame = 64<<20 + 64<<10

const (
	headerSize = 12  // the sizes of the JSON and the data, and the number of descriptors
	fdsPerSend = 250 // the kernel takes 253
	bufferSize = 16 << 10
	// maxHead bounds the JSON of a distrusted message, apart from its Body: decoded, JSON can take a hundred times its size.
	maxHead = 1 << 20
)

// Conn carries messages over a Unix stream socket. Any goroutine may Send;
// only one may Receive.
type Conn struct {
	file *os.File
	raw  syscall.RawConn // nil for a port
	send sync.Mutex

	distrusted bool
	maxFDs     int
	in         *bufio.Reader
	control    []byte
	fds        []int
}

// NewConn takes over a socket. A message received may carry at most maxFDs descriptors.
func NewConn(fd, maxFDs int) (*Conn, error) {
	file := os.NewFile(uintptr(fd), "sandbox socket")
	raw, err := file.SyscallConn()
	if err != nil {
		return nil, err
	}
	c := &Conn{file: file, raw: raw, maxFDs: maxFDs, control: make([]byte, unix.CmsgSpace(4*fdsPerSend))}
	c.in = bufio.NewReaderSize((*receiver)(c), bufferSize)
	return c, nil
}

// NewPortConn takes over a file that is no socket, and so carries no descriptors.
func NewPortConn(port *os.File) *Conn {
	return &Conn{file: port, in: bufio.NewReaderSize(port, 4*bufferSize)}
}

// Pair returns a Conn, and the other end of its socket for the caller to pass on and close.
func Pair(maxFDs int) (ours *Conn, theirs int, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, -1, err
	}
	if ours, err = NewConn(pair[0], maxFDs); err != nil {
		return nil, -1, errors.Join(err, unix.Close(pair[1]))
	}
	return ours, pair[1], nil
}

// Distrust makes Receive refuse what only a request needs room for. Call it before the first.
func (c *Conn) Distrust() { c.distrusted = true }

// Discard closes the descriptors that came ahead of their message. Call it when done with Receive.
func (c *Conn) Discard() {
	CloseAll(c.fds)
	c.fds = nil
}

// Close ends the connection, and any Send or Receive that waits on it.
func (c *Conn) Close() error { return c.file.Close() }

// ErrTooLarge is a message beyond MaxFrame. Send refuses it without harm to the connection.
var ErrTooLarge = errors.New("the message is larger than 64MiB")

// Send writes one message.
func (c *Conn) Send(m *Message) error {
	text, err := json.Marshal(m)
	if err != nil {
		return err
	}
	if len(text)+len(m.Data) > MaxFrame {
		return ErrTooLarge
	}
	frame := make([]byte, 0, headerSize+len(text)+min(len(m.Data), bufferSize))
	for _, n := range []int{len(text), len(m.Data), len(m.FDs)} {
		frame = binary.LittleEndian.AppendUint32(frame, uint32(n))
	}
	frame = append(frame, text...)
	inline := cap(frame) - len(frame)
	frame = append(frame, m.Data[:inline]...)

	c.send.Lock()
	defer c.send.Unlock()
	fds := m.FDs
	for ; len(fds) > fdsPerSend; fds, frame = fds[fdsPerSend:], frame[1:] {
		if err := c.write(frame[:1], fds[:fdsPerSend]); err != nil {
			return err
		}
	}
	if err := c.write(frame, fds); err != nil {
		return err
	}
	return c.write(m.Data[inline:], nil)
}

func (c *Conn) write(data []byte, fds []int) error {
	if c.raw == nil && len(data) > 0 {
		_, err := c.file.Write(data)
		return err
	} else if c.raw == nil {
		return nil
	}
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	var failed error
	err := c.raw.Write(func(fd uintptr) bool {
		for len(data) > 0 && failed == nil {
			switch n, err := unix.SendmsgN(int(fd), data, rights, nil, unix.MSG_NOSIGNAL); err {
			case nil:
				data, rights = data[n:], nil
			case unix.EAGAIN:
				return false
			case unix.EINTR:
			default:
				failed = err
			}
		}
		return true
	})
	return errors.Join(err, failed)
}

// Receive reads one message. After an error the connection is of no more use.
func (c *Conn) Receive() (*Message, error) {
	m, err := c.receive()
	if err != nil {
		c.Discard()
	}
	return m, err
}

func (c *Conn) receive() (*Message, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(c.in, header[:]); err != nil {
		return nil, err
	}
	size := func(i int) int { return int(binary.LittleEndian.Uint32(header[4*i:])) }
	textSize, dataSize, fdCount := size(0), size(1), size(2)
	if textSize+dataSize > MaxFrame {
		return nil, ErrTooLarge
	}
	frame := make([]byte, textSize+dataSize)
	if _, err := io.ReadFull(c.in, frame); err != nil {
		return nil, err
	}
	m, err := c.decode(frame[:textSize])
	if err != nil {
		return nil, fmt.Errorf("malformed message: %.200q", err.Error()) // it may quote the message
	}
	if fdCount > min(len(c.fds), c.maxFDs) {
		return nil, fmt.Errorf("a message names %d descriptors and brought %d", fdCount, len(c.fds))
	}
	m.Data = frame[textSize:]
	m.FDs, c.fds = c.fds[:fdCount:fdCount], c.fds[fdCount:]
	return m, nil
}

func (c *Conn) decode(text []byte) (*Message, error) {
	m := new(Message)
	if !c.distrusted || len(text) <= maxHead {
		return m, json.Unmarshal(text, m)
	}
	// Send writes the Body last.
	head, rest, _ := bytes.Cut(text, []byte(`,"body":`))
	body, closed := bytes.CutSuffix(rest, []byte("}"))
	if len(head) > maxHead || !closed || !json.Valid(body) {
		return nil, errors.New("only its body may be long")
	}
	err := json.Unmarshal(append(bytes.Clone(head), '}'), m)
	m.Body = body
	return m, err
}

// receiver reads the socket, and keeps the descriptors that come with the bytes.
type receiver Conn

func (c *receiver) Read(buffer []byte) (int, error) {
	var n, controlSize int
	var failed error
	err := c.raw.Read(func(fd uintptr) bool {
		for failed = unix.EINTR; failed == unix.EINTR; {
			n, controlSize, _, _, failed = unix.Recvmsg(int(fd), buffer, c.control, unix.MSG_CMSG_CLOEXEC)
		}
		return failed != unix.EAGAIN
	})
	if err = cmp.Or(err, failed); err != nil {
		return 0, err
	}
	if controlSize > 0 {
		parts, _ := unix.ParseSocketControlMessage(c.control[:controlSize])
		for i := range parts {
			fds, _ := unix.ParseUnixRights(&parts[i])
			c.fds = append(c.fds, fds...)
		}
		// One read can finish a message and begin the next, but no more.
		if len(c.fds) > 2*c.maxFDs {
			return 0, errors.New("too many descriptors")
		}
	}
	if n == 0 {
		return 0, io.EOF
	}
	return n, nil
}

// CloseAll closes descriptors.
func CloseAll(fds []int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}
