package plan

import (
	"errors"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/hostfs"
)

// rebase moves a path from beneath one root to beneath another.
func rebase(file, from, to string) string {
	return path.Join(to, strings.TrimPrefix(file, from))
}

// link is a symbolic link, at a path that holds no other.
type link struct{ at, to string }

// route is how a path resolves on the host.
type route struct {
	// real holds no link. After an error other than EACCES it includes the part
	// that does not exist; after EACCES it is the folder that cannot be entered.
	real   string
	links  []link
	folder bool
	err    error
}

func resolve(file string) route { return resolveKnowing(nil, file) }

// resolveKnowing takes the paths in folders for real folders without a look, and adds those that it meets.
func resolveKnowing(folders map[string]bool, file string) route {
	return resolveAt(func(file string) string { return file }, folders, file)
}

// resolveAt looks at each path where locate says that it is.
func resolveAt(locate func(string) string, folders map[string]bool, file string) route {
	r := route{real: "/", folder: true}
	for rest := file; rest != ""; {
		var name string
		if name, rest, _ = strings.Cut(rest, "/"); name == "" {
			continue
		}
		next := path.Join(r.real, name)
		if folders[next] {
			r.real, r.folder = next, true
			continue
		}
		var stat unix.Stat_t
		if r.err = unix.Lstat(locate(next), &stat); errors.Is(r.err, unix.EACCES) {
			return r
		} else if r.err != nil {
			r.real = path.Join(next, rest)
			return r
		}
		if stat.Mode&unix.S_IFMT != unix.S_IFLNK {
			r.real, r.folder = next, stat.Mode&unix.S_IFMT == unix.S_IFDIR
			if r.folder && folders != nil {
				folders[next] = true
			}
			continue
		}
		to, err := os.Readlink(locate(next))
		if err == nil && len(r.links) == 40 {
			err = unix.ELOOP
		}
		if err != nil {
			r.real, r.err = next, err
			return r
		}
		r.links = append(r.links, link{next, to})
		rest = to + "/" + rest
		if path.IsAbs(to) {
			r.real = "/"
		}
	}
	return r
}

// planted returns the first link on the route that lies in one of these folders.
func (r route) planted(writable []string) (string, bool) {
	for _, l := range r.links {
		if hostfs.WithinAny(l.at, writable) {
			return l.at, true
		}
	}
	return "", false
}
