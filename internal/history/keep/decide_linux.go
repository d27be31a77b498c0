package keep

import (
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/history/journal"
	"github.com/mitten/mitten/internal/history/protect"
)

func (x *change) judge() protect.Judge {
	return protect.Judge{Rules: &x.entry.Rules, Local: x.local, Memory: &x.memory, Adopted: x.adopted}
}

// sure is the judge to ask before a file is spared a check because it has been protected so far.
func (x *change) sure() protect.Judge {
	j := x.judge()
	j.Sure = true
	return j
}

// refuse returns an error unless each refusal is lifted.
func (x *change) refuse(refusals ...protect.Refusal) (err error) {
	for _, r := range refusals {
		if x.Restores && r.Kind == protect.Protected {
			continue
		}
		key := [2]string{r.Path, r.Why}
		lifted, known := x.entry.answers[key]
		if !known || r.Kind == protect.Way { // which may have been forgotten since
			lifted = x.host.Refuse(x.Mark, r)
			remember(x.entry.answers, key, lifted)
		}
		// Every question is heard, so that one yes is enough.
		if !lifted && r.Asker != protect.AnyTool {
			return unix.EROFS
		} else if !lifted {
			err = unix.EROFS
		}
	}
	return err
}

// allow judges an act on a file.
func (x *change) allow(f file, act protect.Act) error {
	if f.path == "" {
		return nil
	}
	if f.flat && (act == protect.MakeFolder || f.state.Type() == journal.Folder) {
		return unix.EACCES
	}
	err := x.refuse(x.judge().Refusals(f.path, act)...)
	if err == nil && act == protect.Remove {
		err = x.abandon(f)
	}
	return err
}

// actOf is the act of putting such a file at a path.
func actOf(s journal.State) protect.Act {
	switch s.Type() {
	case journal.Folder:
		return protect.MakeFolder
	case journal.Symlink:
		return protect.MakeLink
	}
	return protect.Write
}

// admit judges the arrival of a file at a path.
func (x *change) admit(to file, s journal.State) error {
	if to.path == "" {
		return nil
	}
	err := x.allow(to, actOf(s))
	if err == nil && s.Type() == journal.Symlink {
		err = x.refuse(x.judge().Link(to.path, s.Target)...)
	}
	if err == nil && s.Type() == journal.Symlink {
		err = x.checkWays(to.path)
	}
	// Git would read a FIFO too, whose content nobody sees.
	if err == nil && s.Type() == journal.FIFO && x.vetted(to) {
		err = x.refuse(protect.Refusal{Kind: protect.Protected, Path: to.path, Why: protect.GitHint})
	}
	if err == nil && path.Base(to.path) == ".git" {
		err = x.claim(to, true)
	}
	if err == nil && protect.IsHead(to.path) && s.Type() != journal.Folder {
		err = x.adopt(path.Dir(to.path))
	}
	return err
}

// checkWays asks the host about a link, since the entry's rules are as old as its first change.
func (x *change) checkWays(link string) error {
	if !x.host.Refuse(x.Mark, protect.Refusal{Kind: protect.NewLink, Path: link}) {
		return unix.EROFS
	}
	return nil
}

func (x *change) vetted(f file) bool { return f.path != "" && !x.Restores && x.judge().Vetted(f.path) }

// guarded reports whether no command could have put just any such file at its path.
func (x *change) guarded(f file) bool {
	j := x.sure()
	refusals := j.Refusals(f.path, protect.Write)
	if f.state.Type() == journal.Symlink {
		refusals = slices.Concat(refusals, j.Refusals(f.path, protect.MakeLink), j.Link(f.path, f.state.Target))
	}
	return j.Vetted(f.path) || slices.ContainsFunc(refusals, func(r protect.Refusal) bool { return r.Kind == protect.Protected })
}

// claim tells the host of a change to a file that might otherwise be hidden, or be trusted by a later sandbox.
func (x *change) claim(f file, fresh bool) error {
	name := path.Base(f.path)
	if f.path != "" && slices.ContainsFunc(x.entry.Rules.Watched, func(pattern string) bool {
		start, end, wild := strings.Cut(pattern, "*")
		return name == pattern || wild && strings.HasPrefix(name, start) && strings.HasSuffix(name, end)
	}) {
		if err := x.host.Claim(x.Mark, f.path, fresh); err != nil {
			return x.refuse(protect.Refusal{Kind: protect.Unkept, Path: f.path, Why: "a change to it must be noted in the state folder, which failed (" +
				err.Error() + "); free room there, or choose another with --state"})
		}
		x.claimed = append(x.claimed, f.path)
	}
	return nil
}

// prepare writes down all that is about to be lost at a path. A file that goes loses its name, and any other its content.
func (x *change) prepare(f file, goes bool) error {
	if f.path == "" {
		return nil
	}
	x.note(f)
	if err := x.keep(f, goes); err != nil {
		return err
	}
	return x.write(f.path)
}
