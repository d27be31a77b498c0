//go:build unix

package gitmeta

import (
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/hostfs"
)

func TestIndexFormats(t *testing.T) {
	long := "a/" + strings.Repeat("x", 200)
	for _, format := range []string{"sha1", "sha256"} {
		for _, version := range []string{"2", "3", "4"} {
			t.Run(format+"/v"+version, func(t *testing.T) {
				ws := tempDir(t)
				for _, name := range []string{".env", "a.b", "a/b/c", long, "a0", "café", "z"} {
					write(t, ws+"/"+name, name)
				}
				link(t, "z", ws+"/.env.link")
				newRepo(t, ws, "--object-format="+format)
				write(t, ws+"/.env.later", "")
				if version != "2" {
					git(t, ws, "add", "-N", ".env.later")
				}
				git(t, ws, "update-index", "--index-version", version)
				git(t, ws, "update-index", "--add", "--cacheinfo", "100644,"+git(t, ws, "rev-parse", ":z")+",.env.forged")

				r := Inspect(new(hostfs.Reader), ws, nothingElse)
				for name, want := range map[string]bool{
					".": true, ".env": true, "a": true, "a/": true, "a/b": true, "./a/b/c": true, long: true, "a0": true, "café": true, "z": true,
					".en": false, ".env.later": false, "a/c": false, "a/b/c/d": false, "zz": false, "../z": false, "/z": false,
				} {
					if got := r.Tracks(new(hostfs.Reader), name); got != want {
						t.Errorf("Tracks(new(hostfs.Reader), %q) = %v", name, got)
					}
				}
				e := r.Entries(new(hostfs.Reader), func(name []byte) bool { return strings.HasPrefix(string(name), ".env") })
				if len(e) != 3 || !e[".env"].Seen || e[".env.forged"].Seen {
					t.Errorf("entries: %+v", e)
				}
				if !e[".env"].Matches(new(hostfs.Reader), ws+"/.env") || !e[".env.link"].Matches(new(hostfs.Reader), ws+"/.env.link") || !e[".env.forged"].Matches(new(hostfs.Reader), ws+"/z") {
					t.Error("an unchanged file does not match")
				}
				if e[".env"].Matches(new(hostfs.Reader), ws+"/z") || e[".env.forged"].Matches(new(hostfs.Reader), ws+"/.env.link") || (Entry{}).Matches(new(hostfs.Reader), ws+"/z") {
					t.Error("another file matches")
				}
			})
		}
	}
}

func TestDamagedIndex(t *testing.T) {
	for _, version := range []string{"2", "4"} {
		ws := tempDir(t)
		write(t, ws+"/z", "")
		git(t, newRepo(t, ws), "update-index", "--index-version", version)
		r := Inspect(new(hostfs.Reader), ws, nothingElse)
		good, err := os.ReadFile(ws + "/.git/index")
		must(t, err)
		if !r.Tracks(new(hostfs.Reader), "z") {
			t.Fatal("z is not tracked to begin with")
		}
		for i := range 160 {
			spoiled := []byte(string(good))
			spoiled[i] = 0xff
			for _, data := range [][]byte{good[:i], spoiled} {
				write(t, ws+"/.git/index", string(data))
				if r.Tracks(new(hostfs.Reader), "y") {
					t.Errorf("damage at byte %d invented a file", i)
				}
			}
		}
		write(t, ws+"/.git/index", "DIRC\x00\x00\x00\x02\xff\xff\xff\xff")
		must(t, os.Truncate(ws+"/.git/index", 1<<32))
		if r.Tracks(new(hostfs.Reader), ".") {
			t.Error("an index of zeros tracks something")
		}
	}
}

// An index that is cut short yields the same names as far as it goes, and no look-up finds a name that it lacks.
func FuzzIndex(f *testing.F) {
	entry := func(flags uint16, rest string) string {
		return strings.Repeat("\x01", statBytes+20) + string([]byte{byte(flags >> 8), byte(flags)}) + rest
	}
	f.Add([]byte("DIRC\x00\x00\x00\x02\x00\x00\x00\x02"+entry(1, "a\x00")+entry(3, "b/c\x00\x00\x00\x00\x00\x00\x00")), uint16(80), "b")
	f.Add([]byte("DIRC\x00\x00\x00\x03\x00\x00\x00\x01"+entry(flagExtended|7, "\x20\x00.env.id\x00")), uint16(75), ".env.id")
	f.Add([]byte("DIRC\x00\x00\x00\x04\xff\xff\xff\xff"+entry(3, "\x00a/b\x00")+entry(3, "\x01c\x00")+entry(1, "\x80\x00d\x00")), uint16(100), "a/c")
	r := Repo{GitDir: f.TempDir()}
	f.Fuzz(func(t *testing.T, index []byte, cut uint16, wanted string) {
		read := func(index []byte) (names []string) {
			must(t, os.WriteFile(r.GitDir+"/index", index, 0o600))
			for name := range r.entries(new(hostfs.Reader)) {
				if names = append(names, string(name)); len(name) == 0 || len(name) > maxPath || slices.Contains(name, 0) {
					t.Errorf("it yields %q", name)
				}
			}
			return names
		}
		part, whole := read(index[:min(int(cut), len(index))]), read(index)
		if len(part) > len(whole) || !slices.Equal(part, whole[:len(part)]) || len(whole) > len(index)/statBytes {
			t.Errorf("a part holds %q, and the whole %q", part, whole)
		}
		wanted = path.Clean(wanted)
		holds := func(name string) bool { return wanted == "." || strings.HasPrefix(name+"/", wanted+"/") }
		if r.Tracks(new(hostfs.Reader), wanted) && !slices.ContainsFunc(whole, holds) {
			t.Errorf("%q is found among %q", wanted, whole)
		}
	})
}
