// Package imagetest makes images for tests. Each function returns a reference to a file that lasts as long as the test.
package imagetest

import (
	"archive/tar"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"
)

// An Entry is one member of a layer.
type Entry struct {
	tar.Header
	Body string
}

// Time is when an entry was last changed, unless it says otherwise.
var Time = time.Date(2020, 1, 2, 3, 4, 5, 0, time.UTC)

// File returns a regular file of root's.
func File(name, body string, mode int64) Entry {
	return Entry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: mode}, body}
}

// Dir returns a folder of root's.
func Dir(name string, mode int64) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: mode}}
}

// Symlink returns a symbolic link.
func Symlink(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777}}
}

// Link returns a hard link.
func Link(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target}}
}

// Owned gives the entry a user and a group.
func (e Entry) Owned(uid, gid int) Entry {
	e.Uid, e.Gid = uid, gid
	return e
}

// Layer returns the entries as a tar.
func Layer(t testing.TB, entries ...Entry) []byte {
	t.Helper()
	var layer bytes.Buffer
	w := tar.NewWriter(&layer)
	for _, e := range entries {
		e.Size, e.ModTime = int64(len(e.Body)), cmp.Or(e.ModTime, Time)
		must(t, w.WriteHeader(&e.Header))
		_, err := w.Write([]byte(e.Body))
		must(t, err)
	}
	must(t, w.Close())
	return layer.Bytes()
}

// An Image is layers, from the bottom up, and what its config says.
type Image struct {
	Layers          [][]byte
	Env             []string
	WorkingDir      string
	Entrypoint, Cmd []string
}

// Config returns the image's config, for this machine.
func (i Image) Config() []byte {
	ids := []string{}
	for _, layer := range i.Layers {
		ids = append(ids, fmt.Sprintf("sha256:%x", sha256.Sum256(layer)))
	}
	config, _ := json.Marshal(map[string]any{
		"os": "linux", "architecture": runtime.GOARCH,
		"config": map[string]any{"Env": i.Env, "WorkingDir": i.WorkingDir, "Entrypoint": i.Entrypoint, "Cmd": i.Cmd},
		"rootfs": map[string]any{"type": "layers", "diff_ids": ids},
	})
	return config
}

// Archive writes the image as docker save would, and returns its docker-archive: reference.
func (i Image) Archive(t testing.TB) string {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "image.tar"))
	must(t, err)
	w := tar.NewWriter(file)
	add := func(name string, data []byte) string {
		must(t, w.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(data))}))
		_, err := w.Write(data)
		must(t, err)
		return name
	}
	layers := []string{}
	for n, layer := range i.Layers {
		layers = append(layers, add(fmt.Sprintf("%d.tar", n), layer))
	}
	manifest, _ := json.Marshal([]any{map[string]any{"Config": add("config.json", i.Config()), "Layers": layers}})
	add("manifest.json", manifest)
	must(t, w.Close())
	must(t, file.Close())
	return "docker-archive:" + file.Name()
}

const searchPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// TinyImage has BusyBox's programs and bash in /usr/bin, with /bin a link to it; the users root and user (1000,
// at /home/user); the variable IMAGE=tiny; and the working folder /app, which holds hello.txt. more is a second layer.
func TinyImage(t testing.TB, more ...Entry) Image {
	t.Helper()
	entries := []Entry{
		Dir("usr", 0o755), Dir("usr/bin", 0o755), Symlink("bin", "usr/bin"), Dir("etc", 0o755), Dir("root", 0o700), Dir("tmp", 0o1777),
		Dir("home", 0o755), Dir("home/user", 0o755).Owned(1000, 1000), Dir("app", 0o755), File("app/hello.txt", "hello\n", 0o644),
		File("etc/passwd", "root:x:0:0:root:/root:/bin/bash\nuser:x:1000:1000::/home/user:/bin/sh\n", 0o644),
		File("etc/group", "root:x:0:\nuser:x:1000:\n", 0o644),
		File("usr/bin/busybox", string(read(t, "/bin/busybox", "busybox-static")), 0o755),
		File("usr/bin/bash", string(read(t, "/bin/bash-static", "bash-static")), 0o755),
	}
	programs, err := exec.Command("/bin/busybox", "--list").Output()
	must(t, err)
	for _, name := range strings.Fields(string(programs)) {
		if name != "busybox" {
			entries = append(entries, Symlink("usr/bin/"+name, "busybox"))
		}
	}
	return with(t, Image{Layers: [][]byte{Layer(t, entries...)}, Env: []string{searchPath, "IMAGE=tiny"}, WorkingDir: "/app"}, more)
}

// Tiny is the archive of [TinyImage].
func Tiny(t testing.TB, more ...Entry) string {
	t.Helper()
	return TinyImage(t, more...).Archive(t)
}

// Bare has no shell, no /etc, no variables and no working folder: only /hello.txt, and BusyBox as /echo and /cat.
func Bare(t testing.TB, more ...Entry) string {
	t.Helper()
	layer := Layer(t, File("hello.txt", "hello\n", 0o644), File("echo", string(read(t, "/bin/busybox", "busybox-static")), 0o755), Link("cat", "echo"))
	return with(t, Image{Layers: [][]byte{layer}}, more).Archive(t)
}

// DebianImage is Debian 12 with apt, python3, pip and git, which scripts/test makes. It takes seconds to unpack.
func DebianImage(t testing.TB, more ...Entry) Image {
	t.Helper()
	return with(t, Image{Layers: [][]byte{read(t, os.Getenv("MITTEN_TEST_DEBIAN"), "$MITTEN_TEST_DEBIAN, from scripts/test")}, Env: []string{searchPath}}, more)
}

// Debian is the archive of [DebianImage].
func Debian(t testing.TB, more ...Entry) string {
	t.Helper()
	return DebianImage(t, more...).Archive(t)
}

func with(t testing.TB, image Image, more []Entry) Image {
	t.Helper()
	if len(more) > 0 {
		image.Layers = append(image.Layers, Layer(t, more...))
	}
	return image
}

func read(t testing.TB, file, source string) []byte {
	t.Helper()
	data, err := os.ReadFile(file)
	if os.IsNotExist(err) {
		t.Skipf("needs %s", source)
	}
	must(t, err)
	return data
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
