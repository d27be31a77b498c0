//go:build amd64 || arm64

package worker

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/pid1"
	"github.com/mitten/mitten/internal/pid1/seccomp"
)

const controlFD = 3

// fileCapabilities are all that a job has. They reach only files of the ids in its namespace.
var fileCapabilities = []int{unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID}

// serve is the whole life of a worker.
func serve(run handler) {
	control := os.NewFile(controlFD, "supervisor")
	var a answer
	reply, err := work(control, run)
	if err == nil {
		a.Reply, err = json.Marshal(reply)
	}
	if err != nil {
		errno, _ := errors.AsType[unix.Errno](err)
		a.Failure = &failure{Text: err.Error(), Errno: errno}
	}
	_ = json.NewEncoder(control).Encode(a) // or nobody is left to tell
	unix.Exit(0)
}

func work(control *os.File, run handler) (any, error) {
	fds, err := receiveDescriptors()
	if err != nil {
		return nil, err
	}
	var o order
	if err := json.NewDecoder(control).Decode(&o); err != nil {
		return nil, err
	}
	go func() { // the socket closes however the supervisor ends
		_, _ = io.Copy(io.Discard, control)
		unix.Exit(1)
	}()
	if err := confine(o, fds); err != nil {
		return nil, fmt.Errorf("set up a worker: %w", err)
	}
	in := bufio.NewReaderSize(os.NewFile(uintptr(fds[0]), "input"), 1<<16)
	out := bufio.NewWriterSize(os.NewFile(uintptr(fds[1]), "output"), 1<<16)
	reply, err := run(o.Request, in, out)
	if err == nil {
		_, err = io.Copy(io.Discard, in)
	}
	return reply, errors.Join(err, out.Flush())
}

func receiveDescriptors() ([]int, error) {
	rights := make([]byte, unix.CmsgSpace(4*(2+maxFolders)))
	_, n, flags, _, err := unix.Recvmsg(controlFD, make([]byte, 1), rights, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return nil, err
	}
	messages, err := unix.ParseSocketControlMessage(rights[:n])
	if err != nil || len(messages) != 1 || flags&unix.MSG_CTRUNC != 0 {
		return nil, errors.New("the worker did not get its descriptors")
	}
	return unix.ParseUnixRights(&messages[0])
}

func confine(o order, fds []int) error {
	// First, because a leaked folder would lead back to the host's files.
	if err := pid1.CloseInherited(); err != nil {
		return err
	}
	// Before any file is made, so that it has an owner in the namespace.
	if o.Become {
		if err := errors.Join(syscall.Setgroups(nil), syscall.Setresgid(0, 0, 0), syscall.Setresuid(0, 0, 0)); err != nil {
			return fmt.Errorf("change user: %w", err)
		}
	}
	unix.Umask(0)
	if o.OnHost {
		if err := restrict(o.Folders); err != nil {
			return fmt.Errorf("apply Landlock: %w", err)
		}
		return dropPrivileges()
	}
	if err := mountFolders(o.Folders, fds[2:]); err != nil {
		return err
	}
	if err := pivot(); err != nil {
		return err
	}
	if o.Root != nil {
		if err := mountOverlay(*o.Root); err != nil {
			return fmt.Errorf("mount an overlay: %w", err)
		}
		if err := pivot(); err != nil {
			return err
		}
	}
	return dropPrivileges()
}

// pivot makes the current folder the root. Unlike chroot, that leaves no way back.
func pivot() error {
	if err := unix.PivotRoot(".", "."); err != nil {
		return fmt.Errorf("change root: %w", err)
	}
	if err := errors.Join(unix.Unmount(".", unix.MNT_DETACH), unix.Chdir("/")); err != nil {
		return fmt.Errorf("leave the old root: %w", err)
	}
	return nil
}

// mountFolders stacks a new root on the old one, and enters it. Absolute paths still start in the old.
func mountFolders(folders []Folder, trees []int) error {
	defer func() { wire.CloseAll(trees) }()
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make mounts private: %w", err)
	}
	for _, folder := range folders[len(trees):] {
		tree, err := pid1.CopyTree(folder.Path)
		if err != nil {
			return &os.PathError{Op: "open", Path: folder.Path, Err: err}
		}
		trees = append(trees, tree)
	}
	root, err := pid1.NewTmpfs()
	if err != nil {
		return fmt.Errorf("mount a tmpfs: %w", err)
	}
	defer unix.Close(root)
	if err := errors.Join(unix.MoveMount(root, "", unix.AT_FDCWD, "/", unix.MOVE_MOUNT_F_EMPTY_PATH), unix.Fchdir(root)); err != nil {
		return fmt.Errorf("mount a tmpfs: %w", err)
	}
	for i, folder := range folders {
		attributes := unix.MountAttr{Attr_set: sealed, Propagation: unix.MS_PRIVATE}
		if !folder.Writable {
			attributes.Attr_set |= unix.MOUNT_ATTR_RDONLY
		}
		if err := errors.Join(unix.Mkdir("."+folder.At, 0o755),
			unix.MountSetattr(trees[i], "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attributes),
			unix.MoveMount(trees[i], "", root, "."+folder.At, unix.MOVE_MOUNT_F_EMPTY_PATH)); err != nil {
			return fmt.Errorf("mount %s: %w", folder.Path, err)
		}
	}
	return nil
}

const sealed = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_NOEXEC

// mountOverlay mounts one in the new root, and enters it. Names are relative, since the options must fit a page.
func mountOverlay(o Overlay) error {
	lower := slices.Clone(o.Lower)
	slices.Reverse(lower)
	if err := errors.Join(unix.Mkdir(".root", 0o755), unix.Mkdir(".empty", 0o755), unix.Mkdir(".void", 0o755), unix.Chdir("."+o.Dir)); err != nil {
		return err
	}
	if len(lower) < 2 { // a read-only overlay needs two
		lower = append(lower, "/.empty", "/.void")
	}
	options := "userxattr,lowerdir=" + strings.Join(lower, ":")
	if o.Upper != "" {
		options += ",volatile,upperdir=" + o.Upper + ",workdir=" + o.Work
	}
	if len(options) >= 4096 { // the kernel would cut them short
		return unix.E2BIG
	}
	if err := unix.Mount("overlay", "/.root", "overlay", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC|unix.MS_NOATIME, options); err != nil {
		return err
	}
	return unix.Chdir("/.root")
}

// dropPrivileges takes the other capabilities from this thread, on which the job runs. In a program with cgo, reaching
// the rest would need a /proc. The filter binds them all, and leaves those capabilities nothing to act on.
func dropPrivileges() error {
	var held, kept [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &held[0]); err != nil {
		return fmt.Errorf("read capabilities: %w", err)
	}
	for _, capability := range fileCapabilities {
		kept[0].Effective |= held[0].Permitted & (1 << capability)
	}
	kept[0].Permitted = kept[0].Effective
	if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &kept[0]); err != nil {
		return fmt.Errorf("drop capabilities: %w", err)
	}
	// The filter takes no-new-privileges to the other threads with it.
	if err := errors.Join(unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0), unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)); err != nil {
		return err
	}
	filter := seccomp.Worker()
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	const allThreads = unix.SECCOMP_FILTER_FLAG_TSYNC | unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, allThreads, uintptr(unsafe.Pointer(program))); errno != 0 {
		return fmt.Errorf("apply seccomp: %w", errno)
	}
	return nil
}
