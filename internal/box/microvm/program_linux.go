//go:build amd64 || arm64

package microvm

import (
	"context"
	"debug/elf"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/display/hint"
)

// A program is QEMU or virtiofsd, with every file of the host's that it may use.
// The stage has no others, so a policy need not grant the system, and what it hides there stays hidden.
type program struct {
	name  string
	args  []string
	files []wire.Mount
}

func newProgram(ctx context.Context, name, file string) (p program, err error) {
	if file, err = filepath.EvalSymlinks(file); err != nil {
		return p, err
	}
	libraries, err := librariesOf(ctx, file)
	if err != nil {
		return p, hint.With(fmt.Errorf("cannot use %s as %s: %w", file, name, err), "install it again, or name another under microvm")
	}
	p = program{name: name, args: []string{file}}
	for _, file := range append(libraries, file, "/etc/ld.so.cache", "/dev/null") {
		p.lend(file, file)
	}
	return p, nil
}

// lend shows a file or folder of the host's at a path of the stage, if it is there.
func (p *program) lend(file, at string) {
	if source, err := filepath.EvalSymlinks(file); err == nil {
		p.files = append(p.files, wire.Mount{Kind: wire.Bind, Source: source, Target: at, Own: true, Devices: strings.HasPrefix(at, "/dev/")})
	}
}

func (p program) with(args ...string) program {
	p.args = slices.Concat(p.args, args)
	return p
}

func (p program) rules() (rules []wire.Rule) {
	// virtiofsd reads the kernel's limits. The rest of /proc, with the programs' memory and descriptors, stays closed.
	rules = []wire.Rule{{Path: "/proc/sys", Access: wire.Read}}
	for _, m := range p.files {
		access := wire.Read | wire.Execute
		if m.Devices {
			access = wire.Read | wire.Overwrite
		}
		rules = append(rules, wire.Rule{Path: m.Target, Access: access})
	}
	return rules
}

// librariesOf asks a program's loader for the files that it would load, itself among them. That runs none of their code.
func librariesOf(ctx context.Context, file string) (libraries []string, err error) {
	loader, err := loaderOf(file)
	if loader == "" {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	list := exec.CommandContext(ctx, loader, "--list", file)
	list.Env, list.Dir = []string{}, "/"
	out, err := list.CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("%w: %s", err, display.Printable(string(out), 300))
	}
	for line := range strings.Lines(string(out)) { // NAME => PATH (ADDRESS)
		_, rest, _ := strings.Cut(line, " => ")
		if end := strings.LastIndex(rest, " ("); end > 0 {
			libraries = append(libraries, filepath.Clean(rest[:end]))
		}
	}
	return append(libraries, loader), nil
}

// loaderOf returns "" for a program that is statically linked.
func loaderOf(file string) (string, error) {
	opened, err := os.Open(file)
	if err != nil {
		return "", err
	}
	defer opened.Close()
	parsed, err := elf.NewFile(opened)
	if err != nil {
		return "", fmt.Errorf("it is not a compiled program: %w", err)
	}
	for _, part := range parsed.Progs {
		if part.Type == elf.PT_INTERP {
			name, err := io.ReadAll(io.LimitReader(part.Open(), 4096))
			return strings.TrimRight(string(name), "\x00"), err
		}
	}
	return "", nil
}
