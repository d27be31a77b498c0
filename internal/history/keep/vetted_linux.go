package keep

import (
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/history/journal"
	"github.com/mitten/mitten/internal/history/protect"
)

// Git's config and pointers are judged by their content. So no command ever holds one open for
// writing: what lies at such a name is always a copy, made here, of content that has passed.

func itoa(n int) string { return strconv.Itoa(n) }

func isConfig(file string) bool { return strings.HasPrefix(strings.ToLower(path.Base(file)), "config") }

// text returns a regular file's content, or "" for any other file.
func (f file) text() (string, error) {
	if f.state.Type() != journal.Regular {
		return "", nil
	}
	content, err := f.read()
	if err != nil {
		return "", err
	}
	defer content.Close()
	text, err := io.ReadAll(io.LimitReader(content, protect.MaxVetted+1))
	if len(text) > protect.MaxVetted {
		err = unix.EFBIG
	}
	return string(text), err
}

// replace puts a copy of source in target's place. What target holds already need not pass again.
func (x *change) replace(source, target file) error {
	old, err := target.text()
	if err != nil {
		return err
	}
	return x.install(source, target, target.path, old)
}

// install does so if the content, beyond old, is fit for the path as.
func (x *change) install(source, target file, as, old string) error {
	text, err := source.text()
	if err != nil {
		return err
	}
	return x.installText(text, source.state.Mode, target, as, old)
}

func (x *change) installText(text string, mode uint32, target file, as, old string) error {
	if why := x.judge().Vet(as, old, text); why != "" {
		return x.refuse(protect.Refusal{Kind: protect.Protected, Path: as, Why: why})
	}
	if err := x.refuse(x.judge().Ways(as, text)...); err != nil {
		return err
	}
	if err := x.prepare(target, false); err != nil {
		return err
	}
	draft := file{dir: target.dir, name: path.Join(path.Dir(target.name), ".mitten-draft-"+rand.Text()), flags: unix.AT_SYMLINK_NOFOLLOW}
	fd, err := draft.create(unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	out := os.NewFile(uintptr(fd), draft.name)
	defer out.Close()
	_ = unix.Fchmod(fd, mode&0o777) // some file systems have no modes
	if _, err = out.WriteString(protect.Marked(as, text)); err == nil {
		x.made(fd, "", unix.AT_EMPTY_PATH)
		err = unix.Renameat(draft.dir, draft.name, target.dir, target.name)
	}
	if err != nil {
		_ = unix.Unlinkat(draft.dir, draft.name, 0)
	}
	return err
}

// adopt lets a folder become git's, if its config and hooks could have been written there now.
func (x *change) adopt(dir string) error {
	if x.Restores || x.sure().IsGit(dir) {
		return nil
	}
	x.adopted = append(x.adopted, dir)
	defer func() { x.adopted = x.adopted[:len(x.adopted)-1] }()
	return x.walkCode(dir, func(f file) error {
		if x.vetted(f) && f.state.Type() == journal.Regular {
			return x.install(f, f, f.path, "")
		}
		return x.admit(f, f.state)
	})
}

// abandon comes before a file goes. If that is a HEAD, it keeps the config and hooks beside it while they
// still count as protected, so that an undo may put them back should they go too.
func (x *change) abandon(goes file) error {
	dir := path.Dir(goes.path)
	if !protect.IsHead(goes.path) || protect.NamedGit(dir) || !x.sure().IsGit(dir) {
		return nil
	}
	return x.walkCode(dir, func(f file) error {
		if f.mounted { // a mask, which cannot go
			return nil
		}
		return x.prepare(f, false)
	})
}

// walkCode visits the files in a folder that would have git run code.
func (x *change) walkCode(dir string, visit func(file) error) error {
	for _, name := range []string{"hooks", "config", "config.worktree"} {
		top, err := x.at(dir + "/" + name)
		if err != nil {
			return err
		} else if top.state.Type() == 0 || top.state.Type() == journal.Folder && name != "hooks" {
			continue
		}
		if err := x.walk(top, visit); err != nil {
			return err
		}
	}
	return nil
}

// staged is a file with no name, which a command writes in the belief that it is the one at path.
type staged struct {
	mark uint64
	path string
	// content is open for reading, and seen is what it held at the last look.
	content int
	seen    journal.Version
	began   time.Time
}

// maxStaged bounds them. Each lasts until its writer has closed it.
const maxStaged = 256

// stage returns such a file in place of real, which it closes.
func (x *change) stage(f file, real, flags int) (int, error) {
	_ = unix.Close(real)
	if len(x.staged) >= maxStaged {
		return -1, unix.ENFILE
	}
	name := x.local(path.Join(path.Dir(f.path), ".mitten-draft-"+rand.Text()))
	fd, err := unix.Open(name, flags&(unix.O_ACCMODE|unix.O_APPEND)|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return -1, err
	}
	ours, err := unix.Open(name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err = errors.Join(err, unix.Unlink(name)); err != nil {
		return -1, errors.Join(err, unix.Close(fd))
	}
	x.staged = append(x.staged, &staged{mark: x.Mark, path: f.path, content: ours, began: time.Now()})
	time.AfterFunc(time.Millisecond, x.watchStaged)
	return fd, nil
}

func (k *Keeper) watchStaged() {
	for k.Publish() {
		time.Sleep(5 * time.Millisecond)
	}
}

// Publish puts in place what has been written to staged files, and reports whether any is still open.
// Call it before each of a command's changes: git makes one as it starts, and so finds its own last write.
func (k *Keeper) Publish() bool { return k.publish(0, false) }

// publish gives up on the files of mark, if last is set.
func (k *Keeper) publish(mark uint64, last bool) (left bool) {
	k.mu.Lock()
	waiting := slices.Clone(k.staged)
	k.mu.Unlock()
	for _, s := range waiting {
		_ = k.change(Caller{Mark: s.mark}, func(x *change) error { // a refusal has been reported
			if !slices.Contains(x.staged, s) {
				return nil
			}
			// gVisor makes a file first, and opens it for writing afterwards.
			state, _, _ := journal.Look(s.content, "", unix.AT_EMPTY_PATH)
			final := last && s.mark == mark || (state.Size > 0 || time.Since(s.began) > time.Second) && hasNoWriter(s.content)
			err := x.publishOne(s, final)
			if left = left || !final; final && !errors.Is(err, errAgain) {
				_ = unix.Close(s.content)
				x.staged = slices.DeleteFunc(x.staged, func(other *staged) bool { return other == s })
			}
			return err
		})
	}
	return left
}

func (x *change) publishOne(s *staged, final bool) (err error) {
	source := file{dir: x.descriptors, name: itoa(s.content)}
	if source.state, _, err = journal.Look(source.dir, source.name, 0); err != nil || source.state.Size == 0 || source.state.Version() == s.seen {
		return err
	}
	if err := x.enter(); err != nil {
		return err
	}
	// The path must still be free of links, and hold the file that was made for it.
	dir, err := unix.Openat2(unix.AT_FDCWD, x.local(path.Dir(s.path)), &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	target := file{dir: dir, name: path.Base(s.path), flags: unix.AT_SYMLINK_NOFOLLOW, path: s.path}
	if target.state, _, err = journal.Look(dir, target.name, target.flags); err != nil || target.state.Type() != journal.Regular {
		return err
	}
	text, _ := source.text()
	old, _ := target.text()
	why := x.judge().Vet(s.path, old, text)
	if !final && why != "" {
		return nil // it may be half written
	}
	version := source.state.Version()
	source.state.Mode = target.state.Mode
	if why != "" && isConfig(s.path) {
		// Its writer has been told of success, and mv has removed the original by now.
		_ = x.refuse(protect.Refusal{Kind: protect.Protected, Path: s.path, Why: "what was refused is kept there as a comment: " + why})
		err = x.installText(x.judge().Disarm(s.path, text), target.state.Mode, target, s.path, old)
	} else {
		err = x.replace(source, target)
	}
	if err == nil {
		s.seen = version
	} else if errors.Is(err, unix.EROFS) && target.state.Size == 0 { // git fails on an empty pointer
		_ = unix.Unlinkat(dir, target.name, 0)
	}
	return err
}
