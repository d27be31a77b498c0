package history

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/display/diff"
	"github.com/mitten/mitten/internal/history/journal"
)

// Diff writes a unified diff of the chosen entries. Git's own files are only counted, unless the choice names them.
func (v View) Diff(c Choice, out io.Writer) error {
	l, err := v.log()
	if err != nil {
		return err
	}
	parts, _, err := l.choose(c, false)
	if err != nil {
		return err
	}
	named := slices.ContainsFunc(c.Paths, func(file string) bool { return inGit(file + "/") })
	return confined(v.Workspace, rootsOf(parts), filepath.Dir(v.Store.Folder("")), func(d *disk) error {
		l.renumber(d, parts[0])
		steps := compose(parts)
		from, moved, ofGit := origins(steps), map[*step]bool{}, 0
		for _, origin := range from {
			moved[origin] = true
		}
		for _, s := range steps {
			origin, text := from[s], ""
			switch {
			case s.kind() == "", !v.picks(c, s.Path) && (origin == nil || !v.picks(c, origin.Path)), moved[s] && s.After.Type() == 0:
			case inGit(s.Path) && !named:
				ofGit++
			case origin == nil:
				text = l.diffOne(d, s, s)
			case s.Before.Type() != 0 && !moved[s]: // it was moved over another
				text = l.diffOne(d, s, &step{Slot: Slot{Path: s.Path}}) + l.diffOne(d, origin, s)
			default:
				text = l.diffOne(d, origin, s)
			}
			if _, err := io.WriteString(out, text); err != nil {
				return err
			}
		}
		if ofGit > 0 {
			_, err = fmt.Fprintf(out, "# and %d of git's own files and folders, under .git\n", ofGit)
		}
		return err
	})
}

func rootsOf(parts []*Part) (roots []string) {
	for _, p := range parts {
		roots = append(roots, p.Roots...)
	}
	slices.Sort(roots)
	return slices.Compact(roots)
}

// diffOne compares what lay at one step with what lies at another, in git's format.
func (l *log) diffOne(d *disk, old, now *step) string {
	before, after := old.Before, now.After
	a, b := shorten(l.Workspace.Path, old.Path), shorten(l.Workspace.Path, now.Path)
	from, to := display.Name(filepath.Join("a", a)), display.Name(filepath.Join("b", b))
	head := "diff --git " + from + " " + to + "\n"
	switch isFolder := before.Type() == journal.Folder || after.Type() == journal.Folder; {
	case isFolder && before.Type() == after.Type() && before.Mode != after.Mode:
		return fmt.Sprintf("# the folder %s went from mode %04o to %04o\n", display.Name(b), before.Mode&0o7777, after.Mode&0o7777)
	case isFolder && before.Type() != 0 && before.Type() != journal.Folder:
		return l.diffOne(d, old, &step{Slot: Slot{Path: now.Path}})
	case isFolder && after.Type() != 0 && after.Type() != journal.Folder:
		return l.diffOne(d, &step{Slot: Slot{Path: now.Path}}, now)
	case isFolder:
		return ""
	case before.Type() == 0:
		head, from = head+fmt.Sprintf("new file mode %06o\n", after.Mode), "/dev/null"
	case after.Type() == 0:
		head, to = head+fmt.Sprintf("deleted file mode %06o\n", before.Mode), "/dev/null"
	case before.Mode != after.Mode:
		head += fmt.Sprintf("old mode %06o\nnew mode %06o\n", before.Mode, after.Mode)
	}
	if a != b {
		head += "rename from " + display.Name(a) + "\nrename to " + display.Name(b) + "\n"
	}
	if before.ID == after.ID && old.Old.File == "" {
		return head
	}
	if l.hides(old.Slot) || l.hides(now.Slot) {
		return head + "# its content is not shown, since it is hidden or may hold a secret\n"
	}
	was, first := read(before, func() (content, error) { return old.oldContent() })
	is, second := read(after, func() (content, error) { return l.newContent(d, now) })
	switch {
	case errors.Is(first, errTooLarge), errors.Is(second, errTooLarge), isBinary(was), isBinary(is):
		return head + "Binary files " + from + " and " + to + " differ\n"
	case first != nil || second != nil:
		return head + "# its content is not shown: it has changed since, and history has no copy\n"
	}
	text := diff.Unified(from, to, string(was), string(is), 0)
	if text == "" && strings.Count(head, "\n") == 1 {
		return ""
	}
	return head + text
}

func (v View) hides(s Slot) bool {
	name := filepath.Base(s.Path)
	isConfig := inGit(s.Path) && strings.HasPrefix(name, "config") || s.Guarded && (name == "config" || name == "config.worktree")
	return isConfig || v.Hidden != nil && v.Hidden(s.Path)
}

func isBinary(text []byte) bool { return bytes.IndexByte(text, 0) >= 0 || !utf8.Valid(text) }

func read(s journal.State, open func() (content, error)) ([]byte, error) {
	if s.Type() != journal.Regular {
		return []byte(s.Target), nil
	} else if s.Size > maxDiffed {
		return nil, errTooLarge
	}
	c, err := open()
	if err != nil {
		return nil, err
	}
	defer c.close()
	return io.ReadAll(io.LimitReader(c, maxDiffed))
}

func (s *step) oldContent() (content, error) {
	if s.Old.File == "" {
		return content{}, fs.ErrNotExist
	}
	return s.oldIn.open(s.Old)
}

// newContent finds what a step left: in its part, on the disk, or in the later part that replaced it.
func (l *log) newContent(d *disk, s *step) (content, error) {
	if s.New.File != "" {
		return s.newIn.open(s.New)
	}
	if !s.Seen {
		return content{}, fs.ErrNotExist
	}
	if now, _ := d.look(s.Path); now.Version() == s.After.Version() {
		return d.open(s.Path, now)
	}
	for p := range l.after(s.newIn) {
		if i, found := slices.BinarySearchFunc(p.Slots, s.Path, func(slot Slot, file string) int { return strings.Compare(slot.Path, file) }); found {
			if later := p.Slots[i]; later.Before.Version() == s.After.Version() && later.Old.File != "" {
				return p.open(later.Old)
			}
		}
	}
	return content{}, fs.ErrNotExist
}
