//go:build amd64 || arm64

package broker

import (
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// An identity is what the kernel judges a thread's change to a file by.
type identity struct {
	uid, gid     int
	groups       []uint32
	capabilities uint32
}

// fileCapabilities are those that bear on files. The broker keeps its others, by which it reads the caller.
const fileCapabilities = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID

// identityIn reads a thread's status.
func identityIn(status string) (who identity, ok bool) {
	field := func(label string) []string {
		_, rest, _ := strings.Cut(status, "\n"+label+":")
		line, _, _ := strings.Cut(rest, "\n")
		return strings.Fields(line)
	}
	const forFiles = 3 // after the real, effective and saved ids
	users, groups, effective := field("Uid"), field("Gid"), field("CapEff")
	if len(users) <= forFiles || len(groups) <= forFiles || len(effective) == 0 {
		return who, false
	}
	who.uid, _ = strconv.Atoi(users[forFiles])
	who.gid, _ = strconv.Atoi(groups[forFiles])
	for _, group := range field("Groups") {
		n, _ := strconv.ParseUint(group, 10, 32)
		who.groups = append(who.groups, uint32(n))
	}
	all, _ := strconv.ParseUint(effective[0], 16, 64)
	who.capabilities = uint32(all) & fileCapabilities
	return who, true
}

// takeIdentity has this thread act as the caller, where a sandbox has several users.
func (c *call) takeIdentity() error {
	w := c.worker
	if !c.Users {
		return nil
	}
	who, ok := identityIn(string(w.statusOf(c.Table.FD, int(c.TID))))
	if !ok {
		return unix.EPERM
	}
	if was := w.identity; was != nil && was.uid == who.uid && was.gid == who.gid && was.capabilities == who.capabilities && slices.Equal(was.groups, who.groups) {
		return nil
	}
	w.identity = nil
	// Each of these binds the calling thread alone.
	if _, _, errno := unix.RawSyscall(unix.SYS_SETGROUPS, uintptr(len(who.groups)), uintptr(unsafe.Pointer(unsafe.SliceData(who.groups))), 0); errno != 0 {
		return errno
	}
	_, _ = unix.Setfsgid(who.gid), unix.Setfsuid(who.uid) // they report no failure, and we may take any of the sandbox's ids
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	sets[0].Effective = sets[0].Permitted&^fileCapabilities | who.capabilities
	if err := unix.Capset(&header, &sets[0]); err != nil {
		return err
	}
	w.identity = &who
	return nil
}

// isStranger reports whether the caller is another than the one user who stands for the host's.
func (c *call) isStranger() bool {
	who := c.worker.identity
	return who != nil && (who.uid != 0 || who.gid != 0)
}
