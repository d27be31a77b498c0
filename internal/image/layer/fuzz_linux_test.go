package layer_test

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	it "github.com/mitten/mitten/internal/image/imagetest"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/image/worker"
)

// layersOf reads three bytes as an entry: its kind, its name and a link's target. Bytes of a tar would
// seldom get past its checksums, and the worker that unpacks it gives the fuzzer no coverage to steer by.
func layersOf(script []byte) (lower, upper []it.Entry) {
	names := []string{"a", "b", "a/a", "a/b", "b/a", "a/b/c", "/a", "../a", "a/../../b", "a/./b", ".", "/.", "..", "../../canary", "c", "a/c"}
	for ; len(script) >= 3 && len(lower)+len(upper) < 24; script = script[3:] {
		name, target := names[int(script[1])%len(names)], names[int(script[2])%len(names)]
		e := []it.Entry{
			it.File(name, fmt.Sprint("file ", len(script)), 0o6777), it.Dir(name, 0o755), it.Symlink(name, target), it.Link(name, target),
			file(path.Dir(name)+"/.wh."+path.Base(target), ""), file(name+"/.wh..wh..opq", ""), special(name, tar.TypeChar), it.Dir(name, 0),
		}[script[0]%8]
		if script[0]&8 == 0 {
			lower = append(lower, e)
		} else {
			upper = append(upper, e)
		}
	}
	return lower, upper
}

var readFile = worker.Define("read", func(name string, _ io.Reader, _ io.Writer) (string, error) {
	text, err := os.ReadFile(name)
	return string(text), err
})

func FuzzUnpack(f *testing.F) {
	f.Add([]byte{2, 0, 11, 12, 2, 0, 8, 3, 0})
	f.Add([]byte{7, 0, 0, 0, 3, 0, 13, 10, 0, 11, 1, 3, 14, 14, 0, 8, 15, 0})
	f.Add([]byte{2, 3, 13, 13, 3, 0, 11, 0, 3, 8, 5, 0})
	f.Fuzz(func(t *testing.T, script []byte) {
		s := newStore(t)
		canary := filepath.Join(s.State, "canary")
		if err := os.WriteFile(canary, []byte("canary"), 0o600); err != nil {
			t.Fatal(err)
		}
		stored := []worker.Folder{{Path: s.Folder(), At: "/l"}}
		lower, upper := layersOf(script)
		var names []string
		before := map[string]seen{}
		for i, entries := range [][]it.Entry{lower, upper} {
			name := fmt.Sprint(i)
			err := s.Unpack(t.Context(), name, names, bytes.NewReader(it.Layer(t, entries...)), &layer.Budget{Bytes: 1 << 20, Entries: 1000})
			if err == nil {
				names = append(names, name)
			}
			if have, _ := os.ReadDir(s.Folder()); len(have) != len(names) || s.Has(name) != (err == nil) || err != nil && strings.Contains(err.Error(), "without an answer") {
				t.Fatalf("got %v, and the store holds %v", err, have)
			}
			all, failed := look.Run(t.Context(), worker.View{Folders: stored}, "/l")
			if failed != nil {
				t.Fatal(failed)
			}
			for file, is := range all {
				if is.Mode&unix.S_ISUID != 0 || strings.HasPrefix(path.Base(file), ".wh.") {
					t.Errorf("it keeps %s, with the mode %o", file, is.Mode)
				}
			}
			now := maps.Clone(all)
			if maps.DeleteFunc(now, func(file string, _ seen) bool { return strings.HasPrefix(file, "l/"+name) }); !maps.Equal(now, before) {
				t.Errorf("the layer below was %v, and is %v", before, now)
			}
			before = all
			if err != nil || len(entries) == 0 {
				continue
			}
			// A sandbox finds the last file under the name that the tar gave it, unless it replaced a link on the way there.
			if last := entries[len(entries)-1]; last.Body != "" && path.Clean("/"+last.Name) != "/" {
				view := worker.View{Folders: stored, Root: &worker.Overlay{Dir: "/l", Lower: names}}
				if got, err := readFile.Run(t.Context(), view, path.Clean("/"+last.Name)); got != last.Body && !strings.Contains(fmt.Sprint(err), unix.ENOTDIR.Error()) {
					t.Errorf("%s holds %q, want %q: %v", last.Name, got, last.Body, err)
				}
			}
		}
		beside, _ := os.ReadDir(s.State)
		beside = slices.DeleteFunc(beside, func(e fs.DirEntry) bool { return strings.HasPrefix(e.Name(), filepath.Base(s.Folder())) })
		if text, _ := os.ReadFile(canary); string(text) != "canary" || len(beside) != 1 {
			t.Errorf("it reached outside: %q, %v", text, beside)
		}
	})
}
