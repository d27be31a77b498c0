//go:build amd64 || arm64

package pid1

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
)

// segments reports the size of the sandbox's System V shared memory, or frees what no process has attached.
func (s *server) segments(m *wire.Message) {
	reply := &wire.Message{ID: m.ID}
	defer s.reply(reply)
	if s.landlocked != nil { // the segments are the host's, and commands can make none
		return
	}
	table, _ := os.ReadFile("/proc/sysvipc/shm") // a kernel without it has no segments
	for line := range strings.Lines(string(table)) {
		const id, attached, resident, swapped = 1, 6, 14, 15
		columns := strings.Fields(line)
		if len(columns) <= swapped {
			continue
		}
		number := func(column int) int {
			n, _ := strconv.Atoi(columns[column]) // 0 in the heading
			return n
		}
		reply.Size += number(resident) + number(swapped)
		if m.Op == wire.OpFreeSegments && columns[attached] == "0" {
			_, _ = unix.SysvShmCtl(number(id), unix.IPC_RMID, nil) // it may have gone since
		}
	}
}
