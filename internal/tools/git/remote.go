package git

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/tool"
)

// settings holds the config that steers pull and push. Keys are as git prints
// them, with the first and last part in lower case.
type settings map[string]string

func (r *repo) settings() (settings, error) {
	text, err := r.query("config", "-z", "--get-regexp", `^(remote|branch|pull|push|lfs|filter)\.`)
	s := settings{}
	for record := range strings.SplitSeq(text, "\x00") {
		key, value, _ := strings.Cut(record, "\n")
		s[key] = value
	}
	return s, err
}

func (s settings) remotes() []string {
	var names []string
	for _, key := range slices.Sorted(maps.Keys(s)) {
		if rest, ok := strings.CutPrefix(key, "remote."); ok && strings.HasSuffix(rest, ".url") {
			names = append(names, strings.TrimSuffix(rest, ".url"))
		}
	}
	return names
}

// remote returns the first choice that is set, else the only remote, else origin.
// A choice may be a URL.
func (s settings) remote(choices ...string) (string, error) {
	names := s.remotes()
	name := cmp.Or(choices...)
	if name == "" && len(names) == 1 {
		name = names[0]
	}
	name = cmp.Or(name, "origin")
	// git pull hands the name on to git fetch with no "--" before it.
	if !strings.HasPrefix(name, "-") && (slices.Contains(names, name) || name == "." || strings.ContainsAny(name, "/:")) {
		return name, checkURL("remote", name)
	}
	hint := "the repository has no remotes: set remote to a URL"
	if len(names) > 0 {
		hint = "set remote to a URL, or one of: " + display.Clip(strings.Join(names, ", "), 500)
	}
	return "", tool.Errorf(tool.NotFound, "no remote is named %.200q", withoutCredentials(name)).WithHint("%s", hint)
}

// upstream returns the name that a branch follows on a remote, or else its own.
func (s settings) upstream(branch, remote string) string {
	name, ok := strings.CutPrefix(s["branch."+branch+".merge"], "refs/heads/")
	if ok && s["branch."+branch+".remote"] == remote && name != "" && !notInName().MatchString(name) {
		return name
	}
	return branch
}

// track records a branch's upstream, for the sake of git in the shell. Where
// the config holds a credential this fails, and the tools do without.
func (r *repo) track(branch, upstream string) {
	_, _ = r.try(command{args: []string{"branch", "--quiet", "--set-upstream-to=refs/remotes/" + upstream, "--", branch}})
}

// unreachable explains a failure to use a remote. Git takes one in a folder
// that the sandbox does not show for missing.
func (r *repo) unreachable(answer reply, url string) error {
	failure := answer.failure()
	folder := strings.TrimPrefix(url, "file://")
	if before, _, found := strings.Cut(folder, ":"); failure.Code != tool.NotFound || found && !strings.Contains(before, "/") {
		return failure
	}
	if denial, blocked := r.box.Explain(hostfs.Anchor(hostfs.Anchor(r.workspace, r.dir), folder), false); blocked {
		answer.denials = append(answer.denials, denial)
	}
	return answer.failure()
}
