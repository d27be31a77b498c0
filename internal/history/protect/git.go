package protect

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/mitten/mitten/internal/box/plan/gitconfig"
	"github.com/mitten/mitten/internal/hostfs"
)

// Git takes any folder that has a HEAD for a repository's, or one that a pointer names. So every such folder
// is kept free of hooks and of keys that run code, and a pointer may lead only to where that holds.

// GitHint words a refusal of one of git's files.
const GitHint = "git's config and hooks can run code outside the sandbox; allow changes with --write .git, or write_paths: [.git]"

// MaxVetted bounds a file that is judged by what it holds.
const MaxVetted = 4 << 20

// NamedGit reports whether a folder is git's by its path alone.
func NamedGit(dir string) bool {
	dir = strings.ToLower(dir)
	return strings.HasSuffix(dir, ".git") || strings.HasSuffix(dir, "/.bare") || strings.Contains(dir, ".git/modules/")
}

// IsGit reports whether git could take a folder for a repository's. In doubt it is, unless the judge is to be sure.
func (j Judge) IsGit(dir string) bool {
	if NamedGit(dir) || slices.Contains(j.Adopted, dir) {
		return true
	}
	// A HEAD among the branches and their logs makes none, unless a pointer may lead there.
	if (strings.Contains(dir, "/.git/refs/") || strings.Contains(dir+"/", "/.git/logs/")) && !strings.Contains(strings.ToLower(dir), ".git/worktrees/") {
		return false
	}
	head, err := os.Lstat(j.Local(dir + "/HEAD"))
	if err != nil {
		return !j.Sure && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR)
	}
	// Any other kind may have come without its folder being judged.
	return head.Mode().IsRegular() || head.Mode().Type() == fs.ModeSymlink || !j.Sure && !head.IsDir()
}

// IsHead reports whether a file would make its folder git's.
func IsHead(file string) bool { return strings.EqualFold(path.Base(file), "HEAD") }

// Vetted reports whether a file is judged by what it holds, as git's config and pointers are.
func (j Judge) Vetted(file string) bool {
	if j.contains(file) {
		return false
	}
	at := strings.LastIndexByte(file, '/')
	switch dir := file[:at]; strings.ToLower(file[at+1:]) {
	case ".git":
		return !j.unlocks(file, file)
	case "alternates":
		return isAlternates(file)
	case "commondir":
		return !j.unlocksGit(file, dir)
	case "config", "config.worktree":
		return j.IsGit(dir) && !j.unlocksGit(file, dir)
	}
	return false
}

func isAlternates(file string) bool {
	return strings.HasSuffix(strings.ToLower(file), "/objects/info/alternates")
}

// Marked returns what to store in a [Judge.Vetted] file. The objects that a repository borrows are
// shown to its sandboxes, so a list of them that a sandbox wrote says so, whatever is granted.
func Marked(file, text string) string {
	if !isAlternates(file) || strings.HasPrefix(text, gitconfig.SandboxMark) {
		return text
	}
	return gitconfig.SandboxMark + text
}

// unlocksGit reports whether a grant names a git folder that holds file, or a part of one.
func (j Judge) unlocksGit(file, dir string) bool {
	if before, _, nested := strings.Cut(dir, ".git/"); nested {
		dir = before + ".git"
	}
	return j.unlocks(file, dir)
}

func (j Judge) byGit(file string, act Act) []Refusal {
	refuse := func(top string) []Refusal { return []Refusal{{Kind: Protected, Why: GitHint, top: top}} }
	if act == MakeLink && j.Vetted(file) {
		return refuse(path.Dir(file))
	}
	// Only a worktree's may hold anything, and git fails on an empty one.
	if dir := path.Dir(file); act == Write && strings.EqualFold(path.Base(file), "commondir") && path.Base(path.Dir(dir)) != "worktrees" && j.IsGit(dir) && j.Vetted(file) {
		return refuse(dir)
	}
	for s := range steps(file) {
		if !strings.EqualFold(s.name, "hooks") || s.rest == "" && act != MakeLink || act != MakeLink && strings.HasSuffix(file, ".sample") {
			continue
		}
		// A submodule can be named so that its own folder looks like one of branches.
		isBranch := isRef(s.dir) && act != MakeLink && !slices.Contains(hookNames, strings.ToLower(s.rest))
		if dir := s.dir; hostfs.WithinAny(dir, j.Roots) && j.IsGit(dir) && !j.unlocksGit(file, dir) && !isBranch {
			return refuse(dir)
		}
	}
	for _, hooks := range j.Hooks {
		if top, found := hookIn(file, hooks, act); found && !j.exempt(top) && !j.unlocks(file, top+"/"+strings.Split(hooks, "/")[0]) {
			return refuse(top)
		}
	}
	return nil
}

// isRef reports whether a folder holds a submodule's branches, one of which may be called hooks/x.
func isRef(dir string) bool {
	return strings.HasSuffix(dir, "/refs/heads") || strings.HasSuffix(path.Dir(dir), "/refs/remotes")
}

// hookIn returns the working tree in which file would be a hook, or a link on the way to one.
func hookIn(file, hooks string, act Act) (top string, found bool) {
	cut := func(file, end string) (string, bool) {
		at := max(len(file)-len(end), 0)
		return file[:at], strings.EqualFold(file[at:], end)
	}
	if slices.Contains(hookNames, strings.ToLower(path.Base(file))) {
		if top, found = cut(path.Dir(file), "/"+hooks); found {
			return top, true
		}
	}
	for ; act == MakeLink && hooks != "." && !found; hooks = path.Dir(hooks) {
		top, found = cut(file, "/"+hooks)
	}
	return top, found
}

// Link judges a symbolic link by its target. None may lie where a pointer leads, but for git's probe of the file system.
func (j Judge) Link(file, target string) []Refusal {
	lower := strings.ToLower(file) + "/"
	if (strings.Contains(lower, ".git/modules/") || strings.Contains(lower, ".git/worktrees/")) && target != "testing" && !j.contains(file) && !j.unlocksGit(file, path.Dir(file)) {
		return []Refusal{{Kind: Protected, Path: file, Why: GitHint}}
	}
	return nil
}

var pointer = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^gitdir: ((?:\.\./)*|/[^\x00\r\n]*?/)(\.git/(?:modules|worktrees)/[^\x00\r\n]+)\n?$`)
})

// Vet judges what a [Judge.Vetted] file is to hold. old is what it holds now, which may stay.
func (j Judge) Vet(file, old, text string) (why string) {
	switch base := strings.ToLower(path.Base(file)); {
	case text == old || text == "" || isAlternates(file):
		return ""
	case base == "commondir":
		if common := path.Dir(path.Dir(file)); strings.TrimSuffix(text, "\n") == "../.." && path.Base(common) == "worktrees" && NamedGit(path.Dir(common)) {
			return ""
		}
	case base == ".git":
		// Only ".." and git's own folders lie on such a way, and neither can become a link.
		match := pointer().FindStringSubmatch(text)
		if match == nil || path.Clean(match[2]) != match[2] {
			break
		}
		if !path.IsAbs(match[1]) {
			return ""
		} else if target := match[1] + match[2]; path.Clean(target) == target && j.direct(path.Clean(match[1])) {
			j.routes = append(j.routes, Path{Path: target, Route: true, Why: GitHint})
			return ""
		}
	default:
		return j.vetConfig(path.Dir(file), old, text)
	}
	return "it would send git to a folder whose config is not checked; " + GitHint
}

// IsPointer reports whether a file has a pointer's name.
func IsPointer(file string) bool { return strings.EqualFold(path.Base(file), ".git") }

// WayOf returns the folder through which a pointer leads to a git folder, or "" if it is relative or could not pass.
func WayOf(text string) string {
	if match := pointer().FindStringSubmatch(text); match != nil && path.IsAbs(match[1]) {
		return path.Clean(match[1])
	}
	return ""
}

// Ways holds back a pointer that has passed, until later sandboxes are sure to put no link on its way.
func (j Judge) Ways(file, text string) []Refusal {
	if !IsPointer(file) {
		return nil
	}
	way := WayOf(text)
	if way == "" || slices.Contains(j.Roots, way) && hostfs.Within(file, way) {
		return nil
	}
	return []Refusal{{Kind: Way, Path: way, Key: file, Why: "a .git file cannot lead through this folder, which cannot be recorded"}}
}

// direct reports whether a folder lies in a root, with no link on the way.
func (j Judge) direct(dir string) bool {
	for ; !slices.Contains(j.Roots, dir); dir = path.Dir(dir) {
		if info, err := os.Lstat(j.Local(dir)); dir == "/" || err != nil || !info.IsDir() {
			return false
		}
	}
	return true
}
