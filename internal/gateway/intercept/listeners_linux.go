package intercept

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
)

const stateListen = 10

// listeners asks the kernel what listens inside the sandbox.
type listeners struct {
	diag *os.File // a sock_diag socket of its network namespace
	pid  int
}

// has reports whether a connection to this address would find a listener.
func (l *listeners) has(to netip.AddrPort) bool {
	switch to.Addr() {
	case netip.IPv4Unspecified():
		to = netip.AddrPortFrom(wire.Resolver.Addr(), to.Port())
	case netip.IPv6Unspecified():
		to = netip.AddrPortFrom(netip.IPv6Loopback(), to.Port())
	}
	if found := l.lookUp(to); found || l.lookUp(wire.Relay) {
		return found
	}
	// A kernel that cannot find the relay address lacks inet_diag. This way is slower.
	suffix := fmt.Sprintf(":%04X", to.Port())
	return l.listed("tcp", suffix) || l.listed("tcp6", suffix)
}

// lookUp makes the lookup that the kernel would for a new connection.
func (l *listeners) lookUp(to netip.AddrPort) bool {
	// struct nlmsghdr, then struct inet_diag_req_v2 with no peer and no cookie.
	var request [unix.SizeofNlMsghdr + 56]byte
	binary.NativeEndian.PutUint32(request[0:], uint32(len(request)))
	binary.NativeEndian.PutUint16(request[4:], unix.SOCK_DIAG_BY_FAMILY)
	binary.NativeEndian.PutUint16(request[6:], unix.NLM_F_REQUEST)
	body := request[unix.SizeofNlMsghdr:]
	body[0], body[1] = unix.AF_INET6, unix.IPPROTO_TCP
	if to.Addr().Is4() {
		body[0] = unix.AF_INET
	}
	binary.NativeEndian.PutUint32(body[4:], 1<<stateListen)
	binary.BigEndian.PutUint16(body[8:], to.Port())
	copy(body[12:], to.Addr().AsSlice())
	binary.NativeEndian.PutUint64(body[48:], ^uint64(0))

	var reply [512]byte
	_ = l.diag.SetDeadline(time.Now().Add(time.Second)) // fails once closed, as the write does
	if _, err := l.diag.Write(request[:]); err != nil {
		return false
	}
	n, _ := l.diag.Read(reply[:])
	return n > unix.SizeofNlMsghdr+1 && binary.NativeEndian.Uint16(reply[4:]) == unix.SOCK_DIAG_BY_FAMILY &&
		reply[unix.SizeofNlMsghdr+1] == stateListen
}

// listed searches one of /proc's socket tables, in which listeners come first.
func (l *listeners) listed(table, portSuffix string) bool {
	file, err := os.Open(fmt.Sprintf("/proc/%d/net/%s", l.pid, table))
	if err != nil {
		return false
	}
	defer file.Close()
	lines := bufio.NewScanner(file)
	for lines.Scan(); lines.Scan(); { // past the heading
		fields := strings.Fields(lines.Text())
		if len(fields) < 4 || fields[3] != "0A" {
			break
		}
		if strings.HasSuffix(fields[1], portSuffix) {
			return true
		}
	}
	return false
}
