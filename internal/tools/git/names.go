package git

import (
	"path"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/mitten/mitten/tool"
)

const (
	maxName  = 4096
	maxPaths = 1000
)

func checkText(parameter, value string) error {
	switch {
	case strings.Contains(value, "\x00"):
		return invalid("%s holds a NUL byte", parameter).WithHint("no name in git has one")
	case len(value) > maxName:
		return invalid("%s has %d bytes, and the limit is %d", parameter, len(value), maxName)
	}
	return nil
}

// checkRevision keeps a revision from being read as an option. Not all of git
// honours --end-of-options, and git lets no branch or tag start with a dash.
func checkRevision(parameter, revision string) error {
	if err := checkText(parameter, revision); err != nil {
		return err
	}
	if strings.HasPrefix(revision, "-") {
		return noSuchRef(revision)
	}
	return nil
}

func noSuchRef(ref string) error {
	return tool.Errorf(tool.NotFound, "no branch, tag or commit is named %.200q", ref).WithHint(hintRef)
}

// notInName matches what git-check-ref-format forbids, and a leading dash or plus.
var notInName = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`[\x00-\x20\x7f~^:?*[\\]|\.\.|@\{|//|^[-+./]|/\.|[./]$|\.lock(/|$)|^(@|HEAD)$`)
})

// checkName accepts the name of one branch or tag, or none. Such a name is
// never an option, a pattern, or a refspec that forces or deletes.
func checkName(parameter, name string) error {
	if err := checkText(parameter, name); err != nil {
		return err
	}
	if notInName().MatchString(name) {
		return invalid("%s is %.200q, which is not a branch's or tag's name", parameter, name).
			WithHint("give a plain name such as fix/typo, not a refspec or an option")
	}
	return nil
}

var (
	helperURL   = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9+.-]*::`) })
	credentials = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(https?://)[^/\s]*@`) })
)

func checkURL(parameter, url string) error {
	if err := checkText(parameter, url); err != nil {
		return err
	}
	if helper := helperURL().FindString(url); helper != "" {
		return invalid("%s starts with %.40s, which makes git run a helper program", parameter, helper).
			WithHint("use an https, ssh or file URL, or a path")
	}
	return nil
}

func withoutCredentials(text string) string { return credentials().ReplaceAllString(text, "$1") }

// pathspecs returns "--" and a literal pathspec for each path. Setting
// GIT_LITERAL_PATHSPECS instead would break the patterns in hooks.
func pathspecs(paths []string) ([]string, error) {
	if len(paths) > maxPaths {
		return nil, invalid("paths has %d entries, and the limit is %d", len(paths), maxPaths).WithHint("name their folders instead")
	}
	specs := []string{"--"}
	for _, name := range paths {
		if raw, err := strconv.Unquote(name); err == nil && !utf8.ValidString(raw) {
			name = raw
		}
		if err := checkText("an entry of paths", name); err != nil {
			return nil, err
		}
		switch clean := path.Clean(name); {
		case name == "":
			return nil, invalid("an entry of paths is empty").WithHint("use . for the whole repository")
		case clean == ".." || strings.HasPrefix(clean, "../"):
			return nil, invalid("%.200q is outside the repository", name).WithHint("paths start at the top of the repository")
		case clean == ".":
			specs = append(specs, ":(top)")
		case path.IsAbs(clean):
			specs = append(specs, ":(literal)"+clean)
		default:
			specs = append(specs, ":(top,literal)"+clean)
		}
	}
	return specs, nil
}

// fileName quotes a name that JSON cannot carry, in a way that pathspecs reads back.
func fileName(raw string) string {
	if utf8.ValidString(raw) {
		return raw
	}
	return strconv.Quote(raw)
}

func short(hash string) string { return hash[:min(len(hash), 12)] }
