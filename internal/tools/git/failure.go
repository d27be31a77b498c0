package git

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/tool"
)

const (
	hintRef       = "git:log and git:status show what exists; git:pull fetches a remote's branch"
	hintIdentity  = "set user.name and user.email with git config --global, on the host or in the sandbox's shell"
	hintConflicts = "edit the files to resolve them, then call git:commit with all; git merge --abort in the shell gives up"
	hintRebase    = "edit the files to resolve them, then run git add and git rebase --continue in the shell; git rebase --abort gives up"
)

// symptoms gives the failures that git words in a known way a code and a fix.
// The first match wins.
var symptoms = []struct {
	texts []string
	code  tool.Code
	hint  string
}{
	{[]string{"fatal: not a git repository"}, tool.NotFound, "set repo to a repository's folder, or make one with git:clone, or git init in the shell"},
	{[]string{"identity unknown", "auto-detection is disabled", "empty ident name"}, tool.Failed, hintIdentity},
	{[]string{"transport 'ext' not allowed"}, tool.Denied, "use an https, ssh or file URL"},
	{[]string{"could not read username", "could not read password", "authentication failed", "returned error: 401", "returned error: 403"}, tool.Failed,
		"the server wants a valid token: configure one under secrets, with this host among its hosts"},
	{[]string{"permission denied (publickey", "host key verification failed", "cannot run ssh"}, tool.Failed,
		"the sandbox has no ssh keys: use an https URL, with a token under secrets"},
	{[]string{"couldn't find remote ref", "not found in upstream"}, tool.NotFound, "set branch to one that the remote has; git:push creates one"},
	{[]string{"does not appear to be a git repository", "fatal: repository '", "repository not found"}, tool.NotFound,
		"check the URL; a private repository needs a token under secrets"},
	{[]string{"bad revision", "unknown revision", "bad object", "invalid revision range"}, tool.NotFound, hintRef},
	{[]string{"did not match any file"}, tool.NotFound, "paths are literal, and start at the top of the repository; git:status lists them"},
	{[]string{"is outside repository"}, tool.InvalidArguments, "paths start at the top of the repository"},
	{[]string{"ignored by one of your .gitignore"}, tool.Failed, "leave the file out, or change .gitignore"},
	{[]string{"already exists and is not an empty directory"}, tool.Failed, "choose another path, or update that clone with git:pull"},
	{[]string{"a branch named"}, tool.Failed, "leave create out to switch to it"},
	{[]string{"would be overwritten", "you have unstaged changes", "contains uncommitted changes"}, tool.Failed,
		"commit the changes with git:commit, or run git stash in the shell"},
	{[]string{"unmerged files", "resolve your current index", "while merging", "not concluded your merge"}, tool.Failed, hintConflicts},
	{[]string{"not possible to fast-forward"}, tool.Failed, "the branches have diverged: set rebase to true to rebase, or to false to merge"},
	{[]string{".lock': file exists"}, tool.Failed, "another git is at work here, or one was killed: try again, or delete the lock file"},
	{[]string{"failed to sign"}, tool.Failed, "the sandbox has no signing key: run git commit --no-gpg-sign in the shell"},
}

// failure explains an exit code other than zero.
func (a reply) failure() *tool.Error {
	said := cmp.Or(a.remarks(), fmt.Sprintf("exit code %d", a.code))
	if denial, blocked := a.cause(); blocked {
		return tool.Errorf(tool.Denied, "the sandbox blocked git %s (%s): %s\n%s", a.verb, denial.Kind, denial.Target, said).
			WithHint("%s", denial.Hint)
	}
	failure := tool.Errorf(tool.Failed, "git %s failed: %s", a.verb, said)
	lower := strings.ToLower(a.stderr)
	for _, symptom := range symptoms {
		if slices.ContainsFunc(symptom.texts, func(text string) bool { return strings.Contains(lower, text) }) {
			failure.Code, failure.Hint = symptom.code, symptom.hint
			break
		}
	}
	return failure
}

// cause picks the denial that best explains a failure.
func (a reply) cause() (cause box.Denial, found bool) {
	for _, d := range a.denials {
		host := d.Target
		if name, _, err := net.SplitHostPort(host); err == nil {
			host = name
		}
		switch {
		case d.Shared && !strings.Contains(strings.ToLower(a.stderr), host):
			// Git names a host that it cannot reach, so this was another command's.
		case d.Kind == "network":
			return d, true
		case !found:
			cause, found = d, true
		}
	}
	return cause, found
}

// remarks is what was said on stderr, less git's advice, which is about its own command line.
// It ends with the settings that git went without.
func (a reply) remarks() string {
	var kept []string
	for line := range strings.Lines(a.stderr) {
		// Of a progress meter, only the last state counts.
		line = strings.TrimRight(line, " \r\n")
		line = line[strings.LastIndexByte(line, '\r')+1:]
		if line != "" && !strings.HasPrefix(line, "hint:") {
			kept = append(kept, line)
		}
	}
	return withoutCredentials(strings.Join(append(kept, a.notes...), "\n"))
}

func invalid(format string, args ...any) *tool.Error {
	return tool.Errorf(tool.InvalidArguments, format, args...)
}

// leftBehind names the files that stayed as they were, although git has moved on.
func (a reply) leftBehind() *tool.Error {
	var files []string
	for _, d := range a.denials {
		if d.Kind != "network" {
			files = append(files, display.Name(d.Target))
		}
	}
	denial, _ := a.cause()
	return tool.Errorf(tool.Denied, "git %s has finished, but could not change %s, which now differs from the commit; a commit of all changes would revert it", a.verb, strings.Join(files, ", ")).
		WithHint("%s", denial.Hint)
}
