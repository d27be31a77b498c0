//go:build amd64 || arm64

package microvm

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/display"
)

// maxMonitorOutput bounds all that QEMU may say on its monitor.
const maxMonitorOutput = 1 << 20

// A monitor speaks QMP, QEMU's control protocol.
type monitor struct {
	conn    *net.UnixConn
	replies *json.Decoder
}

// object is one of JSON's.
type object = map[string]any

// newMonitor also returns QEMU's end, for the caller to pass on and close.
func newMonitor() (m *monitor, theirs int, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, -1, err
	}
	ours := os.NewFile(uintptr(pair[0]), "monitor")
	defer ours.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		_ = unix.Close(pair[1])
		return nil, -1, err
	}
	return &monitor{conn.(*net.UnixConn), json.NewDecoder(io.LimitReader(conn, maxMonitorOutput))}, pair[1], nil
}

// plug puts a share, which virtiofsd serves at the other end of socket, into the slot that has its tag for a name.
func (m *monitor) plug(tag string, socket int) error {
	if err := m.call("getfd", object{"fdname": tag}, unix.UnixRights(socket)); err != nil {
		return err
	}
	address := object{"type": "fd", "data": object{"str": tag}}
	if err := m.call("chardev-add", object{"id": tag, "backend": object{"type": "socket", "data": object{"addr": address, "server": false}}}, nil); err != nil {
		return err
	}
	return m.call("device_add", object{"driver": "vhost-user-fs-pci", "bus": tag, "chardev": tag, "tag": tag}, nil)
}

func (m *monitor) call(command string, arguments object, rights []byte) error {
	request, _ := json.Marshal(object{"execute": command, "arguments": arguments}) // it holds nothing that JSON lacks
	err := m.conn.SetDeadline(time.Now().Add(stepTimeout))
	if err == nil {
		_, _, err = m.conn.WriteMsgUnix(request, rights, nil)
	}
	for err == nil { // the greeting and events have neither field
		var reply struct {
			Return json.RawMessage
			Error  *struct{ Desc string }
		}
		if err = m.replies.Decode(&reply); reply.Error != nil {
			return fmt.Errorf("QEMU refused %s: %s", command, display.Printable(reply.Error.Desc, 300))
		} else if reply.Return != nil {
			return nil
		}
	}
	return fmt.Errorf("QEMU did not answer %s: %w", command, err)
}

func (m *monitor) close() { _ = m.conn.Close() }
