//go:build amd64 || arm64

package volume

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/image/owners"
	"github.com/mitten/mitten/internal/pid1/vfork"
)

// setup is a layer above an image's own: mount points, and the files that describe the sandbox's network.
// Commands can change them, and unchanged they are part of no checkpoint.
var setup = []struct {
	path, text string
	mode       uint32
}{
	{".mitten", "", 0o755}, {"dev", "", 0o755}, {"etc", "", 0o755}, {"proc", "", 0o755}, {"sys", "", 0o755}, {"tmp", "", 0o1777},
	{"etc/hostname", "mitten\n", 0o644},
	{"etc/hosts", wire.Hosts, 0o644},
	{"etc/resolv.conf", "nameserver " + wire.Resolver.Addr().String() + "\n", 0o644},
}

// prepare makes a generation's folders.
func (v *Volume) prepare(r record) error {
	ids, dir := owners.Find(), v.generation(r.Generation)
	put := func(name, text string, mode uint32) (err error) {
		if name = filepath.Join(dir, name); text == "" {
			err = os.Mkdir(name, 0o700)
		} else {
			err = os.WriteFile(name, []byte(text), 0o600)
		}
		if err != nil {
			return err
		}
		return errors.Join(unix.Chown(name, ids.UID, ids.GID), unix.Chmod(name, mode))
	}
	err := errors.Join(layer.Remove(dir), os.MkdirAll(v.Root(), 0o700), os.Mkdir(dir, 0o700), put("upper", "", 0o755), put("work", "", 0o700), put("setup", "", 0o755))
	if err == nil && r.Base.ImageID == "" { // an empty Base has none
		err = put("setup"+layer.Home, "", 0o700)
	}
	for _, entry := range setup {
		if top, _, _ := strings.Cut(entry.path, "/"); err == nil && r.Base.ImageID != "" && !v.isLink(r.Base, top) {
			err = put("setup/"+entry.path, entry.text, entry.mode)
		}
	}
	return err
}

// isLink reports whether an image has a link at /etc or /tmp, which a folder above it would cover.
func (v *Volume) isLink(b layer.Base, top string) bool {
	if top != "etc" && top != "tmp" {
		return false
	}
	for _, name := range slices.Backward(b.Layers[:min(max(b.ImageLayers, 0), len(b.Layers))]) {
		if info, err := os.Lstat(filepath.Join(layer.Store{State: v.options.State}.Folder(), name, top)); err == nil {
			return info.Mode()&os.ModeSymlink != 0
		}
	}
	return false
}

// enter starts a script whose process may mount. Root that has users to hand out can as it is.
func enter() (*vfork.Script, error) {
	script := new(vfork.Script)
	users, err := owners.Namespace()
	if err == nil && (os.Geteuid() != 0 || !owners.Find().Real()) {
		script.Call("enter the user namespace", unix.SYS_SETNS, users, unix.CLONE_NEWUSER)
	}
	return script, err
}

// enter is the same, in the volume's mount namespace.
func (m mounted) enter() (*vfork.Script, error) {
	script, err := enter()
	script.Call("enter the volume", unix.SYS_SETNS, int(m.namespace.Fd()), unix.CLONE_NEWNS)
	return script, err
}

func (v *Volume) mount(r record) (m mounted, err error) {
	script, err := enter()
	if err != nil {
		return m, err
	}
	store := layer.Store{State: v.options.State}
	if err := check(store, r.Base); err != nil {
		return m, err
	}
	// Paths start at the layers' folder, to be short.
	own := path.Join("../volumes", filepath.Base(v.Dir()), strconv.Itoa(r.Generation))
	lower := slices.Insert(slices.Clone(r.Base.Layers), r.Base.ImageLayers, own+"/setup")
	slices.Reverse(lower)
	options := "userxattr,index=off,lowerdir=" + strings.Join(lower, ":") + ",upperdir=" + own + "/upper,workdir=" + own + "/work"
	if v.options.ID == "" { // no crash can lose what would go anyway, and the unmount would wait for the whole disk
		options += ",volatile"
	}
	if err := os.MkdirAll(store.Folder(), 0o700); err != nil {
		return m, err
	}
	script.Call("make a mount namespace", unix.SYS_UNSHARE, unix.CLONE_NEWNS)
	// What the host unmounts then goes here too.
	script.Call("part from the host's mounts", unix.SYS_MOUNT, "", "/", "", unix.MS_REC|unix.MS_SLAVE, 0)
	script.Call("enter the state folder", unix.SYS_CHDIR, store.Folder())
	script.Call(stepOverlay, unix.SYS_MOUNT, "overlay", v.Root(), "overlay", unix.MS_NOSUID|unix.MS_NODEV, options)
	namespace := script.Call("keep the namespace", unix.SYS_OPENAT, unix.AT_FDCWD, "/proc/self/ns/mnt", unix.O_RDONLY|unix.O_CLOEXEC)
	view := script.Call("keep its root", unix.SYS_OPENAT, unix.AT_FDCWD, "/", unix.O_PATH|unix.O_CLOEXEC)
	err = script.Run(unix.CLONE_FILES)
	m = mounted{namespace: opened(namespace), view: opened(view), workdir: r.Base.Workdir}
	if step, ok := errors.AsType[*vfork.Error](err); ok && step.Step == stepOverlay {
		err = hint.With(err, "the state folder must be on a file system that takes an overlay, as ext4, XFS and Btrfs do, and NFS and another overlay do not; choose one with --state")
	}
	if err == nil && v.options.StandIn != "" {
		err = v.placeWorkspace(&m, r.Base)
	}
	if err != nil {
		m.close()
		return mounted{}, err
	}
	return m, nil
}

const stepOverlay = "mount an overlay"

func opened(r vfork.Result) *os.File {
	if r.Value() <= 0 {
		return nil
	}
	return os.NewFile(uintptr(r.Value()), "volume")
}

func check(store layer.Store, b layer.Base) error {
	ids := owners.Find()
	// What was written with root alone has the same owner under a range.
	if alone := (owners.Map{UID: ids.UID, GID: ids.GID}); b.Owners != ids.Key() && b.Owners != alone.Key() {
		return hint.With(fmt.Errorf("its files were stored under the ids %s, and this process has %s", b.Owners, ids.Key()),
			"run Mitten as the same user, with the same ranges in /etc/subuid and /etc/subgid; an exported checkpoint opens under any")
	}
	if len(b.Layers) > layer.MaxLayers || b.ImageLayers < 0 || b.ImageLayers > len(b.Layers) {
		return fmt.Errorf("it has %d layers, and the most is %d", len(b.Layers), layer.MaxLayers)
	}
	for _, name := range b.Layers {
		if _, err := os.Lstat(filepath.Join(store.Folder(), name)); err != nil {
			return fmt.Errorf("its image or checkpoint has just been removed: %w", err)
		}
	}
	return nil
}

// placeWorkspace shows the workspace at its stand-in, and first makes what is missing of it.
func (v *Volume) placeWorkspace(m *mounted, b layer.Base) error {
	inside := layer.Workspace
	if b.ImageID != "" {
		inside = b.Workdir
	}
	root, err := unix.Openat(int(m.view.Fd()), v.Root()[1:], unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(root)
	found, missing, err := deepest(root, inside)
	if err != nil {
		return fmt.Errorf("workdir %s: %w", inside, err)
	}
	script, err := m.enter()
	if err != nil {
		return err
	}
	at, owner := strings.TrimPrefix(found, v.Root()), owners.Find()
	for _, name := range missing {
		at += "/" + name
		script.Call("make "+at, unix.SYS_MKDIRAT, unix.AT_FDCWD, v.Root()+at, 0o755)
		script.Call("make "+at, unix.SYS_FCHMODAT, unix.AT_FDCWD, v.Root()+at, 0o755)
		if owner.UID == owners.Unprivileged {
			script.Call("make "+at, unix.SYS_FCHOWNAT, unix.AT_FDCWD, v.Root()+at, owner.UID, owner.GID, 0)
		}
	}
	if b.ImageID != "" {
		if m.workdir = at; !strings.HasPrefix(found+"/", v.Root()+"/") || CheckWorkdir(at) != nil {
			return fmt.Errorf("workdir %s leads to %s, where no workspace can lie", inside, path.Join("/", at))
		}
	}
	script.Call("show the workspace", unix.SYS_MOUNT, v.Root()+at, v.options.StandIn, "", unix.MS_BIND, 0)
	if err = script.Run(0); errors.Is(err, unix.EEXIST) {
		err = fmt.Errorf("workdir %s: a link on its way leads nowhere", inside)
	}
	return err
}

// deepest follows a path as the image would, and returns the host's spelling of what exists of it, with the names that do not.
func deepest(root int, dir string) (found string, missing []string, err error) {
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS}
	for tries := 0; ; tries++ {
		fd, err := unix.Openat2(root, dir, how)
		switch {
		case errors.Is(err, unix.ENOENT) && dir != "/":
			dir, missing = path.Dir(dir), slices.Insert(missing, 0, path.Base(dir))
		case errors.Is(err, unix.EAGAIN) && tries < 1000: // any rename on the machine can cause it
		case err != nil:
			return "", nil, hostfs.Explain(err)
		default:
			defer unix.Close(fd)
			found, err = os.Readlink("/proc/self/fd/" + strconv.Itoa(fd))
			return found, missing, err
		}
	}
}

// Lend returns a detached copy of the mount at [Volume.Root] or [Volume.StandIn], or at a folder of Mitten's own beneath the first.
func (v *Volume) Lend(dir string) (tree int, err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	script, err := v.mounted.enter()
	if err != nil {
		return -1, err
	}
	copied := script.Call("copy "+dir, unix.SYS_OPEN_TREE, unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_SYMLINK_NOFOLLOW)
	if err := script.Run(unix.CLONE_FILES); err != nil {
		return -1, err
	}
	return copied.Value(), nil
}

func (m mounted) openView() (*os.File, error) {
	fd, err := unix.FcntlInt(m.view.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open the session's volume: %w", err)
	}
	return os.NewFile(uintptr(fd), "volume"), nil
}
