package guardrail

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/hostfs"
)

// systemPath stands in for the user's PATH, which may lead into a workspace.
const systemPath = "/usr/local/bin:/usr/bin:/bin"

// Files lists the command's code: its program, that program's interpreter, and
// the files that its arguments name. No sandbox may change them.
func Files(host *hostfs.Reader, c Config) []string {
	_, files := c.locate(host)
	return files
}

// locate returns the command with its paths made absolute, and its files.
func (c Config) locate(host *hostfs.Reader) (args, files []string) {
	args = slices.Clone(c.Command)
	for i, arg := range args {
		file := arg
		if !filepath.IsAbs(file) {
			file, _ = filepath.Abs(filepath.Join(c.Dir, arg))
		}
		info, err := os.Stat(file)
		switch {
		case i == 0 && !strings.Contains(arg, "/"):
			file = findProgram(arg)
		case i == 0, host.OK(err) && info.Mode().IsRegular():
		case os.IsNotExist(err) && (strings.HasPrefix(arg, "./") || strings.HasPrefix(arg, "../") || isScript(arg)):
			// A script that is missing now is one that a sandbox must not supply.
		default:
			continue
		}
		if file != "" {
			args[i], files = file, append(files, file)
		}
	}
	if len(files) == 0 {
		return args, nil
	}
	if words := host.Interpreter(args[0]); len(words) > 0 && filepath.IsAbs(words[0]) {
		files = append(files, words[0])
	}
	return args, files
}

func isScript(arg string) bool {
	return !strings.HasPrefix(arg, "-") && !strings.ContainsAny(arg, " \t\n=") &&
		slices.Contains([]string{".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".pl", ".jq"}, filepath.Ext(arg))
}

func findProgram(name string) string {
	for _, dir := range filepath.SplitList(systemPath) {
		if found, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return found
		}
	}
	return ""
}

// checkCode refuses, at the start, a command that would deny every call.
func checkCode(args, files []string) error {
	if !filepath.IsAbs(args[0]) {
		return fmt.Errorf("%q is not in %s; give the program's path, as in ./check, and each argument as an entry of its own", args[0], systemPath)
	}
	for _, file := range files {
		if _, err := os.Stat(file); err != nil {
			return fmt.Errorf("%w; a relative path starts at the config file", err)
		}
	}
	if _, err := exec.LookPath(args[0]); err != nil {
		return fmt.Errorf("%s is not a program; run chmod +x on it, or put its interpreter first", args[0])
	}
	return nil
}
