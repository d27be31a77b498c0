package main

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
)

// A tree is the model of a workspace: its files and links, by path. None is changed once a session has it.
type tree map[string]file

type file struct {
	mode    int64
	content string
}

// symlink is the mode of a link, whose content is its target.
const symlink = -1

func (f file) String() string {
	return fmt.Sprintf("mode %o, %d bytes, sum %.4x, %.40q", f.mode, len(f.content), sha256.Sum256([]byte(f.content)), f.content)
}

func treeOf(archive io.Reader) (tree, error) {
	t := tree{}
	for entries := tar.NewReader(archive); ; {
		h, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return t, nil
		} else if err != nil {
			return nil, err
		}
		content, err := io.ReadAll(entries)
		switch {
		case err != nil:
			return nil, err
		case h.Typeflag == tar.TypeSymlink:
			t[path.Clean(h.Name)] = file{symlink, h.Linkname}
		case h.Typeflag != tar.TypeDir:
			t[path.Clean(h.Name)] = file{h.Mode, string(content)}
		}
	}
}

// differs names each path at which t is not as wanted.
func (t tree) differs(want tree) (err error) {
	all := maps.Clone(t)
	maps.Copy(all, want)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if t[name] != want[name] {
			err = errors.Join(err, fmt.Errorf("%s has %v; want %v", name, t[name], want[name]))
		}
	}
	return err
}

// The few names make edits meet.
var (
	folders   = []string{"d", "e"}
	fileNames = []string{"a", "b", "c", "d/a", "d/b", "e/a", "e/b"}
)

// An edit is one call: a script, or else new content for a path.
type edit struct {
	script, path string
	after        tree
}

// randomWrite replaces a file by bytes that start with word.
func (t tree) randomWrite(random *rand.Rand, word string) edit {
	e := edit{path: pick(random, fileNames), after: maps.Clone(t)}
	content := append([]byte(word), make([]byte, pick(random, []int{0, 3000, 64<<10 - len(word), 200_000}))...)
	for i := len(word); i < len(content); i++ {
		content[i] = byte(random.Uint32())
	}
	e.after[e.path] = file{max(t[e.path].mode, 0o644), string(content)}
	return e
}

// randomScript makes a few changes, and last one that nothing takes back, so that it always has an entry in history.
func (t tree) randomScript(random *rand.Rand, word string) edit {
	t = maps.Clone(t)
	lines := []string{"set -e"}
	say := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	add := func(name string) {
		say("mkdir -p %s; echo %s >>%s", path.Dir(name), word, name)
		t[name] = file{max(t[name].mode, 0o644), t[name].content + word + "\n"}
	}
	for range 1 + random.IntN(4) {
		name, to := pick(random, fileNames), pick(random, fileNames)
		f, exists := t[name]
		switch choice := random.IntN(7); {
		case !exists:
			add(name)
		case choice == 0:
			say("rm %s", name)
			delete(t, name)
		case choice == 1 && name != to:
			say("mkdir -p %s; mv %s %s", path.Dir(to), name, to)
			t[to] = f
			delete(t, name)
		case choice == 2:
			say("chmod %o %s", f.mode^0o111, name)
			t[name] = file{f.mode ^ 0o111, f.content}
		case choice == 3:
			say("echo %s >%s", word, name)
			t[name] = file{f.mode, word + "\n"}
		case choice == 4:
			say("rm -f link; ln -s %s link", name)
			t["link"] = file{symlink, name}
		default:
			i := random.IntN(2)
			from, to := folders[i], folders[1-i]
			say("rm -rf %s", to)
			maps.DeleteFunc(t, func(name string, _ file) bool { return path.Dir(name) == to })
			if choice == 6 {
				say("mkdir -p %s; mv %[1]s %s", from, to)
				t = t.moved(from, to)
			}
		}
	}
	add(pick(random, fileNames))
	return edit{script: strings.Join(lines, "\n"), after: t}
}

func (t tree) moved(from, to string) tree {
	after := tree{}
	for name, f := range t {
		if path.Dir(name) == from {
			name = path.Join(to, path.Base(name))
		}
		after[name] = f
	}
	return after
}
