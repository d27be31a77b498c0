package gitmeta

import (
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/mitten/mitten/internal/box/plan/gitconfig"
)

const (
	maxBorrowed        = 64
	maxAlternatesBytes = 64 << 10
)

// borrow lists the folders from which a repository takes objects, as after git clone --reference, and theirs in turn.
// Nothing points back from those, so this rests on the mark that the broker puts on every such file that a sandbox writes.
func (in *inspector) borrow(gitDir string) {
	file := filepath.Join(gitDir, "objects/info/alternates")
	text, _ := ReadFile(in.host, file, maxAlternatesBytes)
	for line := range strings.SplitSeq(text, "\n") {
		if line == "" || line[0] == '#' {
			continue
		}
		objects := follow(in.host, from(filepath.Join(gitDir, "objects"), line))
		switch lender := filepath.Dir(objects.real); {
		case in.mutable(objects.real), slices.Contains(in.repo.Borrowed, objects.real), slices.Contains(in.repo.Unlent, objects.real):
		case len(in.repo.Borrowed)+len(in.repo.Unlent) == maxBorrowed, !objects.isDir():
		case strings.HasPrefix(text, gitconfig.SandboxMark), len(follow(in.host, file).links) > 0, len(objects.links) > 0,
			!utf8.ValidString(objects.real), filepath.Base(objects.real) != "objects", !isGitFolder(in.host, lender):
			in.repo.Unlent = append(in.repo.Unlent, objects.real)
		default:
			in.repo.Borrowed = append(in.repo.Borrowed, objects.real)
			in.borrow(lender)
		}
	}
}
