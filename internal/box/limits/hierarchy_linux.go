package limits

import (
	"bytes"
	"errors"
	"os"
	"path"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/hostfs"
)

// unified is the key of the cgroup v2 hierarchy, beside v1's controller names.
const unified = ""

// cgroupFS reads and writes cgroups for one sandbox. Most failures mean that the
// host has none to give, and leave a limit to the watchdog. A lack of descriptors
// or memory does not, so it is kept in err, which must stop the start.
type cgroupFS struct{ err error }

func (fs *cgroupFS) note(err error) error {
	if fs.err == nil && (errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) || errors.Is(err, unix.ENOMEM)) {
		fs.err = hostfs.Explain(err)
	}
	return err
}

// once returns what find gave the first time that it met no such failure.
type once[T any] struct {
	sync.Mutex
	value T
	known bool
}

func (o *once[T]) get(fs *cgroupFS, find func() T) T {
	o.Lock()
	defer o.Unlock()
	if !o.known {
		o.value = find()
		o.known = fs.err == nil
	}
	return o.value
}

var startedIn once[map[string]string]

// ownCgroups maps each hierarchy to the folder of the cgroup that Mitten started in.
func (fs *cgroupFS) ownCgroups() map[string]string {
	return startedIn.get(fs, func() map[string]string { return fs.cgroupsOf("self") })
}

func (fs *cgroupFS) cgroupsOf(process string) map[string]string {
	return findCgroups(fs.contents("/proc/"+process+"/cgroup"), fs.contents("/proc/self/mountinfo"))
}

func (fs *cgroupFS) contents(file string) string {
	text, err := os.ReadFile(file)
	_ = fs.note(err)
	return string(text)
}

func (fs *cgroupFS) open(file string, flags int) (int, error) {
	fd, err := unix.Open(file, flags|unix.O_CLOEXEC, 0)
	return fd, fs.note(err)
}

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

// read returns the words in one of a cgroup's files, and none if it is missing.
func (fs *cgroupFS) read(dir, name string) []string {
	return strings.Fields(fs.contents(path.Join(dir, name)))
}

func exists(file string) bool { return unix.Access(file, unix.F_OK) == nil }

func (fs *cgroupFS) write(dir, name, value string) error {
	fd, err := fs.open(path.Join(dir, name), unix.O_WRONLY)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	_, err = unix.Write(fd, []byte(value))
	return fs.note(err)
}

// counter is one line of a cgroup's event file.
type counter struct {
	fd  int
	key string
}

func (fs *cgroupFS) openCounter(dir, name, key string) *counter {
	fd, err := fs.open(path.Join(dir, name), unix.O_RDONLY)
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
