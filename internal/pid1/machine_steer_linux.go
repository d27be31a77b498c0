//go:build amd64 || arm64

package pid1

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
)

// Linux lets no listener share a port with one on every address. So in a machine, PID 1 binds no port of an allowed
// host's. A BPF program, which runs before the kernel looks for a listener, steers those connections to PID 1's own.
// Only init may load it or change its table, so PID 1 asks over a socket.

// steeringFD is PID 1's end of that socket.
const steeringFD = 3

// A place is a key of the table: the fields of the kernel's struct bpf_sk_lookup from local_ip4 to local_port.
type place struct {
	IPv4 [4]byte
	IPv6 [16]byte
	Port uint32
}

// steerTo is PID 1's side. Its calls must not overlap.
func steerTo(init *wire.Conn, listener *net.TCPListener, at netip.AddrPort) error {
	key := place{Port: uint32(at.Port())}
	if at.Addr().Is4() {
		key.IPv4 = at.Addr().As4()
	} else {
		key.IPv6 = at.Addr().As16()
	}
	request := new(wire.Message)
	request.Data, _ = binary.Append(nil, binary.NativeEndian, key) // all its parts have fixed sizes
	raw, err := listener.SyscallConn()
	if err != nil {
		return err
	}
	if err := raw.Control(func(fd uintptr) { request.FDs = []int{int(fd)} }); err != nil { // it is never closed
		return err
	}
	if err := init.Send(request); err != nil {
		return err
	}
	reply, err := init.Receive()
	if err == nil && reply.Failure != nil {
		return reply.Failure
	}
	return err
}

// serveSteering is init's side, for the network of a process. It speaks first, once the program is in place.
func serveSteering(conn *wire.Conn, pid int) error {
	table, err := attachSteering(pid)
	if err != nil {
		return fmt.Errorf("steer connections with BPF: %w", err)
	}
	for {
		if err := conn.Send(&wire.Message{Failure: failure(err)}); err != nil {
			return err
		}
		m, lost := conn.Receive()
		if lost != nil {
			return lost
		}
		if err = unix.EINVAL; len(m.FDs) == 1 && len(m.Data) == binary.Size(place{}) {
			listener := uint64(m.FDs[0])
			_, err = bpf(unix.BPF_MAP_UPDATE_ELEM, &struct {
				table      uint64
				key, value unsafe.Pointer
			}{uint64(table), unsafe.Pointer(&m.Data[0]), unsafe.Pointer(&listener)})
		}
		wire.CloseAll(m.FDs)
	}
}

// attachSteering returns the table. The program lasts as long as this process.
func attachSteering(pid int) (table int, err error) {
	const mostPlaces = 1 << 15 // eight ports for each name that a sandbox may use
	if table, err = bpf(unix.BPF_MAP_CREATE, &struct{ kind, keySize, valueSize, entries uint32 }{
		unix.BPF_MAP_TYPE_SOCKHASH, uint32(binary.Size(place{})), 8, mostPlaces,
	}); err != nil {
		return -1, err
	}
	code := steeringProgram(table)
	program, err := bpf(unix.BPF_PROG_LOAD, &struct {
		kind, length  uint32
		code, license unsafe.Pointer
		_             [44]byte
		attachAs      uint32
	}{kind: unix.BPF_PROG_TYPE_SK_LOOKUP, length: uint32(len(code)), code: unsafe.Pointer(&code[0]), license: unsafe.Pointer(new(byte)), attachAs: unix.BPF_SK_LOOKUP})
	if err != nil {
		return -1, err
	}
	network, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", pid))
	if err != nil {
		return -1, err
	}
	_, err = bpf(unix.BPF_LINK_CREATE, &struct{ program, target, attachAs uint32 }{uint32(program), uint32(network.Fd()), unix.BPF_SK_LOOKUP})
	return table, errors.Join(err, network.Close())
}

// bpf takes the start of a union bpf_attr. The kernel reads the rest as zero.
func bpf[T any](command uintptr, attr *T) (int, error) {
	result, _, errno := unix.Syscall(unix.SYS_BPF, command, uintptr(unsafe.Pointer(attr)), unsafe.Sizeof(*attr))
	if runtime.KeepAlive(attr); errno != 0 {
		return -1, errno
	}
	return int(result), nil
}

// An instruction is the kernel's struct bpf_insn. registers holds the source above the destination.
type instruction struct {
	op, registers uint8
	offset        int16
	value         int32
}

// steeringProgram gives a TCP connection to the listener that the table has for its place. It refuses any other to
// an address that stands for a host outside, which a server on every address would take. It passes the rest.
func steeringProgram(table int) (code []instruction) {
	const (
		load, store      = unix.BPF_LDX | unix.BPF_MEM | unix.BPF_W, unix.BPF_STX | unix.BPF_MEM | unix.BPF_W
		set, move        = unix.BPF_ALU64 | unix.BPF_MOV, unix.BPF_ALU64 | unix.BPF_MOV | unix.BPF_X
		add, and         = unix.BPF_ALU64 | unix.BPF_ADD, unix.BPF_ALU64 | unix.BPF_AND
		ifIs, ifNot      = unix.BPF_JMP | unix.BPF_JEQ, unix.BPF_JMP | unix.BPF_JNE
		call, exit, wide = unix.BPF_JMP | unix.BPF_CALL, unix.BPF_JMP | unix.BPF_EXIT, unix.BPF_LD | unix.BPF_DW

		protocol, ipv4, ipv6, keySize = 12, 40, 44, 24 // in struct bpf_sk_lookup
		lookUp, release, assign       = 1, 86, 124     // the kernel's helpers
		refuse, pass                  = 0, 1
		context, socket, stack        = 6, 7, 10 // registers
	)
	emit := func(op, to, from uint8, offset int16, value int32) {
		code = append(code, instruction{op, from<<4 | to, offset, value})
	}
	// unless ends with a verdict, unless register 2 meets a test.
	unless := func(test uint8, value, verdict int32) {
		emit(test, 2, 0, 2, value)
		emit(set, 0, 0, 0, verdict)
		emit(exit, 0, 0, 0, 0)
	}
	emit(move, context, 1, 0, 0)
	emit(load, 2, context, protocol, 0)
	unless(ifIs, unix.IPPROTO_TCP, pass)

	for at := int16(0); at < keySize; at += 4 {
		emit(load, 2, context, ipv4+at, 0)
		emit(store, stack, 2, at-keySize, 0)
	}
	emit(wide, 1, unix.BPF_PSEUDO_MAP_FD, 0, int32(table))
	emit(0, 0, 0, 0, 0)
	emit(move, 2, stack, 0, 0)
	emit(add, 2, 0, 0, -keySize)
	emit(call, 0, 0, 0, lookUp)
	emit(ifIs, 0, 0, 9, 0) // past the next exit
	emit(move, socket, 0, 0, 0)
	emit(move, 1, context, 0, 0)
	emit(move, 2, socket, 0, 0)
	emit(set, 3, 0, 0, 0)
	emit(call, 0, 0, 0, assign)
	emit(move, 1, socket, 0, 0)
	emit(call, 0, 0, 0, release)
	emit(set, 0, 0, 0, pass)
	emit(exit, 0, 0, 0, 0)

	// An address of the other family reads as zero, and an address's first byte is the lowest.
	relay := int32(binary.LittleEndian.Uint32(wire.Relay.Addr().AsSlice()))
	emit(load, 2, context, ipv6, 0)
	unless(ifIs, 0, refuse)
	emit(load, 2, context, ipv4, 0)
	unless(ifNot, 0, pass)
	unless(ifNot, relay, pass)
	emit(and, 2, 0, 0, 0xffff)
	unless(ifNot, relay&0xffff, refuse)
	emit(and, 2, 0, 0, 0xff)
	unless(ifIs, 127, refuse)
	emit(set, 0, 0, 0, pass)
	emit(exit, 0, 0, 0, 0)
	return code
}
