package protect

import (
	"path"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/box/plan/gitconfig"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/hostfs"
)

// harmless lists, by section, the keys that name no program and no further config. A section with a dot is one
// with a subsection, and "*" is every key. Git gains keys that run code, so any other is refused.
var harmless = map[string]string{
	"core": "repositoryformatversion filemode bare logallrefupdates ignorecase precomposeunicode symlinks autocrlf eol safecrlf whitespace " +
		"quotepath abbrev commentchar compression sparsecheckout sparsecheckoutcone untrackedcache preloadindex longpaths commitgraph " +
		"multipackindex trustctime checkstat splitindex excludesfile attributesfile protectntfs protecthfs bigfilethreshold",
	"extensions": "objectformat worktreeconfig relativeworktrees preciousobjects",
	"user":       "name email signingkey useconfigonly", "author": "name email", "committer": "name email",
	"branch": "autosetupmerge autosetuprebase sort", "branch.": "remote merge rebase pushremote description vscode-merge-base gh-merge-base",
	"remote": "pushdefault", "remote.": "fetch push mirror prune prunetags tagopt skipfetchall followremotehead gh-resolved",
	"submodule": "active recurse fetchjobs", "submodule.": "active branch ignore shallow fetchrecursesubmodules",
	"lfs": "repositoryformatversion fetchinclude fetchexclude locksverify", "lfs.": "access locksverify",
	"init": "defaultbranch", "commit": "gpgsign verbose cleanup status", "tag": "gpgsign forcesignannotated sort",
	"fetch": "prune prunetags recursesubmodules parallel fsckobjects writecommitgraph", "pull": "rebase ff autostash",
	"push": "default autosetupremote followtags recursesubmodules", "rebase": "autostash autosquash updaterefs stat forkpoint",
	"merge": "conflictstyle ff log renames renamelimit autostash stat", "checkout": "defaultremote guess workers",
	"diff": "algorithm renames renamelimit colormoved mnemonicprefix noprefix context submodule ignoresubmodules",
	"gc":   "auto autodetach autopacklimit pruneexpire reflogexpire reflogexpireunreachable", "maintenance": "auto autodetach",
	"receive": "denycurrentbranch denydeletes denynonfastforwards", "uploadpack": "allowfilter allowanysha1inwant",
	"http": "postbuffer version", "safe": "directory", "blame": "ignorerevsfile date", "apply": "whitespace",
	"advice": "*", "color": "*", "color.": "*", "column": "*", "feature": "*", "grep": "*", "i18n": "*", "index": "*", "log": "*",
	"pack": "*", "rerere": "*", "status": "*",
}

// harmlessValues lists the keys that are so with these values alone.
var harmlessValues = map[string][]string{
	"core.fsmonitor":        {"false"},
	"extensions.refstorage": {"files", "reftable"},
	"submodule..update":     {"checkout", "rebase", "merge", "none"},
	"filter..required":      {"true", "false"},
	"filter..clean":         {"git-lfs clean -- %f"},
	"filter..smudge":        {"git-lfs smudge -- %f", "git-lfs smudge --skip -- %f"},
	"filter..process":       {"git-lfs filter-process", "git-lfs filter-process --skip"},
}

func (j Judge) vetConfig(dir, old, text string) (why string) {
	had, _ := gitconfig.Settings(old)
	settings, whole := gitconfig.Settings(text)
	if !whole {
		return "git's config must be well formed, so that it can be checked"
	}
	localPromisor := hasLocalPromisor(settings)
	for _, s := range settings {
		if !slices.Contains(had, s) && !j.allows(dir, s, localPromisor) {
			key := strings.ReplaceAll(s.Section+"."+s.Subsection+"."+s.Key, "..", ".")
			return "git's key " + display.Printable(key, 200) + " is not among those known to run no code outside the sandbox; " +
				"pass it to one command with git -c, or allow changes with --write .git, or write_paths: [.git]"
		}
	}
	if localPromisor && !hasLocalPromisor(had) { // by what was removed
		return "git's config would leave a promisor without its URL; remove the whole remote, or allow changes with --write .git, or write_paths: [.git]"
	}
	return ""
}

// Disarm returns a config that passes and loses nothing: the settings of text that are allowed, and then all of it as a comment.
func (j Judge) Disarm(file, text string) string {
	var out strings.Builder
	settings, _ := gitconfig.Settings(text)
	localPromisor := hasLocalPromisor(settings)
	for _, s := range settings {
		if j.allows(path.Dir(file), s, localPromisor) {
			out.WriteString(s.String())
		}
	}
	out.WriteString("# Mitten refused a part of this config. As it was written:\n")
	for line := range strings.Lines(strings.ReplaceAll(text, "\x00", "")) {
		out.WriteString("# " + strings.TrimSuffix(line, "\n") + "\n")
	}
	return out.String()
}

// hasLocalPromisor matters since git fetches from a promisor unasked, and a fetch from a folder obeys that folder's config.
func hasLocalPromisor(settings []gitconfig.Setting) bool {
	var promisors []string
	hasURL, anyLocal := map[string]bool{}, false
	for _, s := range settings {
		switch {
		case s.Is("extensions", "partialclone"):
			promisors = append(promisors, s.Value)
		case s.Section != "remote":
		case s.Key == "promisor", s.Key == "partialclonefilter": // either makes one
			promisors = append(promisors, s.Subsection)
		case s.Key == "url":
			hasURL[s.Subsection], anyLocal = true, anyLocal || isLocal(s.Value)
		}
	}
	// The name of a remote that has no URL is taken for one.
	return slices.ContainsFunc(promisors, func(name string) bool { return anyLocal || !hasURL[name] && (isLocal(name) || !isPlainURL(name)) })
}

// isPlainURL reports whether git takes a URL neither for an option nor for a helper's.
func isPlainURL(url string) bool {
	return !strings.HasPrefix(url, "-") && !strings.Contains(strings.Split(url, "[")[0], "::")
}

func (j Judge) allows(dir string, s gitconfig.Setting, localPromisor bool) bool {
	section := s.Section
	if s.Subsection != "" {
		section += "."
	}
	switch key := section + "." + s.Key; key {
	case "remote..url", "remote..pushurl", "submodule..url":
		return !localPromisor && isPlainURL(s.Value)
	case "remote..promisor", "remote..partialclonefilter", "extensions.partialclone":
		return !localPromisor
	case "core.worktree": // a checkout outside would write there
		tree := hostfs.Anchor(dir, s.Value)
		return strings.Contains(dir, ".git/modules/") && hostfs.WithinAny(tree, j.Roots) && path.Clean(s.Value) == s.Value
	default:
		return harmless[section] == "*" || slices.Contains(strings.Fields(harmless[section]), s.Key) || slices.Contains(harmlessValues[key], s.Value)
	}
}

func isLocal(url string) bool {
	host, _, remote := strings.Cut(url, ":")
	return !remote || host == "file" || strings.Contains(host, "/")
}
