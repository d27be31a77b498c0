package limits

import (
	"cmp"
	"crypto/rand"
	"errors"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/policy"
)

const (
	prefix    = "mitten-"
	commands  = "commands" // the threaded cgroup beneath a v2 one
	cpuPeriod = 100_000    // microseconds
)

// Group is one sandbox's cgroups.
type Group struct {
	// Memory, Processes and CPUs say "v1" or "v2" for each limit that a cgroup binds.
	Memory, Processes, CPUs string
	// Join holds the files that a command writes 0 to. Moving one's own thread
	// is the only way in that takes no machine-wide lock.
	Join []int

	cgroupFS
	name         string
	limits       policy.Limits
	origin       string         // where the v2 cgroup lies
	domain       string         // and its folder
	shares       bool           // all is another group's
	lack         *Lack          // or why there is none
	folders      map[string]int // with the descriptor that locks each
	oom, refused *counter
}

// NewGroup makes the v1 cgroups that it may, and Adopt those of v2. The
// watchdog takes on the limits that are left.
func NewGroup(l policy.Limits) *Group {
	g := &Group{name: prefix + strings.ToLower(rand.Text()[:12]), limits: l, folders: map[string]int{}}
	memory, processes, quota := g.values()
	if dir, ok := g.makeV1("memory", l.Memory > 0, "memory.limit_in_bytes", memory); ok {
		if g.write(dir, "memory.memsw.limit_in_bytes", memory) != nil {
			_ = g.write(dir, "memory.swappiness", "0") // where swap is not accounted for, stay out of it
		}
		g.Memory, g.oom = "v1", g.openCounter(dir, "memory.oom_control", "oom_kill")
	}
	if dir, ok := g.makeV1("pids", l.Processes > 0, "pids.max", processes); ok {
		g.Processes, g.refused = "v1", g.openCounter(dir, "pids.events", "max")
	}
	if _, ok := g.makeV1("cpu", l.CPUs > 0, "cpu.cfs_quota_us", quota); ok {
		g.CPUs = "v1"
	}
	return g
}

func (g *Group) values() (memory, processes, quota string) {
	l := g.limits
	return strconv.FormatInt(int64(l.Memory), 10), strconv.Itoa(l.Processes), strconv.Itoa(max(1000, int(l.CPUs*cpuPeriod)))
}

// Adopt puts PID 1, a child of this process, where its children can join the
// group from. The group's fields are final once it has returned.
func (g *Group) Adopt(pid int) error {
	err := g.adopt(pid)
	return cmp.Or(g.err, err)
}

func (g *Group) adopt(pid int) error {
	l := g.limits
	if (l.Memory == 0 || g.Memory != "") && (l.Processes == 0 || g.Processes != "") && (l.CPUs == 0 || g.CPUs != "") {
		return nil
	}
	var at place
	if at, g.lack = g.findPlace(g.name, pid); g.lack != nil {
		return nil
	}
	// In v2 a thread can move only within one memory domain. So PID 1 shares
	// the memory limit, and the others bind a threaded cgroup beneath it.
	dir := path.Join(at.dir, g.name)
	inner := path.Join(dir, commands)
	if !g.make(dir) || os.Mkdir(inner, 0o755) != nil || g.write(inner, "cgroup.type", "threaded") != nil || !g.join(inner, "cgroup.threads") {
		g.lack = &Lack{"no cgroup could be made in " + at.dir, "check that cgroup's owner, and its cgroup.max.depth and cgroup.max.descendants"}
		return nil
	}
	g.origin, g.domain = at.origin, dir
	memory, processes, quota := g.values()
	threaded := func(controller, file, value string) bool {
		return g.write(dir, "cgroup.subtree_control", "+"+controller) == nil && g.write(inner, file, value) == nil
	}
	if l.Memory > 0 && g.write(dir, "memory.max", memory) == nil {
		_ = g.write(dir, "memory.swap.max", "0") // absent when the kernel has no swap
		g.Memory, g.oom = "v2", g.openCounter(dir, "memory.events", "oom_kill")
	}
	if l.Processes > 0 && threaded("pids", "pids.max", processes) {
		g.Processes, g.refused = "v2", g.openCounter(inner, "pids.events", "max")
	}
	if l.CPUs > 0 && threaded("cpu", "cpu.max", quota+" "+strconv.Itoa(cpuPeriod)) {
		g.CPUs = "v2"
	}
	return g.write(dir, "cgroup.procs", strconv.Itoa(pid))
}

// Share is NewGroup and Adopt for a PID 1 whose commands count together with this group's, which must be closed last.
// It returns nil if that cannot be, as where systemd has made the cgroup and keeps others from moving in.
func (g *Group) Share(pid int) *Group {
	if g.domain != "" && os.WriteFile(path.Join(g.domain, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0) != nil {
		return nil
	}
	return &Group{Memory: g.Memory, Processes: g.Processes, CPUs: g.CPUs, Join: g.Join, shares: true, origin: g.origin, lack: g.lack}
}

// Origin words where a limit's cgroup lies, given Memory, Processes or CPUs.
func (g *Group) Origin(version string) string {
	if version == "v2" {
		return "cgroup v2 (" + g.origin + ")"
	}
	return "cgroup " + version
}

// Lack explains a limit that is set and that no cgroup binds.
func (g *Group) Lack() Lack {
	if g.lack != nil {
		return *g.lack
	}
	return Lack{
		"its controller is not handed down to the cgroup " + g.origin,
		"delegate memory, pids and cpu; for a user's systemd, run systemctl edit user@.service and set Delegate=memory pids cpu under [Service]",
	}
}

func (g *Group) makeV1(controller string, wanted bool, file, value string) (string, bool) {
	own, mounted := g.ownCgroups()[controller]
	dir := path.Join(own, g.name)
	return dir, wanted && mounted && g.make(dir) && g.write(dir, file, value) == nil && g.join(dir, "tasks")
}

func (g *Group) join(dir, name string) bool {
	fd, err := g.open(path.Join(dir, name), unix.O_WRONLY)
	if err == nil {
		g.Join = append(g.Join, fd)
	}
	return err == nil
}

var swept sync.Map

// make makes a cgroup and locks it. The lock ends with this process, however it
// ends, and tells the next Mitten that the cgroup is stale.
func (g *Group) make(dir string) bool {
	if _, made := g.folders[dir]; made {
		return true // controllers can share a hierarchy
	}
	for range 5 { // another Mitten may sweep it before we hold the lock
		if err := os.Mkdir(dir, 0o755); err != nil && !os.IsExist(err) {
			_ = g.note(err)
			return false
		}
		fd, ok := g.lock(dir, 0)
		if !ok {
			continue
		}
		if !exists(dir) {
			_ = unix.Close(fd)
			continue
		}
		g.folders[dir] = fd
		if _, done := swept.LoadOrStore(path.Dir(dir), true); !done {
			g.sweep(path.Dir(dir))
		}
		return true
	}
	_ = remove(dir) // Close would not know of it
	return false
}

func (fs *cgroupFS) lock(dir string, flags int) (int, bool) {
	fd, err := fs.open(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return -1, false
	}
	if unix.Flock(fd, unix.LOCK_EX|flags) != nil {
		_ = unix.Close(fd)
		return -1, false
	}
	return fd, true
}

// sweep removes the cgroups that a killed Mitten left in a folder.
func (fs *cgroupFS) sweep(parent string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), prefix) || len(entry.Name()) != len(prefix)+12 {
			continue
		}
		dir := path.Join(parent, entry.Name())
		if fd, ok := fs.lock(dir, unix.LOCK_NB); ok {
			_ = remove(dir) // one that still holds processes waits for the next sweep
			_ = unix.Close(fd)
		}
	}
}

func remove(dir string) error {
	_ = unix.Rmdir(path.Join(dir, commands)) // only v2 has one
	return unix.Rmdir(dir)
}

// Close removes the cgroups. The sandbox's processes must have ended.
func (g *Group) Close() {
	if g.shares {
		return
	}
	fds := slices.Clone(g.Join)
	for _, c := range []*counter{g.oom, g.refused} {
		if c != nil {
			fds = append(fds, c.fd)
		}
	}
	for dir, fd := range g.folders {
		// The kernel lets go of a dead process a moment after its parent does.
		for try := 0; try < 200 && errors.Is(remove(dir), unix.EBUSY); try++ {
			time.Sleep(time.Millisecond)
		}
		fds = append(fds, fd)
	}
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}
