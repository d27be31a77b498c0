package limits

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/godbus/dbus/v5"
	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/shortage"
)

// patience is how long a sandbox's start waits for an answer from systemd.
var patience = 10 * time.Second

// A bus is a connection to systemd's private socket, for one D-Bus call. It
// takes only the encoding from the library, whose connections have no deadline
// for their handshake.
type bus struct {
	*net.UnixConn
	in *bufio.Reader
}

func dialBus(socket string) (*bus, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		shortage.Note(err)
		return nil, err
	}
	b := &bus{conn, bufio.NewReader(conn)}
	if err := b.greet(); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return b, nil
}

func (b *bus) greet() error {
	if err := errors.Join(b.SetDeadline(time.Now().Add(patience)), checkPeer(b.UnixConn)); err != nil {
		return err
	}
	// BEGIN goes ahead of the answer, as from systemd's own clients, so that the call never shares a read with it.
	if _, err := fmt.Fprintf(b, "\x00AUTH EXTERNAL %x\r\nBEGIN\r\n", strconv.Itoa(unix.Geteuid())); err != nil {
		return err
	}
	line, err := b.in.ReadString('\n')
	if err == nil && !strings.HasPrefix(line, "OK ") {
		return errors.New("it does not accept this user")
	}
	return err
}

// checkPeer refuses a systemd outside our PID namespace, as when a container is
// lent the host's socket. To that one, our PIDs name other processes.
func checkPeer(conn *net.UnixConn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var peer *unix.Ucred
	if err := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) }); err != nil {
		return err
	}
	if err == nil && peer.Pid == 0 {
		return errors.New("it runs outside this PID namespace")
	}
	return err
}

// call calls a method, and returns the body of the first message that is awaited.
func (b *bus) call(object dbus.ObjectPath, iface, method string, awaited func(*dbus.Message) bool, arguments ...any) ([]any, error) {
	request := dbus.Message{Type: dbus.TypeMethodCall, Body: arguments, Headers: map[dbus.HeaderField]dbus.Variant{
		dbus.FieldPath:      dbus.MakeVariant(object),
		dbus.FieldInterface: dbus.MakeVariant(iface),
		dbus.FieldMember:    dbus.MakeVariant(method),
		dbus.FieldSignature: dbus.MakeVariant(dbus.SignatureOf(arguments...)),
	}}
	var encoded bytes.Buffer
	if err := request.EncodeTo(&encoded, binary.LittleEndian); err != nil {
		return nil, err
	}
	binary.LittleEndian.PutUint32(encoded.Bytes()[8:], 1) // the serial, which must not be 0 and has no setter
	if _, err := b.Write(encoded.Bytes()); err != nil {
		return nil, err
	}
	for {
		message, err := dbus.DecodeMessage(b.in)
		switch {
		case err != nil:
			return nil, err
		case message.Type == dbus.TypeError:
			name, _ := message.Headers[dbus.FieldErrorName].Value().(string)
			return nil, dbus.Error{Name: name, Body: message.Body}
		case awaited(message):
			return message.Body, nil
		}
	}
}
