package fileops

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/history/keep"
)

// version is a file's content and mode, or its absence.
type version struct {
	exists bool
	data   []byte
	// mode is for a file that is made. Zero means the usual one.
	mode uint32
}

func (v version) same(other version) bool {
	return v.exists == other.exists && bytes.Equal(v.data, other.data)
}

// target is one file of a patch.
type target struct {
	path          string
	before, after version
}

// A patch is worked out whole in memory, and only then written.
type patch struct {
	*Server
	r       Request
	targets []*target
	byPath  map[string]*target
	held    int
	// folders are those that the patch has made, outermost first.
	folders []string
}

func (s *Server) patch(ctx context.Context, r Request) (Reply, error) {
	x := &patch{Server: s, r: r, byPath: map[string]*target{}}
	for _, f := range r.Patches {
		if err := x.plan(ctx, f); err != nil {
			return Reply{}, err
		}
	}
	x.targets = slices.DeleteFunc(x.targets, func(t *target) bool { return t.before.same(t.after) })
	if len(x.targets) == 0 {
		return Reply{}, failure(Failed, "the patch changes nothing").hint("a file keeps its line endings; to convert them, use the shell")
	}
	if r.Preview {
		return x.describe(), nil
	}
	return x.describe(), x.commit(ctx)
}

func (x *patch) plan(ctx context.Context, f FilePatch) (err error) {
	v := version{exists: true}
	if f.Executable {
		v.mode = 0o755
	}
	var from, to *target
	if f.From != "" {
		if from, err = x.load(f.From, f.ExpectFrom, f.From != f.To); err != nil {
			return err
		}
		if v, from.after = from.after, (version{}); !v.exists {
			return explain(from.path, unix.ENOENT)
		}
	}
	if f.To != "" {
		if to, err = x.load(f.To, f.ExpectTo, false); err != nil {
			return err
		}
		if to.after.exists {
			return failure(Failed, "the patch creates %s, which exists already; nothing was written", to.path).hint("update that file, or delete it earlier in the patch")
		}
	}
	path := cmp.Or(from, to).path
	if v.data, err = applyHunks(ctx, path, v.data, f.Hunks, x.r.charset); err != nil {
		return err
	}
	if to != nil {
		to.after = v
		return x.hold(path, int64(len(v.data)))
	}
	if len(f.Hunks) > 0 && len(x.r.charset.of(v.data).decode(v.data)) > 0 {
		return failure(Failed, "the patch deletes %s, which holds more than the patch says; nothing was written", path).hint("read the file again")
	}
	return nil
}

// hold counts old and new content against what PID 1 may keep in memory.
func (x *patch) hold(path string, size int64) error {
	if x.held += int(size); size > maxEditSize || x.held > 2*maxEditSize {
		return failure(TooLarge, "with %s, the patch's files pass %d MiB; nothing was written", path, maxEditSize>>20).hint("patch fewer files at a time")
	}
	return nil
}

func (x *patch) open(name string, noFollow bool) (*place, error) {
	p, err := x.resolve(name, lookup{write: true, noFollow: noFollow})
	if err == nil {
		p.changer = changer{keeper: x.Keeper, watched: x.watched(), caller: keep.Caller{Mark: x.r.mark, Anywhere: true}}
	}
	return p, err
}

// load returns a file as the patch's earlier parts have left it. removes says that it will go.
func (x *patch) load(name, expect string, removes bool) (*target, error) {
	p, err := x.open(name, removes)
	if err != nil {
		return nil, err
	}
	defer p.close()
	if err := (Request{Expect: expect}).checkExpected(p); err != nil {
		return nil, err
	}
	if t, known := x.byPath[p.path()]; known {
		return t, nil
	}
	t := &target{path: p.path()}
	switch last := p.last(); {
	case last.is(unix.S_IFLNK):
		return nil, failure(Failed, "%s is a symbolic link, which a patch cannot move or delete", t.path).hint("use the shell")
	case !errors.Is(last.err, unix.ENOENT):
		if err := checkWritable(p); err != nil {
			return nil, err
		}
		if err := x.hold(t.path, last.stat.Size); err != nil {
			return nil, err
		}
		if t.before, err = versionAt(p); err != nil {
			return nil, err
		}
	}
	t.after, x.byPath[t.path], x.targets = t.before, t, append(x.targets, t)
	return t, nil
}

func versionAt(p *place) (version, error) {
	if err := p.last().err; errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		return version{}, nil
	}
	f, err := p.openFile(unix.O_RDONLY)
	if err != nil {
		return version{}, err
	}
	defer f.close()
	data, err := f.readAt(make([]byte, min(f.stat.Size, maxEditSize+1)), 0)
	return version{exists: true, data: data, mode: f.stat.Mode & 0o777}, explain(p.path(), err)
}

func (x *patch) describe() (reply Reply) {
	sum, room := sha256.New(), x.r.Limit
	for _, t := range x.targets {
		file := Patched{Name: x.name(t.path), Created: !t.before.exists, Deleted: !t.after.exists, Private: x.accessAt(t.path) == private}
		if x.r.Preview {
			fmt.Fprintf(sum, "%q %t %x\n", t.path, t.before.exists, sha256.Sum256(t.before.data))
			before, wasBinary := x.r.charset.of(t.before.data).shown(t.before.data)
			after, binary := x.r.charset.of(t.after.data).shown(t.after.data)
			before, after, file.Skipped = trimCommon(before, after)
			file.Before, file.After, file.Binary = string(before), string(after), wasBinary || binary
		}
		const overhead = 32
		room -= overhead + len(file.Name) + len(file.Before) + len(file.After)
		if reply.Truncated = room < 0; reply.Truncated {
			break
		}
		reply.Patched = append(reply.Patched, file)
	}
	reply.Effect.Hash = hex.EncodeToString(sum.Sum(nil))
	return reply
}

// commit writes the files, and takes them all back if one fails. Deletions come last, since a file made anew lacks its old owner.
func (x *patch) commit(ctx context.Context) error {
	var order []*target
	for _, stays := range []bool{true, false} {
		for _, t := range x.targets {
			if t.after.exists == stays {
				order = append(order, t)
			}
		}
	}
	for i, t := range order {
		if err := x.turn(ctx, t.path, t.before, t.after); err != nil {
			return x.rollBack(context.WithoutCancel(ctx), order[:i], err)
		}
	}
	return nil
}

func (x *patch) rollBack(ctx context.Context, done []*target, cause error) error {
	var stuck []string
	for _, t := range slices.Backward(done) {
		if x.turn(ctx, t.path, t.after, t.before) != nil {
			stuck = append(stuck, x.name(t.path))
		}
	}
	for _, folder := range slices.Backward(x.folders) {
		if p, err := x.open(folder, true); err == nil {
			if p.path() == folder && p.last().err == nil {
				_ = p.changer.remove(p.parent().fd, p.last().name, unix.AT_REMOVEDIR) // It stays if someone has put a file in it.
			}
			p.close()
		}
	}
	if len(stuck) > 0 {
		return failure(Failed, "the patch failed (%v), and its changes to %q could not be taken back", cause, stuck).hint("history:diff shows them")
	}
	return cause
}

// turn changes the file at a canonical path from one version to another. It returns errChanged if it finds a third.
func (x *patch) turn(ctx context.Context, path string, from, to version) error {
	p, err := x.open(path, true)
	if err != nil {
		return err
	}
	defer p.close()
	if p.path() != path {
		return errChanged
	}
	if from.exists && to.exists {
		_, err := x.rewrite(ctx, p, func(raw []byte) ([]byte, error) {
			if !bytes.Equal(raw, from.data) {
				return nil, errChanged
			}
			return to.data, nil
		})
		return err
	}
	for _, st := range p.steps[:len(p.steps)-1] {
		if errors.Is(st.err, unix.ENOENT) {
			x.folders = append(x.folders, st.path)
		}
	}
	unlock, err := x.lockForWrite(ctx, p)
	if err != nil {
		return err
	}
	defer unlock()
	switch now, err := versionAt(p); {
	case err != nil:
		return err
	case !now.same(from):
		return errChanged
	case to.exists:
		return x.put(ctx, p, content{data: to.data, size: int64(len(to.data)), mode: to.mode})
	}
	return unlink(p.changer, p.parent().fd, dirent{name: p.last().name, kind: unix.S_IFREG}, path, false)
}
