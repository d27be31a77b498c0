package notify

import (
	"encoding/binary"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Call is the kernel's struct seccomp_notif. Its thread is stopped until it is answered.
type Call struct {
	ID     uint64
	TID, _ uint32
	Number int32
	_      [3]uint32 // the architecture and the instruction pointer
	Args   [6]uint64
}

// Ioctl makes a request of a listener.
func Ioctl(listener, request uintptr, arg unsafe.Pointer) error {
	for {
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, listener, request, uintptr(arg)); errno == 0 {
			return nil
		} else if errno != unix.EINTR {
			return errno
		}
	}
}

// Respond ends a call with an errno, or for 0 with a value. The flags can leave it to the kernel instead.
func (c *Call) Respond(listener uintptr, value int, errno unix.Errno, flags uint32) {
	response := struct { // seccomp_notif_resp
		id    uint64
		value int64
		errno int32
		flags uint32
	}{id: c.ID, value: int64(value), errno: -int32(errno), flags: flags}
	_ = Ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&response)) // the caller may have been killed
}

// Read copies from a thread's memory, and returns how much there was.
func Read(tid int, address uint64, into []byte) (int, error) {
	if len(into) == 0 {
		return 0, nil
	}
	local := unix.Iovec{Base: &into[0]}
	local.SetLen(len(into))
	return unix.ProcessVMReadv(tid, []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(address), Len: len(into)}}, 0)
}

// Address decodes a struct sockaddr, if it holds an IP address.
func Address(raw []byte) (_ netip.AddrPort, ok bool) {
	switch {
	case len(raw) >= unix.SizeofSockaddrInet4 && binary.NativeEndian.Uint16(raw) == unix.AF_INET:
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(raw[4:8])), binary.BigEndian.Uint16(raw[2:])), true
	case len(raw) >= 24 && binary.NativeEndian.Uint16(raw) == unix.AF_INET6:
		return netip.AddrPortFrom(netip.AddrFrom16([16]byte(raw[8:24])).Unmap(), binary.BigEndian.Uint16(raw[2:])), true
	}
	return netip.AddrPort{}, false
}
