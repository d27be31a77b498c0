package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// rig is the programs to measure, and the files that they work on.
type rig struct {
	mitten, before, peers, debian string

	ctx context.Context
	dir string
	// project is a small git repository with a hidden .env file.
	project string
	// tree returns a git repository that holds Go's source tree.
	tree func() (string, error)
	// started ends what the current measure keeps running.
	started []func()
}

var page = strings.Repeat("Sixty-four bytes of plain text make up each line of this file..\n", 64)

func (r *rig) prepare(ctx context.Context) (err error) {
	// Not under /tmp, which sandboxes replace with their own.
	if r.dir, err = os.MkdirTemp("/var/tmp", "mitten-bench."); err != nil {
		return err
	}
	r.ctx, r.project, r.tree = ctx, r.path("project"), sync.OnceValues(r.copyGoSource)
	for name, text := range map[string]string{
		"project/page.txt": page, "project/.env": "KEY=value\n", "project/.gitignore": ".env\n",
		"home/.srt-settings.json": srtSettings, "home/.codex/config.toml": codexSettings,
	} {
		if err := errors.Join(os.MkdirAll(filepath.Dir(r.path(name)), 0o755), os.WriteFile(r.path(name), []byte(text), 0o644)); err != nil {
			return err
		}
	}
	// No program sees the user's settings or credentials, and none touches the user's state.
	path := os.Getenv("PATH")
	os.Clearenv()
	for name, value := range map[string]string{"PATH": path, "HOME": r.path("home"), "LANG": "C.UTF-8", "DO_NOT_TRACK": "1", "NONO_NO_UPDATE_CHECK": "1"} {
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	if _, err := r.output(r.dir, "go", "telemetry", "off"); err != nil {
		return err
	}
	return r.commit(r.project)
}

func (r *rig) path(name string) string { return filepath.Join(r.dir, name) }

func (r *rig) commit(dir string) error {
	_, err := r.output(dir, "sh", "-ec", `git init -q; git add .
		git -c gc.auto=0 -c maintenance.auto=false -c user.name=bench -c user.email=bench@example.com commit -qm files`)
	return err
}

func (r *rig) copyGoSource() (string, error) {
	tree := r.path("tree")
	// Git reads every file that is as new as its index again, hence the pause. The sync keeps writeback out of the figures.
	if _, err := r.output(r.dir, "sh", "-ec", `cp -rL "$(go env GOROOT)/src" tree; chmod -R u+w tree; sleep 1`); err != nil {
		return "", err
	}
	if err := r.commit(tree); err != nil {
		return "", err
	}
	_, err := r.output(tree, "sync", "-f", ".")
	return tree, err
}

func (r *rig) command(dir string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(r.ctx, args[0], args[1:]...)
	cmd.Dir = dir
	return cmd
}

// output runs a program to its end. Its error holds the end of what the program said.
func (r *rig) output(dir string, args ...string) (string, error) {
	out, err := r.command(dir, args...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		said := bytes.TrimSpace(exit.Stderr)
		err = fmt.Errorf("%s: %w: %s", filepath.Base(args[0]), err, said[max(0, len(said)-200):])
	}
	return string(out), err
}

func (r *rig) release() {
	for _, stop := range slices.Backward(r.started) {
		stop()
	}
	r.started = nil
}

func (r *rig) remove() {
	r.release()
	os.RemoveAll(r.dir)
}

// withMitten returns the side that measure makes of Mitten, then the peers, then that of the earlier binary if there is one.
func (r *rig) withMitten(measure func(binary string) *side, peers ...*side) []*side {
	sides := append([]*side{measure(r.mitten)}, peers...)
	if r.before != "" {
		before := measure(r.before)
		before.name = "before"
		sides = append(sides, before)
	}
	return sides
}
