package main

import (
	"cmp"
	"os"
	"path/filepath"
	"time"
)

// building copies a project that scripts/bench has installed, and measures a script that leaves it as it was.
func (r *rig) building(name, script string) []*side {
	_, err := r.output(r.dir, "cp", "-r", filepath.Join(r.peers, name), name)
	sides := r.confinedAndBare(r.path(name), 1.1, "sh", "-ec", script)
	sides[1].failed(err)
	return sides
}

func npmInstall(r *rig) []*side {
	return r.building("npm", `npm install --offline --cache cache --logs-max 0 --silent --no-audit --no-fund --no-update-notifier
		test -e node_modules/.bin/eslint; rm -r node_modules`)
}

func cargoBuild(r *rig) []*side {
	return r.building("crate", "cargo build --offline --quiet; rm -r target")
}

// unpack takes files under 32 KiB from Go's source tree.
func unpack(r *rig) []*side {
	tree, err := r.tree()
	dir := r.path("unpack")
	err = cmp.Or(err, os.Mkdir(dir, 0o755))
	_, packing := r.output(tree, "sh", "-ec", `find . -name .git -prune -o -type f -size -32k -print | sort | head -10000 >"$0/list"
		test "$(wc -l <"$0/list")" = 10000; tar cf "$0/files.tar" -T "$0/list"`, dir)
	sides := r.confinedAndBare(dir, 2, "sh", "-ec", "mkdir t; tar xf files.tar -C t --no-same-owner --no-same-permissions; rm -r t")
	sides[0].failed(cmp.Or(err, packing))
	return sides
}

// A shadow repository is the usual other way back: git's files lie elsewhere, and each call ends with a commit.
const (
	shadowName   = "a shadow git repository"
	shadowCommit = "git add -A; git -c gc.auto=0 -c maintenance.auto=false -c user.name=bench -c user.email=bench@example.com commit -qm call --allow-empty"
)

func (r *rig) shadow(tree, name, script string) error {
	_, err := r.output(tree, "env", "GIT_DIR="+r.path(name), "GIT_WORK_TREE="+tree, "sh", "-ec", "test -e $GIT_DIR || git init -q; "+script)
	return err
}

// withoutHistory is the command line of an MCP server that keeps none.
func (r *rig) withoutHistory() ([]string, error) {
	config := r.path("no-history.yaml")
	return []string{r.mitten, "mcp", "--config", config}, os.WriteFile(config, []byte("history: {enabled: false}\n"), 0o644)
}

func noWrite(r *rig) []*side {
	tree, err := r.tree()
	plain, writing := r.withoutHistory()
	off := r.calling(tree, plain, "system_shell", runTrue, exitedWell).failed(writing)
	off.name = "history off"
	shadow := &side{name: shadowName, every: 20, sample: timed(func() error { return r.shadow(tree, "shadow", shadowCommit) })}
	return r.withMitten(func(binary string) *side {
		return r.calling(tree, r.server(binary), "system_shell", runTrue, exitedWell).failed(err)
	}, off.target(1.02), shadow)
}

func firstCall(r *rig) []*side {
	tree, err := r.tree()
	starting := func(server ...string) *side {
		return &side{name: "history off", sample: func() (float64, error) {
			defer r.release()
			began := time.Now()
			p, err := r.connect(tree, server...)
			if err == nil {
				_, err = p.call("system_shell", runTrue, exitedWell)
			}
			return since(began), err
		}}
	}
	plain, writing := r.withoutHistory()
	shadow := &side{name: shadowName, every: 10, sample: func() (float64, error) {
		defer os.RemoveAll(r.path("first"))
		return timed(func() error { return r.shadow(tree, "first", shadowCommit) })()
	}}
	return r.withMitten(func(binary string) *side { return starting(r.server(binary)...).failed(err) }, starting(plain...).failed(writing).target(1.02), shadow)
}

func undo(r *rig) []*side {
	tree, err := r.tree()
	// restores times the undo alone, and checks that it gave the file back.
	restores := func(edit func() error, undo func() (float64, error)) func() (float64, error) {
		return func() (float64, error) {
			if err := edit(); err != nil {
				return 0, err
			}
			took, err := undo()
			_, same := r.output(tree, "git", "diff", "--quiet", "io/io.go")
			return took, cmp.Or(err, same)
		}
	}
	p, connecting := r.connect(tree, r.mitten, "mcp")
	ours := &side{err: cmp.Or(err, connecting), bound: 20, sample: restores(func() error {
		_, err := p.call("system_shell", map[string]any{"command": "echo more >> io/io.go"}, exitedWell)
		return err
	}, func() (float64, error) {
		return p.call("history_undo", map[string]any{}, func(outcome) bool { return true })
	})}
	return []*side{ours, {name: shadowName, every: 5, err: r.shadow(tree, "shadow", shadowCommit), sample: restores(
		func() error { return r.shadow(tree, "shadow", "echo more >> io/io.go; "+shadowCommit) },
		timed(func() error { return r.shadow(tree, "shadow", "git reset -q --hard HEAD~") }),
	)}}
}
