//go:build amd64 || arm64

package namespaces

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/image/owners"
	"github.com/mitten/mitten/internal/pid1"
	"github.com/mitten/mitten/internal/pid1/vfork"
)

// ChooseUser maps the sandbox's users to the host. It returns the mounts that PID 1 could not have opened itself.
func (b *Base) ChooseUser() (trees []int, err error) {
	if trees, err = b.lendToRoot(); err != nil {
		return nil, err
	}
	setup := &b.Planned.Setup
	for i, m := range setup.Mounts {
		if from := b.Planned.Lender(i); from != nil {
			tree, err := from.Lend(m.Source)
			if err != nil {
				return trees, err
			}
			trees = append(trees, tree)
			setup.Mounts[i].Tree = len(trees)
		}
	}
	uid, gid := os.Geteuid(), os.Getegid()
	switch {
	case setup.Image != nil:
		ids := owners.Find()
		if b.whyRoot != nil && ids.Real() { // its root could then write none of the user's files
			return trees, hint.With(b.whyRoot, "move that folder to a file system that takes one, or run Mitten as an ordinary user")
		}
		setup.Become = ids.Real()
		return trees, ids.Apply(b.PID)
	case setup.Become:
		mapping := fmt.Sprintf("0 %d 1", owners.Unprivileged)
		return trees, writeMaps(b.PID, mapping, mapping)
	}
	if err := os.WriteFile("/proc/"+strconv.Itoa(b.PID)+"/setgroups", []byte("deny"), 0); err != nil {
		return trees, err
	}
	return trees, writeMaps(b.PID, fmt.Sprintf("%d %d 1", uid, uid), fmt.Sprintf("%d %d 1", gid, gid))
}

// lendToRoot readies a sandbox that root starts to run as the unprivileged user, or else to see only what others may.
func (b *Base) lendToRoot() (trees []int, err error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	b.Planned.Setup.NoSetgid = true
	if trees, b.whyRoot = b.lendTrees(); b.whyRoot == nil {
		b.Planned.Setup.Become = true
		return trees, nil
	}
	// Only a host that cannot do it gets the weaker way. A swapped path, or a lack of descriptors, can be arranged.
	switch errno, _ := errors.AsType[unix.Errno](b.whyRoot); errno {
	case unix.EPERM, unix.EACCES, unix.EINVAL, unix.ENOSYS, unix.EOPNOTSUPP:
		return nil, b.Planned.HidePrivileged()
	case unix.EMFILE:
		return nil, hint.With(b.whyRoot, "grant fewer paths, or raise the limit with ulimit -n or LimitNOFILE")
	default:
		return nil, hint.With(b.whyRoot, "a path may have changed while the sandbox was starting; try again")
	}
}

func writeMaps(pid int, users, groups string) error {
	dir := "/proc/" + strconv.Itoa(pid)
	return errors.Join(os.WriteFile(dir+"/uid_map", []byte(users), 0), os.WriteFile(dir+"/gid_map", []byte(groups), 0))
}

// lendTrees copies every mount. In the user's own, the unprivileged user stands for
// whoever owns the top, so files made there get that owner on the host.
func (b *Base) lendTrees() (trees []int, err error) {
	mounts := b.Planned.Setup.Mounts
	defer func() {
		if err != nil {
			wire.CloseAll(trees)
			trees = nil
			for i := range mounts {
				mounts[i].Tree = 0
			}
		}
	}()
	if _, err := ownerMapping(0, 0); err != nil {
		return nil, fmt.Errorf("root here has no other user to hand out: %w", err)
	}
	for i, m := range mounts {
		if m.Kind != wire.Bind || b.Planned.Lender(i) != nil {
			continue
		}
		fd, err := pid1.CopyTree(m.Source)
		if err != nil {
			return trees, fmt.Errorf("%s: %w", m.Source, err)
		}
		trees = append(trees, fd)
		mounts[i].Tree = len(trees)
	}
	for _, i := range b.Planned.OwnedTrees() {
		if err := MapOwner(trees[mounts[i].Tree-1]); err != nil {
			return trees, fmt.Errorf("%s takes no idmapped mount: %w", mounts[i].Source, err)
		}
	}
	return trees, nil
}

// MapOwner lets the unprivileged user stand for whoever owns the top of a tree.
func MapOwner(tree int) error {
	var stat unix.Stat_t
	if err := unix.Fstat(tree, &stat); err != nil {
		return err
	}
	mapping, err := ownerMapping(stat.Uid, stat.Gid)
	if err != nil {
		return err
	}
	return unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE,
		&unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(mapping)})
}

var ownerMappings = struct {
	sync.Mutex
	open map[[2]uint32]int
}{open: map[[2]uint32]int{}}

// ownerMapping returns a user namespace that turns one owner into the unprivileged user
// and leaves the others as they are. It stays open for later sandboxes.
func ownerMapping(uid, gid uint32) (int, error) {
	ownerMappings.Lock()
	defer ownerMappings.Unlock()
	if fd, ok := ownerMappings.open[[2]uint32{uid, gid}]; ok {
		return fd, nil
	}
	// The child exits at once. Its namespace lasts until it is reaped.
	pid, err := new(vfork.Script).Start(unix.CLONE_NEWUSER)
	if err != nil {
		return -1, err
	}
	defer vfork.Reap(pid)
	if err := writeMaps(pid, swapIn(uid), swapIn(gid)); err != nil {
		return -1, err
	}
	fd, err := unix.Open("/proc/"+strconv.Itoa(pid)+"/ns/user", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		ownerMappings.open[[2]uint32{uid, gid}] = fd
	}
	return fd, err
}

func swapIn(id uint32) string {
	text := fmt.Sprintf("%d %d 1\n", id, owners.Unprivileged)
	if id > 0 {
		text += fmt.Sprintf("0 0 %d\n", min(id, owners.Unprivileged))
	}
	if id < owners.Unprivileged-1 {
		text += fmt.Sprintf("%d %d %d\n", id+1, id+1, owners.Unprivileged-id-1)
	}
	return text
}
