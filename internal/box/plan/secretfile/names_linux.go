package secretfile

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/mitten/mitten/internal/box/plan/gitmeta"
	"github.com/mitten/mitten/internal/hostfs"
)

// Ignore holds gitignore lines for the .env files at the top of a workspace,
// which are hidden as soon as they appear, so that git add -A passes over them.
// Put it before the user's own lines: the last match wins, and its exceptions
// should not undo theirs.
const Ignore = `/.env
/.env.*
!/.env/
!/.env.*/
!/.env*.example
!/.env*.sample
!/.env*.template
!/.env*.dist
!/.env*.defaults
`

// A change to these lists needs a new treeVersion.
var (
	secretNames = []string{
		".envrc", ".netrc", "_netrc", ".pypirc", ".git-credentials", ".pgpass", ".dev.vars",
		"id_rsa", "id_dsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk",
	}
	// tokenHolders are secret only with a token in them. Most hold plain settings that a build needs.
	tokenHolders = []string{".npmrc", ".yarnrc.yml"}
	sampleWords  = []string{"example", "sample", "template", "dist", "defaults"}
	// dependencyFolders hold what a package manager or version control put there.
	dependencyFolders = []string{
		".git", ".hg", ".svn", ".jj", "node_modules", "bower_components", ".yarn", ".pnpm-store", "vendor", "Pods",
		"site-packages", "dist-packages", ".venv", "venv", ".tox", ".nox", "__pycache__", ".gradle", ".terraform",
	}
)

// IsCandidate reports whether a file of this name may have to be hidden.
func IsCandidate(name string) bool {
	named := strings.HasPrefix(name, ".env.") || strings.HasPrefix(name, ".envrc.") || strings.HasSuffix(name, ".env") ||
		slices.Contains(secretNames, name) || slices.Contains(tokenHolders, name)
	return named && !isSample(name)
}

// Patterns match every such name, and some more.
func Patterns() []string {
	return slices.Concat([]string{".env.*", ".envrc.*", "*.env"}, secretNames, tokenHolders)
}

// isSample matches .env.example, and example.env or prod.example.env.
func isSample(name string) bool {
	if !strings.HasPrefix(name, ".env.") {
		name = strings.TrimSuffix(name, ".env")
	}
	return slices.Contains(sampleWords, name[strings.LastIndexAny(name, ".-_")+1:])
}

// isTopDotenv reports whether a path is .env or .env.* at the top of the
// workspace. These are hidden at once, whatever they hold.
func isTopDotenv(name string) bool {
	return name == ".env" || strings.HasPrefix(name, ".env.") && !strings.Contains(name, "/")
}

const maxSettingsBytes = 1 << 20

// token matches a credential that is written out, as opposed to ${NPM_TOKEN}.
var token = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)(_auth|_authToken|_password|npmAuthToken|npmAuthIdent)["']?[ \t]*[=:][ \t]*["']?[^\s"'$]|://[^/\s:@]*:[^/\s@$][^/\s@]*@`)
})

// holdsSecret looks at a regular file that is a candidate by name. In doubt it reports true.
func holdsSecret(host *hostfs.Reader, file string, size int64) bool {
	if size == 0 || !slices.Contains(tokenHolders, path.Base(file)) {
		return size > 0
	}
	text, ok := gitmeta.ReadFile(host, file, maxSettingsBytes)
	return !ok || token().MatchString(text)
}
