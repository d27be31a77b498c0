//go:build amd64 || arm64

package box

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/plan"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/pid1/vfork"
)

// keeper keeps a mount over each hidden and protected path. Such a mount
// vanishes when someone outside saves the file by rename, and PID 1 can mount
// nothing under Landlock, so the keeper works from outside.
type keeper struct {
	plan        *plan.Plan
	root, pidfd int
	// Under gVisor, prefix is where root lies in the mount namespace, and lookUp has PID 1 look a path up.
	prefix string
	lookUp func(path string) (missing bool)

	guards  []plan.Guard
	folders []string
	key     string
	fresh   bool // guards has been filled
	// mounts tells our guards, by mount ID, from whatever else is mounted at a path.
	mounts map[uint64]plan.GuardKind
	// present holds the host paths that have existed since the sandbox was last idle.
	present map[string]bool
	// texts holds, by mount ID, what a guard shows in a file's place.
	texts map[uint64]string
	// pins is the second mount of the workspace, or 0 until a pin needs it.
	pins int
}

func newKeeper(planned *plan.Plan, root, pidfd int) *keeper {
	return &keeper{plan: planned, root: root, pidfd: pidfd, mounts: map[uint64]plan.GuardKind{}, present: map[string]bool{}, texts: map[uint64]string{}}
}

// check restores what is missing. suspect says that commands have run since the
// last check, so a protected path that has appeared is taken to be their work.
// thorough says that a call is about to start.
func (k *keeper) check(suspect, thorough bool) (swept []Denial, err error) {
	key, err := k.plan.Changing(suspect, thorough)
	if err != nil {
		return nil, err
	}
	lacking := func(g plan.Guard) bool { return k.lacking(g, suspect) }
	if k.fresh && key == k.key && !slices.ContainsFunc(k.guards, lacking) {
		return nil, nil
	}
	// Files can change under us, so go round until a pass finds nothing to do.
	for range 20 {
		var guards []plan.Guard
		if guards, err = k.plan.Guards(); err == nil {
			err = k.preparePins(guards)
		}
		if err != nil {
			return swept, err
		}
		k.guards = guards
		if !k.fresh && k.prefix == "" {
			k.mountTogether(lacking, suspect)
		}
		k.key, k.fresh, k.folders = key, true, k.plan.Folders(k.guards)
		stale := false
		for _, g := range k.guards {
			var failed error
			switch {
			case !lacking(g):
			case k.unwanted(g, suspect):
				if failed = moveAside(g.Host); failed == nil {
					swept = append(swept, Denial{Kind: "protected", Target: g.Path, Hint: "it was removed: " + g.Hint})
				}
			default:
				failed, stale = k.mount(g, suspect), stale || g.Absent
			}
			if failed != nil {
				err = fmt.Errorf("%s: %w", g.Path, failed)
			}
		}
		if err == nil && !stale {
			return swept, nil
		}
	}
	return swept, cmp.Or(err, errors.New("they keep changing"))
}

func (k *keeper) unwanted(g plan.Guard, suspect bool) bool {
	return g.Forbidden || g.Sweep && suspect && !k.present[g.Host]
}

// sweepHost removes what the last processes of a dead sandbox planted.
func (k *keeper) sweepHost() {
	guards, _ := k.plan.Guards() // what it could list is all that we know to remove
	for _, g := range guards {
		if k.unwanted(g, true) {
			_ = moveAside(g.Host) // most do not exist
		}
	}
}

func (k *keeper) stat(g plan.Guard) (stat unix.Statx_t, err error) {
	dir, name := k.root, g.Path[1:]
	if g.Beside != "" {
		dir, name = k.pins, g.Beside
	}
	err = unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT, unix.STATX_TYPE|unix.STATX_MNT_ID, &stat)
	return stat, err
}

// lacking reports whether a path exists without its guard.
func (k *keeper) lacking(g plan.Guard, suspect bool) bool {
	stat, err := k.stat(g)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		if !suspect { // an editor may be half way through a save, which a command must not be blamed for
			delete(k.present, g.Host)
		}
		return false
	}
	mounted := err == nil && stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
	if mounted && (g.Kind == plan.Pin || k.mounts[stat.Mnt_id] >= g.Kind && (g.Kind < plan.Hide || k.texts[stat.Mnt_id] == g.Text)) {
		k.present[g.Host] = true
		return false
	}
	return true
}

// mount puts a guard in place, by a short-lived helper in the sandbox's user
// and mount namespaces. It stays out of the PID namespace, so no command can see it.
func (k *keeper) mount(g plan.Guard, suspect bool) error {
	stat, err := k.stat(g)
	if err != nil {
		return err
	}
	var script vfork.Script
	target := k.enter(&script, g)
	tree := k.copyFor(&script, g, target, &stat)
	if suspect && k.lookUp != nil && g.Kind == plan.Protect {
		err = k.mountOverMask(g, &script, target, tree)
	} else {
		attach(&script, tree, target)
		err = script.Run(0)
	}
	if err != nil {
		return err
	}
	k.mounts[stat.Mnt_id], k.texts[stat.Mnt_id], k.present[g.Host] = g.Kind, g.Text, true
	return nil
}

// mountTogether puts a new sandbox's guards up with one helper. It only saves
// time: check then looks at each, and mounts what is still lacking.
func (k *keeper) mountTogether(lacking func(plan.Guard) bool, suspect bool) {
	var script vfork.Script
	k.join(&script)
	kinds := map[*unix.Statx_t]plan.GuardKind{}
	for _, g := range k.guards {
		if g.Absent || g.Text != "" || !lacking(g) {
			continue
		}
		stat, err := k.stat(g)
		if err != nil || k.unwanted(g, suspect) {
			return
		}
		target := k.open(&script, g)
		tree := k.copyFor(&script, g, target, &stat)
		attach(&script, tree, target)
		script.Call("close", unix.SYS_CLOSE, tree)
		script.Call("close", unix.SYS_CLOSE, target)
		kinds[&stat] = g.Kind
	}
	if len(kinds) > 0 && script.Run(0) == nil {
		for stat, kind := range kinds {
			k.mounts[stat.Mnt_id] = kind
		}
	}
}

// copyFor makes the mount that a guard needs. stat describes the path, and
// holds that mount's ID once the script has run.
func (k *keeper) copyFor(script *vfork.Script, g plan.Guard, target vfork.Result, stat *unix.Statx_t) (tree vfork.Result) {
	switch {
	case g.Text != "":
		tree = draft(script, g.Text)
	case g.Kind == plan.Hide:
		mask := k.plan.Mask(g, stat.Mode&unix.S_IFMT == unix.S_IFDIR)
		if !strings.HasPrefix(mask, path.Dir(wire.MaskFile)) { // masks lie outside the prefix, and covers inside
			mask = k.prefix + mask
		}
		tree = script.Call("copy the mask", unix.SYS_OPEN_TREE, unix.AT_FDCWD, mask, unix.OPEN_TREE_CLONE)
		if k.prefix != "" {
			makePrivate(script, tree)
		}
	default:
		tree = script.Call("copy", unix.SYS_OPEN_TREE, target, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH|unix.AT_RECURSIVE)
	}
	if g.Kind == plan.Protect {
		flags := unix.AT_EMPTY_PATH | unix.AT_RECURSIVE
		if g.Partly {
			flags = unix.AT_EMPTY_PATH
		}
		script.Call("make read-only", unix.SYS_MOUNT_SETATTR, tree, "", flags,
			unsafe.Pointer(&unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}), unix.MOUNT_ATTR_SIZE_VER0)
	}
	script.Call("identify", unix.SYS_STATX, tree, "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, unsafe.Pointer(stat))
	return tree
}

func attach(script *vfork.Script, tree, target vfork.Result) {
	script.Call("mount", unix.SYS_MOVE_MOUNT, tree, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

// enter starts a script in the sandbox's namespaces, with a guard's path open.
func (k *keeper) enter(script *vfork.Script, g plan.Guard) vfork.Result {
	k.join(script)
	return k.open(script, g)
}

func (k *keeper) join(script *vfork.Script) {
	script.Call("enter the sandbox", unix.SYS_SETNS, k.pidfd, unix.CLONE_NEWUSER|unix.CLONE_NEWNS)
}

func (k *keeper) open(script *vfork.Script, g plan.Guard) vfork.Result {
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	dir, name := unix.AT_FDCWD, k.prefix+g.Path
	if g.Beside != "" {
		dir, name = k.pins, g.Beside
	}
	return script.Call("open", unix.SYS_OPENAT2, dir, name, unsafe.Pointer(how), unix.SizeofOpenHow)
}

// moveAside takes a file's name away. Its content stays, in case a person made it.
func moveAside(file string) error {
	dir, err := unix.Openat2(unix.AT_FDCWD, path.Dir(file),
		&unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	name := path.Base(file)
	aside := name + ".removed-" + strings.ToLower(rand.Text()[:6])
	err = unix.Renameat(dir, name, dir, aside)
	var stat unix.Stat_t
	if errors.Is(err, unix.EACCES) && unix.Fstat(dir, &stat) == nil { // the command has locked the folder behind it
		if err = unix.Chmod(fmt.Sprintf("/proc/self/fd/%d", dir), stat.Mode&0o7777|0o700); err == nil {
			err = unix.Renameat(dir, name, dir, aside)
		}
	}
	return err
}
