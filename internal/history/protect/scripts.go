package protect

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/mitten/mitten/internal/hostfs"
)

const (
	quoted = `"(?:[^"\\]|\\.)*"|'[^']*'`
	// maxScripts bounds what one config can have protected.
	maxScripts = 256
)

var (
	// command finds the value of a key that names a program, in JSON, JSON with comments, and TOML.
	command = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)\b(?:command|args|cmd|bash|powershell|script|program|notify|\w*helper)"?\s*[:=]\s*(` + quoted + `|\[(?:` + quoted + `|[^\]"'])*\])`)
	})
	// projectFolder is how clients spell the workspace.
	projectFolder = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?:\$\{?\w*(?:PROJECT_DIR|workspaceFolder|workspaceRoot|WORKTREE_ROOT|PWD)\}?|\$\(git rev-parse --show-toplevel\))[\\"']*`)
	})
	scriptEndings = strings.Fields(".sh .bash .zsh .py .js .mjs .cjs .ts .mts .rb .pl .php .lua .ps1 .jar")
)

// Scripts returns the files in a workspace that a client's config would run: those named like a script, and programs.
func Scripts(host *hostfs.Reader, workspace, config string) (files []string) {
	for _, match := range command().FindAllStringSubmatch(config, -1) {
		value := projectFolder().ReplaceAllString(match[1], ".")
		for word := range strings.FieldsFuncSeq(value, func(r rune) bool { return strings.ContainsRune(" \t\r\n\"'\\,[];&|<>()=", r) }) {
			file := hostfs.Anchor(workspace, word)
			if strings.ContainsAny(word, "$*?{:~@") || !hostfs.Within(file, workspace) || len(files) == maxScripts {
				continue
			}
			info := host.Lstat(file)
			isProgram := info != nil && !info.IsDir() && info.Mode()&0o111 != 0 && strings.Contains(word, "/")
			if isProgram || slices.Contains(scriptEndings, path.Ext(word)) {
				files = append(files, file)
			}
		}
	}
	return files
}
