//go:build amd64 || arm64

package owners

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/launch"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/pid1"
)

// Find returns this process's map. Having ids on paper is not enough, so it tries them once.
func Find() Map {
	m, _, _ := found()
	return m
}

// Namespace returns a user namespace with that map. It stays open.
func Namespace() (int, error) {
	_, fd, err := found()
	return fd, err
}

var first struct {
	sync.Mutex
	m  Map
	fd int
}

// found remembers no failure to make a namespace, which may be a passing lack of memory or descriptors.
func found() (_ Map, fd int, err error) {
	first.Lock()
	defer first.Unlock()
	if first.fd > 0 {
		return first.m, first.fd, nil
	}
	m := offered()
	if m.Real() {
		if fd, err = m.namespace(); errors.Is(err, errRefused) {
			m = onlyRoot(err)
		}
	}
	if !m.Real() {
		fd, err = m.namespace()
	}
	if err == nil {
		first.m, first.fd = m, fd
	}
	return m, fd, err
}

func onlyRoot(why error) Map { return Map{UID: os.Geteuid(), GID: os.Getegid(), Lack: why} }

func offered() Map {
	if os.Geteuid() == 0 {
		// Root must also be able to lend its mounts, which in most containers it is not.
		tree, err := pid1.CopyTree("/dev/null")
		if err != nil {
			return onlyRoot(hint.With(fmt.Errorf("root here may not copy a mount: %w", err), "run Mitten as an ordinary user with a range in /etc/subuid"))
		}
		_ = unix.Close(tree)
		return Map{UID: Unprivileged, GID: Unprivileged, FirstUID: Unprivileged + 1, FirstGID: Unprivileged + 1}
	}
	m := Map{UID: os.Geteuid(), GID: os.Getegid(), FirstUID: subordinate("/etc/subuid"), FirstGID: subordinate("/etc/subgid")}
	if m.FirstUID == 0 || m.FirstGID == 0 {
		return onlyRoot(hint.With(fmt.Errorf("this user has no range of %d ids in /etc/subuid and /etc/subgid", Count-1),
			"have an administrator add one with usermod --add-subuids and --add-subgids, and install newuidmap"))
	}
	return m
}

// subordinate returns the start of the user's first range that is long enough, or 0.
func subordinate(file string) int {
	text, _ := os.ReadFile(file) // without the file there is no range
	for line := range strings.Lines(string(text)) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) != 3 || fields[0] != strconv.Itoa(os.Geteuid()) && fields[0] != hostfs.AccountName() {
			continue
		}
		start, _ := strconv.Atoi(fields[1])
		if count, _ := strconv.Atoi(fields[2]); start > 0 && count >= Count-1 {
			return start
		}
	}
	return 0
}

// namespace borrows a first process, which waits for a set-up that never comes.
func (m Map) namespace() (int, error) {
	child, err := launch.InNamespaces(pid1.Name)
	if err != nil {
		return -1, fmt.Errorf("make namespaces: %w", err)
	}
	defer child.Discard()
	if err := m.Apply(child.PID); err != nil {
		return -1, err
	}
	return unix.Open("/proc/"+strconv.Itoa(child.PID)+"/ns/user", unix.O_RDONLY|unix.O_CLOEXEC, 0)
}

var errRefused = errors.New("the host refuses the range of ids")

// Apply maps the new user namespace of a process.
func (m Map) Apply(pid int) error {
	write := func(name, text string) error {
		return os.WriteFile(fmt.Sprintf("/proc/%d/%s", pid, name), []byte(text), 0)
	}
	if !m.Real() {
		return errors.Join(write("setgroups", "deny"), write("uid_map", fmt.Sprintf("0 %d 1", m.UID)), write("gid_map", fmt.Sprintf("0 %d 1", m.GID)))
	}
	var both sync.WaitGroup
	var errs [2]error
	for i, ids := range [][2]int{{m.UID, m.FirstUID}, {m.GID, m.FirstGID}} {
		kind, text := []string{"uid", "gid"}[i], fmt.Sprintf("0 %d 1\n1 %d %d\n", ids[0], ids[1], Count-1)
		if os.Geteuid() != 0 {
			both.Go(func() { errs[i] = askHelper("new"+kind+"map", pid, text) })
		} else if errs[i] = write(kind+"_map", text); errors.Is(errs[i], unix.EPERM) {
			errs[i] = hint.With(fmt.Errorf("%w: root here has no other users to hand out", errRefused), "run Mitten outside this user namespace")
		}
	}
	both.Wait()
	if errs[0] != nil {
		return errs[0]
	}
	return errs[1]
}

// askHelper runs newuidmap or newgidmap from a system folder, never from a PATH that a sandbox might write to.
func askHelper(name string, pid int, text string) error {
	for _, dir := range []string{"/usr/bin/", "/bin/", "/run/wrappers/bin/"} {
		helper := exec.Command(dir+name, append([]string{strconv.Itoa(pid)}, strings.Fields(text)...)...)
		helper.Env = []string{}
		out, err := helper.CombinedOutput()
		if _, ran := errors.AsType[*exec.ExitError](err); ran {
			return hint.With(fmt.Errorf("%w: %s", errRefused, strings.TrimSpace(string(out))), "%s must be set-user-ID, and able to use that", name)
		} else if !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return hint.With(fmt.Errorf("%w: %s is not installed", errRefused, name), "install the package uidmap, or shadow-utils")
}
