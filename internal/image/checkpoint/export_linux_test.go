//go:build amd64 || arm64

package checkpoint

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/image/owners"
)

func TestAnImportSharesOnlyAnImageThatWasPulled(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	b := newBench(t, s, layer.Base{})
	b.edit(edit{Write: map[string]int{"/bin/sh": 1 << 20, "/bin/gone": 1}})
	image := b.asImage()
	b = newBench(t, s, image)
	want := b.edit(edit{Write: map[string]int{"/app/new": 1}, Remove: []string{"/bin/gone"}})
	c := b.save("ready")
	c.Env = []string{"CI=1"}
	var file bytes.Buffer
	check(t, s.Export(t.Context(), c, &file))

	shares := func(o ImportOptions) bool {
		t.Helper()
		got, err := s.Import(t.Context(), bytes.NewReader(file.Bytes()), o)
		check(t, err)
		if diff := cmp.Diff(want, filesOf(t, s, got.Base)) + cmp.Diff(portable(c.Base), portable(got.Base)) + cmp.Diff(c.Env, got.Env); diff != "" || got.ID == c.ID {
			t.Errorf("%s: %s", got.ID, diff)
		}
		return slices.Equal(got.Base.Layers[:got.Base.ImageLayers], image.Layers)
	}
	if shares(ImportOptions{User: "bob"}) {
		t.Error("it took another checkpoint's layers for its image")
	}
	pulled := image
	pulled.Image = "example.com/private"
	record, _ := json.Marshal(map[string]any{"version": 1, "base": pulled})
	check(t, errors.Join(os.Mkdir(filepath.Join(s.State, "images"), 0o700), os.WriteFile(filepath.Join(s.State, "images/tiny.json"), record, 0o600)))
	if !shares(ImportOptions{User: "bob", Name: "again", Room: 100 << 10}) {
		t.Error("it did not share the local image")
	}
	refusal := errors.New("not that image")
	only := func(allowed string) func(string) error {
		return func(image string) error { return map[bool]error{false: refusal}[image == allowed] }
	}
	if shares(ImportOptions{User: "eve", Allow: only(image.Image)}) {
		t.Error("its id got it an image that is not allowed")
	}
	for want, o := range map[error]ImportOptions{ErrExists: {User: "bob"}, refusal: {Allow: only("")}, ErrLimit: {Room: 100 << 10, Allow: only(image.Image)}} {
		if _, err := s.Import(t.Context(), bytes.NewReader(file.Bytes()), o); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

func numbers(all ...int64) string {
	data, _ := binary.Append(nil, binary.BigEndian, all)
	return string(data)
}

func item(depth int, name string, mode int, more string) string {
	text := fmt.Sprintf(`{"Depth":%d,"Name":%q,"Mode":%d%s}`, depth, encoded(name), mode, more)
	return numbers(int64(len(text))) + text
}

func encoded(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func regular(depth int, name, more string) string {
	return item(depth, name, unix.S_IFREG|0o6755, `,"Size":2`+more) + numbers(0, 2) + "hi" + numbers(0, 0)
}

var top = item(0, "", unix.S_IFDIR, "")

// forged is an exported file with these entries as its changes.
func forged(manifest, entries string) string {
	file := bytes.NewBufferString(magic + "1\n" + manifest + "\n")
	packed, sum := gzip.NewWriter(file), sha256.Sum256([]byte(manifest))
	_, _ = packed.Write([]byte(string(sum[:]) + entries + numbers(0)))
	_ = packed.Close()
	return file.String()
}

// badFiles maps each to what its refusal says. A link in them leads to outside.
func badFiles(outside string) map[string]string {
	good, link := forged("{}", top+regular(1, "f", "")), item(1, "out", unix.S_IFLNK, `,"Target":"`+encoded(outside)+`"`)
	flipped := []byte(good)
	flipped[len(flipped)-6]++
	return map[string]string{
		"":                       "not one that Mitten exported",
		magic + "2\n{}\n":        `format "2"`,
		magic + "1\n{":           "cut short",
		good[:len(good)-3]:       "cut short",
		string(flipped):          "checksum",
		good + "trailing bytes.": "header",
		strings.Replace(good, "{}", `{"name":"x"}`, 1):                    "manifest is damaged",
		forged(`{"name":"../x"}`, top):                                    "name",
		forged(`{"env":["A"]}`, top):                                      "no variable",
		forged(`{"base":{"workdir":"/proc"}}`, top):                       "cannot hold a workspace",
		forged(`{"base":{"image":"a\u001b","image_id":"sha256:0"}}`, top): "no image",
		forged("{}", ""): "no folder",
		forged("{}", top+item(1, "home", unix.S_IFLNK, `,"Target":"`+encoded(outside)+`"`)): "home is no folder",

		forged("{}", top+top):                                                  "lies in no folder",
		forged("{}", top+regular(1, "..", "")):                                 "no file can have the name",
		forged("{}", top+link+regular(1, "out/f", "")):                         "no file can have the name",
		forged("{}", top+link+regular(2, "f", "")):                             "lies in no folder",
		forged("{}", top+link+regular(1, "out", "")):                           "file exists",
		forged("{}", top+link+item(1, "out", unix.S_IFDIR, "")):                "file exists",
		forged("{}", top+item(1, "f", unix.S_IFREG, `,"Again":true`)):          "hard link to nothing",
		forged("{}", top+item(1, "disk", unix.S_IFBLK, "")):                    "no file has the mode",
		forged("{}", top+item(1, "f", unix.S_IFREG, "")+numbers(1<<62, 1<<62)): "outside it",
		forged("{}", top+numbers(1<<40)):                                       "more than 1048576 bytes",
	}
}

func TestABadFileIsRefusedAndLeavesNothing(t *testing.T) {
	t.Parallel()
	s, outside := newStore(t), t.TempDir()
	for file, want := range badFiles(outside) {
		if _, err := s.Import(t.Context(), strings.NewReader(file), ImportOptions{}); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	list, _ := s.List("")
	layers, _ := os.ReadDir(s.layers().Folder())
	if made, _ := os.ReadDir(outside); len(list)+len(layers)+len(made) > 0 {
		t.Errorf("left %v, %v and %v", list, layers, made)
	}
}

func TestAnImportTakesNoLayersPrivilegesOrOwnersAsGiven(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	attrs := fmt.Sprintf(`,"UID":7,"Attrs":[{"Name":%q,"Value":"eA=="},{"Name":%q,"Value":"eA=="}]`, encoded("user.overlay.metacopy"), encoded("user.kept"))
	c, err := s.Import(t.Context(), strings.NewReader(forged(`{"base":{"layers":["../.."],"image_layers":1,"owners":"1:1+0:0"}}`, top+regular(1, "f", attrs))), ImportOptions{})
	check(t, err)
	ids := owners.Find()
	if len(c.Base.Layers) != 1 || c.Base.ImageLayers != 0 || c.Base.Owners != ids.Key() {
		t.Fatalf("its base is %+v", c.Base)
	}
	var st unix.Stat_t
	file, list := filepath.Join(s.layers().Folder(), c.Base.Layers[0], "f"), make([]byte, 100)
	size, err := unix.Listxattr(file, list)
	check(t, errors.Join(err, unix.Stat(file, &st)))
	owner := map[bool]int{true: ids.FirstUID + 6, false: ids.UID}[ids.Real()]
	if st.Mode != unix.S_IFREG|0o755 || int(st.Uid) != owner || !bytes.Contains(list, []byte("user.kept")) || bytes.Contains(list, []byte("overlay")) {
		t.Errorf("mode %o, owner %d, attributes %q", st.Mode, st.Uid, list[:size])
	}
}
