package history

import (
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/history/journal"
)

// repositoryOf returns git's folder, if a file is one of its objects or packs, or an object of Git LFS.
func repositoryOf(file string) (dir string, ok bool) {
	at := strings.LastIndex(file, "/objects/")
	if at < 0 || strings.HasPrefix(file[at:], "/objects/info/") {
		return "", false
	}
	return strings.TrimSuffix(file[:at], "/lfs"), true
}

// spareObjects leaves the objects that a call added to a repository which has been used since. A later commit,
// branch or index can need them, although it changed none of the call's paths. git gc removes those that nothing needs.
func (c *checker) spareObjects(targets []*target) {
	used := map[string]bool{}
	for _, t := range targets {
		dir, ok := repositoryOf(t.Path)
		if !ok || t.Before.Type() != 0 || t.After.Type() != journal.Regular {
			continue
		}
		if _, known := used[dir]; !known {
			head, _ := c.disk.look(dir + "/HEAD") // without one it is no repository
			made := c.byPath[dir+"/HEAD"]
			used[dir] = head.Type() != 0 && (made == nil || made.stays || made.Before.Type() != 0) && c.usedSince(dir)
		}
		t.stays = t.stays || used[dir]
	}
}

// usedSince reports whether a folder of git's holds a change since the first part began, which the undo will not take back.
func (c *checker) usedSince(dir string) bool {
	for _, entry := range c.disk.list(dir) {
		file := dir + "/" + entry.Name()
		if entry.IsDir() {
			if !slices.Contains([]string{"objects", "lfs", "modules"}, entry.Name()) && c.usedSince(file) {
				return true
			}
			continue
		}
		now, _ := c.disk.look(file) // one that has gone names no object
		if t := c.byPath[file]; t != nil && !t.stays || now.Modified < c.first.began.UnixNano() {
			continue
		}
		restored := false
		for version := range c.originals(now.Version()) {
			restored = restored || version.Modified < c.first.began.UnixNano()
		}
		if t := c.byPath[file]; !restored && (t == nil || !t.intact || t.kind() != "") {
			return true
		}
	}
	return false
}
