package limits

import (
	"os"
	"path"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/pid1/procs"
)

// leaf is where Mitten steps aside to, in a cgroup that is its own.
const leaf = "supervisor"

// A place is a v2 cgroup in which a sandbox's cgroups can be made.
type place struct{ dir, origin string }

// A Lack says why no cgroup binds a limit, and what would give it one.
type Lack struct{ Why, Fix string }

const (
	fixByScope = "start Mitten in a cgroup of its own: systemd-run --user --scope -p Delegate=yes mitten …"
	fixByUnit  = "if Mitten runs in a service, add Delegate=yes to the unit and start nothing else in it; or run Mitten from a login session"
)

// findPlace finds room in the v2 hierarchy for the sandbox whose PID 1 is pid.
// It moves no process but Mitten's own, and takes no sandbox out from under a
// limit on memory or CPU that binds Mitten.
func (fs *cgroupFS) findPlace(name string, pid int) (place, *Lack) {
	chain := ancestry(fs.ownCgroups()[unified])
	if len(chain) == 0 || len(useful(fs.read(chain[0], "cgroup.controllers"))) == 0 {
		return place{}, fs.lackOfControllers()
	}
	top, own := chain[0], chain[len(chain)-1]
	if stat := (unix.Statfs_t{}); unix.Statfs(own, &stat) == nil && stat.Flags&unix.ST_RDONLY != 0 {
		return place{}, &Lack{
			"the cgroup file system is read-only, as in a default container",
			"limit the container as a whole, or mount " + top + " writable in it",
		}
	}
	if fs.claimOwn() {
		return place{own, "beneath Mitten's own"}, nil
	}

	m, lack := fs.findManager(chain, os.Geteuid())
	if lack == nil {
		dir, err := m.startScope(fs, name+".scope", pid)
		if err == nil {
			if len(useful(fs.read(dir, "cgroup.controllers"))) > 0 && !fs.claim(dir) {
				return place{}, &Lack{"the scope from " + m.name + " cannot be written", fixByScope}
			}
			return place{dir, "in a scope from " + m.name}, nil
		}
		lack = &Lack{m.name + " gave no scope: " + err.Error(), m.fix(err)}
	}

	// The cgroup above is ours to use if another Mitten, or a container's entry
	// script, has emptied it. The machine's root is the one that has no type.
	container := exists(path.Join(top, "cgroup.type"))
	if parent := path.Dir(own); own != top && (path.Base(own) == leaf || container && parent == top) && fs.handsDown(parent) && !fs.capped(own) {
		return place{parent, "beside Mitten's own"}, nil
	}
	if container && own == top && unix.Access(own, unix.W_OK) == nil {
		lack = &Lack{
			"other processes share the container's cgroup",
			"make Mitten the container's only first process, or have its entry script move them into a cgroup beneath and write +memory +pids +cpu to " +
				path.Join(top, "cgroup.subtree_control"),
		}
	}
	return place{}, lack
}

func (fs *cgroupFS) lackOfControllers() *Lack {
	if _, v1 := fs.ownCgroups()["memory"]; !v1 {
		return &Lack{"no cgroup controller is available", "mount cgroup2 at /sys/fs/cgroup, with the memory, pids and cpu controllers"}
	}
	return &Lack{"this host has cgroup v1, and Mitten may make none in it", "boot the host with systemd.unified_cgroup_hierarchy=1, and run Mitten from a login session"}
}

// ancestry lists the cgroups from the top of the mount down to dir.
func ancestry(dir string) (chain []string) {
	for ; len(dir) > 1 && exists(path.Join(dir, "cgroup.procs")); dir = path.Dir(dir) {
		chain = append(chain, dir)
	}
	slices.Reverse(chain)
	return chain
}

func useful(controllers []string) []string {
	return slices.DeleteFunc(controllers, func(c string) bool { return c != "memory" && c != "pids" && c != "cpu" })
}

// capped reports whether a cgroup has a limit on memory or CPU. One on tasks
// does not count, since systemd gives one to every unit.
func (fs *cgroupFS) capped(dir string) bool {
	return slices.ContainsFunc([]string{"memory.max", "memory.high", "cpu.max"}, func(name string) bool {
		words := fs.read(dir, name)
		return len(words) > 0 && words[0] != "max"
	})
}

// handsDown reports whether we may make cgroups in dir, and they get controllers.
func (fs *cgroupFS) handsDown(dir string) bool {
	return unix.Access(dir, unix.W_OK) == nil && len(useful(fs.read(dir, "cgroup.subtree_control"))) > 0
}

var claimed once[bool]

func (fs *cgroupFS) claimOwn() bool {
	return claimed.get(fs, func() bool {
		own := fs.ownCgroups()[unified]
		m, _ := fs.findManager(ancestry(own), os.Geteuid())
		return (!fs.allOurs(fs.read(own, "cgroup.procs")) || !m.keeps(fs, own)) && fs.claim(own)
	})
}

// claim makes a cgroup hand its controllers down, which it cannot while it holds
// processes. Where all of them are ours, it was made for us, and they step into a leaf.
func (fs *cgroupFS) claim(dir string) bool {
	controllers := useful(fs.read(dir, "cgroup.controllers"))
	if len(controllers) > 0 && unix.Access(dir, unix.W_OK) == nil && fs.vacate(dir) {
		for _, controller := range controllers {
			_ = fs.write(dir, "cgroup.subtree_control", "+"+controller) // the result is read back below
		}
	}
	return fs.handsDown(dir)
}

func (fs *cgroupFS) vacate(dir string) bool {
	for range 5 { // a child may start while we move the others
		pids := fs.read(dir, "cgroup.procs")
		if len(pids) == 0 {
			return true
		}
		if !fs.allOurs(pids) {
			return false
		}
		_ = os.Mkdir(path.Join(dir, leaf), 0o755) // it may be there already
		for _, pid := range pids {
			_ = fs.write(path.Join(dir, leaf), "cgroup.procs", pid) // it may have ended since
		}
	}
	return false
}

// allOurs reports whether each process is this one or its child. We are never
// alone by now, because a sandbox's PID 1 starts before its cgroups are made.
func (fs *cgroupFS) allOurs(pids []string) bool {
	fd, err := fs.open("/proc", unix.O_PATH|unix.O_DIRECTORY)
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
