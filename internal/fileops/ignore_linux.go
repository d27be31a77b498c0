package fileops

import (
	"cmp"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// sharedIgnore is where the supervisor shows the user's own ignore file, which
// lies in a home folder that the sandbox does not see.
const sharedIgnore = "/.mitten/git/ignore"

const maxIgnoreSize = 1 << 20

// ignoresAbove gathers the rules that reach p from the folders above it. They
// start at the repository's top, or without one at the top of the grant.
func (s *Server) ignoresAbove(p *place) *ignores {
	above := p.steps[:len(p.steps)-1]
	top := len(above)
	for top > 0 && s.accessAt(above[top-1].path) == s.accessAt(p.path()) {
		top--
	}
	for i := len(above) - 1; i >= 0; i-- {
		if holdsRepository(above[i].fd) {
			top = i
			break
		}
	}
	ig := s.userIgnores(p.steps[top].path)
	for _, st := range above[top:] {
		ig = s.ignoresIn(ig, st.fd, st.path, holdsRepository(st.fd))
	}
	return ig
}

func holdsRepository(dir int) bool {
	var st unix.Stat_t
	return unix.Fstatat(dir, ".git", &st, unix.AT_SYMLINK_NOFOLLOW) == nil
}

// ignoresIn adds a folder's own rules. A repository starts afresh.
func (s *Server) ignoresIn(ig *ignores, fd int, dir string, repository bool) *ignores {
	if repository {
		ig = s.userIgnores(dir).with(dir, s.readSetting(s.gitFolder(dir)+"/info/exclude"))
	}
	// Like git, follow no link to a .gitignore.
	folder := step{fd: fd}
	st := folder.child(".gitignore")
	defer st.close()
	if !st.is(unix.S_IFREG) {
		return ig
	}
	return ig.with(dir, readSmall(openRegular(changer{}, fd, st.name, unix.O_RDONLY)))
}

func (s *Server) userIgnores(base string) (ig *ignores) {
	ig = ig.with(base, s.readSetting(cmp.Or(s.Ignore, sharedIgnore)))
	if home := os.Getenv("HOME"); path.IsAbs(home) {
		ig = ig.with(base, s.readSetting(home+"/.config/git/ignore"))
	}
	return ig
}

// gitFolder returns where the repository at dir keeps what its worktrees share.
func (s *Server) gitFolder(dir string) string {
	from := func(dir, pointer string) string {
		if pointer = strings.TrimSpace(pointer); path.IsAbs(pointer) {
			return pointer
		}
		return join(dir, pointer)
	}
	git := join(dir, ".git")
	pointer, ok := strings.CutPrefix(string(s.readSetting(git)), "gitdir:")
	if !ok {
		return git
	}
	git = from(dir, pointer)
	return from(git, string(s.readSetting(git+"/commondir")))
}

// readSetting returns one of git's small files, or nothing. It may lie outside
// the roots, since it only ever narrows a search.
func (s *Server) readSetting(name string) []byte {
	p, err := s.resolve(name, lookup{anywhere: true})
	if err != nil {
		return nil
	}
	defer p.close()
	return readSmall(p.openFile(unix.O_RDONLY))
}

func readSmall(f *file, err error) []byte {
	if err != nil {
		return nil
	}
	defer f.close()
	content, _ := f.readAt(make([]byte, min(f.stat.Size, maxIgnoreSize)), 0)
	return content
}
