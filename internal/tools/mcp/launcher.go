package mcp

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/config"
)

// valued lists the launchers' options that take the next word as their value.
const valued = `--registry --cache --prefix --userconfig --loglevel --node-options --workspace -w -c --call
	--python --with --with-editable --with-requirements --index --index-url -i --default-index --extra-index-url
	--find-links -f --constraints --overrides --cache-dir --directory --project --config-file --env-file
	--exclude-newer --prerelease --resolution --index-strategy --refresh-package --link-mode --color --pip-args`

// packages lists what a launcher such as npx or uvx would download and run.
func (s server) packages() (specs []string, python bool) {
	words := slices.Concat([]string{filepath.Base(s.Command)}, s.Args)
	var rest []string
	for launcher, isPython := range map[string]bool{
		"npx": false, "bunx": false, "pnpx": false, "npm exec": false, "pnpm dlx": false, "yarn dlx": false, "bun x": false,
		"uvx": true, "uv tool run": true, "pipx run": true,
	} {
		if start := strings.Fields(launcher); len(words) >= len(start) && slices.Equal(words[:len(start)], start) {
			rest, python = words[len(start):], isPython
		}
	}
	for i := 0; i < len(rest); i++ {
		option, value, joined := strings.Cut(rest[i], "=")
		if !strings.HasPrefix(option, "-") {
			if specs == nil {
				specs = []string{rest[i]}
			}
			break
		}
		names := slices.Contains([]string{"--package", "--from", "--spec"}, option) || option == "-p" && !python
		if !joined && i+1 < len(rest) && (names || option == "-p" || slices.Contains(strings.Fields(valued), option)) {
			i++
			value = rest[i]
		}
		if names {
			specs = append(specs, value)
		}
	}
	return specs, python
}

// Unpinned returns a package that the server's launcher, such as npx or uvx,
// fetches without an exact version, so that its code may change at any start.
func Unpinned(c config.MCPServer) (pkg string, ok bool) {
	s := server(c)
	specs, python := s.packages()
	exact := `.@=?v?\d+\.\d+\.\d+([-+][\w.+-]+)?$|#[0-9a-f]{40}$`
	if python {
		exact = `^[\w.-]+(\[.*\])? *(===?|@) *v?\d[\w.!+]*$|@[0-9a-f]{40}(#.*)?$`
	}
	for _, spec := range specs {
		if !isLocal(spec) && !regexp.MustCompile(exact).MatchString(spec) {
			return spec, true
		}
	}
	return "", false
}

func isLocal(spec string) bool { return strings.HasPrefix(spec, ".") || filepath.IsAbs(spec) }
