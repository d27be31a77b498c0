package limits

import (
	"bytes"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/shortage"
)

// unified is the key of the cgroup v2 hierarchy, beside v1's controller names.
const unified = ""

// ownCgroups maps each hierarchy to the folder of the cgroup that Mitten started in.
var ownCgroups = shortage.Once(func() map[string]string { return cgroupsOf("self") })

func cgroupsOf(process string) map[string]string {
	return findCgroups(contents("/proc/"+process+"/cgroup"), contents("/proc/self/mountinfo"))
}

// contents and open note a shortage, which would pass for a host that has no
// cgroups to give, and leave a limit to the watchdog.
func contents(file string) string {
	text, err := os.ReadFile(file)
	shortage.Note(err)
	return string(text)
}

func open(file string, flags int) (int, error) {
	fd, err := unix.Open(file, flags|unix.O_CLOEXEC, 0)
	shortage.Note(err)
	return fd, err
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
func read(dir, name string) []string { return strings.Fields(contents(path.Join(dir, name))) }

func exists(file string) bool { return unix.Access(file, unix.F_OK) == nil }

func write(dir, name, value string) error {
	fd, err := open(path.Join(dir, name), unix.O_WRONLY)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	_, err = unix.Write(fd, []byte(value))
	shortage.Note(err)
	return err
}

// counter is one line of a cgroup's event file.
type counter struct {
	fd  int
	key string
}

func openCounter(dir, name, key string) *counter {
	fd, err := open(path.Join(dir, name), unix.O_RDONLY)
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
