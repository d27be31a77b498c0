package limits

import (
	"bytes"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/confine/procs"
)

// unified is the key of the cgroup v2 hierarchy, beside v1's controller names.
const unified = ""

// ownCgroups maps each hierarchy to the folder of the cgroup that Mitten started in.
var ownCgroups = sync.OnceValue(func() map[string]string {
	membership, _ := os.ReadFile("/proc/self/cgroup") // without these, there are no cgroups to use
	mounts, _ := os.ReadFile("/proc/self/mountinfo")
	return findCgroups(string(membership), string(mounts))
})

func findCgroups(membership, mounts string) map[string]string {
	member := map[string]string{}
	for line := range strings.Lines(membership) {
		if fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3); len(fields) == 3 {
			for controller := range strings.SplitSeq(fields[1], ",") {
				member[controller] = fields[2]
			}
		}
	}
	folders := map[string]string{}
	for line := range strings.Lines(mounts) {
		before, after, _ := strings.Cut(line, " - ")
		mount, source := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(source) < 3 || source[0] != "cgroup" && source[0] != "cgroup2" {
			continue
		}
		controllers := []string{unified}
		if source[0] == "cgroup" {
			controllers = strings.Split(source[2], ",")
		}
		for _, controller := range controllers {
			cgroup, known := member[controller]
			rest, beneath := strings.CutPrefix(cgroup+"/", strings.TrimSuffix(mount[3], "/")+"/")
			if known && beneath && !strings.HasPrefix(rest, "../") {
				folders[controller] = path.Join(mount[4], rest)
			}
		}
	}
	return folders
}

// delegated lists the v2 controllers that cgroups beneath Mitten's own may use.
var delegated = sync.OnceValue(func() []string {
	own, ok := ownCgroups()[unified]
	if !ok || unix.Access(own, unix.W_OK) != nil {
		return nil
	}
	words := func(name string) []string {
		text, _ := os.ReadFile(path.Join(own, name))
		return strings.Fields(string(text))
	}
	useful := slices.DeleteFunc(words("cgroup.controllers"), func(c string) bool { return c != "memory" && c != "pids" && c != "cpu" })
	// A cgroup cannot both hold processes and hand controllers down. Where all
	// of them are ours, it was made for us, and we step into a leaf.
	if len(useful) > 0 && allOurs(words("cgroup.procs")) {
		leaf := path.Join(own, "supervisor")
		if err := os.Mkdir(leaf, 0o755); (err == nil || os.IsExist(err)) && write(leaf, "cgroup.procs", "0") == nil {
			// List them again: from here on, a new child starts in the leaf.
			if children := words("cgroup.procs"); allOurs(children) {
				for _, pid := range children {
					_ = write(leaf, "cgroup.procs", pid) // it may have ended since
				}
			}
			for _, controller := range useful {
				_ = write(own, "cgroup.subtree_control", "+"+controller) // the result is read back below
			}
		}
	}
	enabled := words("cgroup.subtree_control")
	return slices.DeleteFunc(useful, func(c string) bool { return !slices.Contains(enabled, c) })
})

// allOurs reports whether each process is this one or its child. We are never
// alone by now, because a sandbox's PID 1 starts before its cgroups are made.
func allOurs(pids []string) bool {
	fd, err := unix.Open("/proc", unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	table, self := procs.Table{FD: fd}, os.Getpid()
	return !slices.ContainsFunc(pids, func(word string) bool {
		pid, _ := strconv.Atoi(word)
		if p, ok := table.Get(pid); ok {
			return pid != self && p.Parent != self
		}
		// Unless it has ended, /proc hides it. One in another PID namespace is listed as 0.
		return pid == 0 || unix.Kill(pid, 0) != unix.ESRCH
	})
}

func write(dir, name, value string) error {
	fd, err := unix.Open(path.Join(dir, name), unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	_, err = unix.Write(fd, []byte(value))
	return err
}

// counter is one line of a cgroup's event file.
type counter struct {
	fd  int
	key string
}

func openCounter(dir, name, key string) *counter {
	fd, err := unix.Open(path.Join(dir, name), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	return &counter{fd, key + " "}
}

func (c *counter) read() int64 {
	if c == nil {
		return 0
	}
	var buffer [256]byte
	n, _ := unix.Pread(c.fd, buffer[:], 0)
	for line := range bytes.Lines(buffer[:max(n, 0)]) {
		if value, ok := bytes.CutPrefix(line, []byte(c.key)); ok {
			count, _ := strconv.ParseInt(string(bytes.TrimSpace(value)), 10, 64)
			return count
		}
	}
	return 0
}
