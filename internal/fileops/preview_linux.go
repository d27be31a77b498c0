package fileops

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

// previewChange gives the text that a Write or a Replace would change, and then what it would become.
func previewChange(ctx context.Context, p *place, r Request, data []byte) (Reply, []byte, error) {
	reply := Reply{Missing: errors.Is(p.last().err, unix.ENOENT) && r.Op == Write}
	var old []byte
	if !reply.Missing {
		if err := checkWritable(p); err != nil {
			return reply, nil, err
		}
		var err error
		if old, reply.Size, reply.Effect.Hash, err = digest(ctx, p); err != nil {
			return reply, nil, err
		}
	}
	// Of a file too large to hold nothing is shown, which for an append hides no loss.
	reply.Truncated = reply.Size > maxEditSize && !r.Append
	var changed []byte
	var c charset
	var err error
	switch {
	case r.Op == Write:
		changed, c, err = encodeFor(ctx, p, r, data)
	case reply.Truncated:
		err = tooLargeToEdit(p.path())
	default:
		changed, _, err = edit(ctx, p.path(), old, r)
		c = r.charset
	}
	if err != nil {
		return reply, nil, err
	}
	reply.Effect.Size = int64(len(changed))
	if r.Append {
		reply.Effect.Size += reply.Size
		changed = slices.Concat(old, changed)
	}
	before, oldBinary := r.charset.of(old).shown(old)
	after, newBinary := c.of(changed).shown(changed)
	reply.Effect.WasBinary, reply.Effect.Binary = oldBinary, newBinary
	before, after, reply.Effect.Skipped = trimCommon(before, after)
	if half := r.Limit / 2; len(before) > half || len(after) > half {
		before, after, reply.Truncated = before[:min(len(before), half)], after[:min(len(after), half)], true
	}
	reply.Effect.Split = len(before)
	return reply, slices.Concat(before, after), nil
}

// digest hashes the file at p, and returns its content unless that is too large to hold.
func digest(ctx context.Context, p *place) (content []byte, size int64, hash string, err error) {
	f, err := p.openFile(unix.O_RDONLY)
	if err != nil {
		return nil, 0, "", err
	}
	defer f.close()
	sum, buf := sha256.New(), make([]byte, chunkSize)
	for ctx.Err() == nil {
		chunk, err := f.readAt(buf, size)
		if err != nil {
			return nil, 0, "", explain(p.path(), err)
		}
		sum.Write(chunk)
		if size += int64(len(chunk)); max(size, f.stat.Size) > maxEditSize {
			content = nil
		} else {
			content = append(content, chunk...)
		}
		if len(chunk) < len(buf) {
			break
		}
	}
	return content, size, hex.EncodeToString(sum.Sum(nil)), ctx.Err()
}

// shown decodes a file's bytes, or gives none and says that they are binary.
func (c charset) shown(raw []byte) (text []byte, binary bool) {
	if c.binaryKind(raw) != "" {
		return nil, true
	}
	return c.decode(raw), false
}

// trimCommon drops the lines that both texts start or end with, but for a
// diff's context, so that a small edit of a large file costs little.
func trimCommon(a, b []byte) (restA, restB []byte, skippedLines int) {
	const context = 3
	same, tail := 0, 0
	for same < min(len(a), len(b)) && a[same] == b[same] {
		same++
	}
	for tail < min(len(a), len(b))-same && a[len(a)-1-tail] == b[len(b)-1-tail] {
		tail++
	}
	start := same
	for range context + 1 {
		start = max(bytes.LastIndexByte(a[:start], '\n'), 0)
	}
	if start > 0 {
		start++
	}
	for range context + 1 {
		_, rest, _ := bytes.Cut(a[len(a)-tail:], []byte{'\n'})
		tail = len(rest)
	}
	return a[start : len(a)-tail], b[start : len(b)-tail], bytes.Count(a[:start], []byte{'\n'})
}

// previewDelete lists what a Delete would remove, and hashes the names, sizes and times.
func (s *Server) previewDelete(ctx context.Context, p *place, r Request) (Reply, error) {
	last := p.last()
	reply := Reply{Folder: last.is(unix.S_IFDIR), Missing: errors.Is(last.err, unix.ENOENT) || errors.Is(last.err, unix.ENOTDIR)}
	if err := s.checkNoRoot(p.path()); err != nil || reply.Missing {
		return reply, err
	}
	if last.err != nil {
		return reply, explain(last.path, last.err)
	}
	sum, room := sha256.New(), newBudget(r)
	visit := func(dir int, e dirent, path string) error {
		var stat unix.Stat_t
		if err := unix.Fstatat(dir, e.name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
			return errChanged
		}
		entry := Entry{Name: s.name(path), IsDir: e.kind == unix.S_IFDIR}
		if e.kind == unix.S_IFLNK {
			entry.Link, _ = readlink(dir, e.name) // Without its target, it still shows as going.
		} else if !entry.IsDir {
			entry.Size = stat.Size
		}
		fmt.Fprintln(sum, len(path), path, e.kind, stat.Size, stat.Mtim)
		reply.Count++
		reply.Size += entry.Size
		if reply.Truncated = reply.Truncated || !room.take(len(entry.Name)+len(entry.Link)); !reply.Truncated {
			reply.Entries = append(reply.Entries, entry)
		}
		return nil
	}
	top := dirent{name: last.name, kind: last.stat.Mode & unix.S_IFMT}
	var err error
	if r.Recursive {
		err = bottomUp(ctx, p.parent().fd, top, last.path, 0, visit)
	} else {
		err = visit(p.parent().fd, top, last.path)
	}
	reply.Effect.Hash = hex.EncodeToString(sum.Sum(nil))
	return reply, err
}
