package cluster

import (
	"os"
	"path"
	"strconv"
	"strings"
	"syscall"

	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/policy"
)

// usable is the part of memory and descriptors that new sessions may fill. The rest is for those that run.
const usable = 0.9

// measure brings the replica's room up to date, and returns its row.
func (r *Replica) measure() store.Replica {
	memory, descriptors, disk := memoryUsed("/"), descriptorsUsed(), diskUsed(r.state)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.self.Memory, r.self.Descriptors, r.self.Disk = memory/usable, descriptors/usable, disk
	return r.self
}

// memoryUsed is the largest part in use of the machine's memory, or of any cgroup around this process. Files' caches do not count.
func memoryUsed(root string) (part float64) {
	if total := number(root+"proc/meminfo", "MemTotal:"); total > 0 {
		part = 1 - number(root+"proc/meminfo", "MemAvailable:")/total
	}
	groups, _ := os.ReadFile(root + "proc/self/cgroup") // with none, the machine's is all there is
	for line := range strings.Lines(string(groups)) {
		_, entry, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, group, _ := strings.Cut(entry, ":")
		limitFile, usedFile, total := "memory.max", "memory.current", ""
		if controllers == "memory" {
			limitFile, usedFile, total = "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"
		} else if controllers != "" {
			continue
		}
		for last := ""; group != last; last, group = group, path.Dir(group) {
			dir := path.Join(root, "sys/fs/cgroup", controllers, group) + "/"
			if limit := number(dir+limitFile, ""); limit > 0 {
				cache := number(dir+"memory.stat", total+"inactive_file ") + number(dir+"memory.stat", total+"active_file ")
				part = max(part, (number(dir+usedFile, "")-cache)/limit)
			}
		}
	}
	return part
}

// number returns what follows key at the start of a line in a file, or 0.
func number(file, key string) (value float64) {
	text, _ := os.ReadFile(file)
	for line := range strings.Lines(string(text)) {
		if rest, found := strings.CutPrefix(line, key); found {
			value, _ = strconv.ParseFloat(strings.Trim(rest, " kB\n"), 64)
			break
		}
	}
	return value
}

func descriptorsUsed() float64 {
	var limit syscall.Rlimit
	dir, err := os.Open("/proc/self/fd")
	if err != nil {
		return 1
	}
	defer dir.Close()
	open, err := dir.Readdirnames(0)
	if err != nil || syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return 1
	}
	return float64(len(open)) / float64(limit.Cur)
}

// diskUsed reaches 1 at the reserve at which the server stops writers.
func diskUsed(state string) float64 {
	var fs syscall.Statfs_t
	if syscall.Statfs(state, &fs) != nil {
		return 1
	} else if fs.Blocks == 0 {
		return 0
	}
	total, free := float64(fs.Blocks)*float64(fs.Bsize), float64(fs.Bavail)*float64(fs.Bsize)
	if fs.Files > 0 {
		free = min(free, total*float64(fs.Ffree)/float64(fs.Files))
	}
	return (total - free) / (total - min(total/4, float64(policy.GiB)))
}
