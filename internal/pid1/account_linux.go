//go:build amd64 || arm64

package pid1

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/fileops"
	"github.com/mitten/mitten/internal/pid1/vfork"
)

// maxAccounts bounds what is read of /etc/passwd and /etc/group.
const maxAccounts = 4 << 20

// An account is one of an image's users.
type account struct {
	name, home string
	uid, gid   int
	groups     []uint32
}

// findAccount looks up USER or USER:GROUP, each a name or a number.
func (s *server) findAccount(spec string) (a account, err error) {
	if s.setup.Image == nil {
		return a, errors.New("only a sandbox with an image has users to choose from")
	}
	user, group, _ := strings.Cut(spec, ":")
	users, groups := readTable("/etc/passwd", 6), readTable("/etc/group", 4)
	a.home = "/"
	switch line := findLine(users, user); {
	case line != nil:
		a.name, a.uid, a.gid, a.home = line[0], id(line[2]), id(line[3]), line[5]
	case user == "root":
		a.name, a.home = user, "/root"
	default:
		a.uid = id(user)
	}
	if line := findLine(groups, group); line != nil {
		a.gid = id(line[2])
	} else if group != "" {
		a.gid = id(group)
	}
	for _, line := range groups {
		if group == "" && a.name != "" && id(line[2]) >= 0 && slices.Contains(strings.Split(line[3], ","), a.name) {
			a.groups = append(a.groups, uint32(id(line[2])))
		}
	}
	switch {
	case !s.setup.Image.Users && (a.uid != 0 || a.gid != 0):
		return a, errors.New("an image has only root here; mitten doctor says why")
	case a.uid < 0 || a.gid < 0:
		return a, errors.New("the image has no such user or group, with an id below 65536")
	}
	return a, nil
}

// accounts is what file operations need of an image's users, where those are real.
func (s *server) accounts() *fileops.Accounts {
	if s.setup.Image == nil || !s.setup.Image.Users {
		return nil
	}
	names := func(file string) map[int]string {
		byID := map[int]string{}
		for _, line := range slices.Backward(readTable(file, 4)) {
			byID[id(line[2])] = line[0]
		}
		return byID
	}
	return &fileops.Accounts{
		Find: func(name string) (uid, gid int, home string, err error) {
			a, err := s.findAccount(name)
			return a.uid, a.gid, a.home, err
		},
		Names: func() (users, groups map[int]string) { return names("/etc/passwd"), names("/etc/group") },
		OnHost: func(file string) bool {
			var deepest wire.Root
			for _, root := range s.setup.Writes.Roots {
				if strings.HasPrefix(file+"/", strings.TrimSuffix(root.At, "/")+"/") && len(root.At) > len(deepest.At) {
					deepest = root
				}
			}
			return deepest.Kind == wire.Kept && !deepest.Own
		},
	}
}

// id is -1 for anything but an id that a sandbox has.
func id(text string) int {
	if n, err := strconv.ParseUint(text, 10, 16); err == nil {
		return int(n)
	}
	return -1
}

func findLine(table [][]string, name string) []string {
	for _, column := range []int{0, 2} {
		if i := slices.IndexFunc(table, func(line []string) bool { return name != "" && line[column] == name }); i >= 0 {
			return table[i]
		}
	}
	return nil
}

// readTable returns the lines that have enough fields. Commands choose what lies at the path, so it
// must be a plain file of the image: this thread could read PID 1's own in /proc, or wait on a FIFO.
func readTable(file string, fields int) (table [][]string) {
	fd, err := unix.Openat2(unix.AT_FDCWD, file, &unix.OpenHow{Flags: unix.O_RDONLY | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_XDEV})
	if err != nil {
		return nil
	}
	opened := os.NewFile(uintptr(fd), file)
	defer opened.Close()
	if info, err := opened.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	text, _ := io.ReadAll(io.LimitReader(opened, maxAccounts)) // an account that was not read is not found
	for line := range strings.Lines(string(text)) {
		if parts := strings.Split(strings.TrimSpace(line), ":"); len(parts) >= fields {
			table = append(table, parts)
		}
	}
	return table
}

// assume has a command start as an account.
func (a account) assume(script *vfork.Script, c command, null int) {
	for _, fd := range c.streams {
		if fd != null { // or it could not open /dev/stderr
			_ = unix.Fchown(fd, a.uid, a.gid)
		}
	}
	script.Call(wire.StepUser, unix.SYS_SETGROUPS, len(a.groups), unsafe.Pointer(unsafe.SliceData(a.groups)))
	script.Call(wire.StepUser, unix.SYS_SETRESGID, a.gid, a.gid, a.gid)
	script.Call(wire.StepUser, unix.SYS_SETRESUID, a.uid, a.uid, a.uid)
}

// environ adds the account's variables, unless the command has them.
func (a account) environ(env []string) []string {
	name := cmp.Or(a.name, fmt.Sprint(a.uid))
	for _, entry := range []string{"HOME=" + a.home, "USER=" + name, "LOGNAME=" + name} {
		key, _, _ := strings.Cut(entry, "=")
		if !slices.ContainsFunc(env, func(have string) bool { return strings.HasPrefix(have, key+"=") }) {
			env = append(env, entry)
		}
	}
	return env
}
