//go:build amd64 || arm64

package checkpoint

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/image/checkpoint/tree"
)

// framed makes a stream of lines, so that a change to an entry need not also get its length right. A line
// that starts with { is an entry. One with = is a stretch, at the offset that its next byte gives, and = alone ends a file.
func framed(lines string) (stream string) {
	for line := range strings.SplitSeq(lines, "\n") {
		switch {
		case strings.HasPrefix(line, "{"):
			stream += numbers(int64(len(line))) + line
		case line == "=":
			stream += numbers(0, 0)
		case strings.HasPrefix(line, "="):
			stream += numbers(int64(line[1]), int64(len(line)-2)) + line[2:]
		default:
			stream += line
		}
	}
	return stream
}

// listing describes each file beneath a folder, with the start of its content.
func listing(t *testing.T, dir string) map[string]string {
	all := map[string]string{}
	check(t, filepath.Walk(dir, func(file string, info fs.FileInfo, err error) error {
		if err != nil || file == dir {
			return err
		}
		target, _ := os.Readlink(file)
		all[file[len(dir):]] = fmt.Sprint(info.Mode(), target)
		if !info.IsDir() && info.Mode()&(fs.ModeSetuid|fs.ModeSetgid) != 0 {
			t.Errorf("%s has the mode %v", file, info.Mode())
		}
		if !info.Mode().IsRegular() {
			return nil
		}
		opened, err := os.Open(file)
		if err != nil {
			return err
		}
		defer opened.Close()
		start, err := io.ReadAll(io.LimitReader(opened, 1<<12))
		all[file[len(dir):]] += fmt.Sprintf("%d %q", info.Size(), start)
		return err
	}))
	return all
}

// FuzzImport runs the worker's part in this process, where nothing else would keep it in its folder.
// What it accepts must come back the same from an export.
func FuzzImport(f *testing.F) {
	line := func(depth int, name string, mode int, more string) string {
		return item(depth, name, mode, more)[8:] + "\n"
	}
	file := func(depth int, name, more string) string {
		return line(depth, name, unix.S_IFREG|0o6755, `,"Size":99`+more) + "=\x00hi\n=Athere\n=\n"
	}
	top, link := line(0, "", unix.S_IFDIR, ""), line(1, "out", unix.S_IFLNK|0o777, `,"Inode":1,"Target":"`+encoded("../canary")+`"`)
	attrs := `,"Attrs":[{"Name":"` + encoded("user.a") + `","Value":"eQ=="}],"Times":[{"Sec":1},{"Sec":2,"Nsec":3}]`
	f.Add("{}", top+line(1, "d", unix.S_IFDIR|0o755, `,"Opaque":true`+attrs)+file(2, "f", `,"Inode":2`)+line(1, "g", unix.S_IFREG, `,"Inode":2,"Again":true`))
	f.Add(`{"env":["A=1"],"base":{"image_id":"sha256:0","workdir":"/app"}}`, top+numbers(0)+"\n"+top+line(1, "gone", unix.S_IFCHR, "")+line(1, "pipe", unix.S_IFIFO|0o600, ""))
	f.Add("{}", top+link+file(1, "out", ""))
	f.Add("{}", top+link+line(1, "again", unix.S_IFREG|0o777, `,"Inode":1,"Again":true`))
	f.Fuzz(func(t *testing.T, manifest, entries string) {
		dir := t.TempDir()
		defer func() { check(t, hostfs.RemoveTree(dir)) }()
		canary := filepath.Join(dir, "canary")
		check(t, os.WriteFile(canary, []byte("canary"), 0o600))
		var before, after unix.Stat_t
		check(t, unix.Stat(canary, &before))
		in := bufio.NewReader(strings.NewReader(forged(manifest, framed(entries))))
		m, text, refusal := readManifest(in)
		if refusal == nil {
			refusal = decode(importRequest{Manifest: text, HasImage: m.Base.ImageID != "", Room: 1 << 20}, in, dir)
		}
		made, _ := os.ReadDir(dir)
		made = slices.DeleteFunc(made, func(e os.DirEntry) bool { return e.Name() == imageDir || e.Name() == changesDir })
		if err := unix.Stat(canary, &after); err != nil || after != before || len(made) != 1 {
			t.Errorf("it reached outside: %v, %v", made, err)
		}
		if refusal != nil {
			return
		}
		first, second := filepath.Join(dir, changesDir), filepath.Join(dir, "second")
		var stream bytes.Buffer
		scanned, err := tree.Scan(first, math.MaxInt64)
		if err == nil {
			err = scanned.Encode(&stream)
		}
		if errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0 { // a worker is root in its namespace
			return
		}
		check(t, err)
		check(t, (&tree.Decoder{From: &stream, Room: 1 << 30}).Decode(tree.Target{Dir: second}))
		if diff := cmp.Diff(listing(t, first), listing(t, second)); diff != "" {
			t.Error(diff)
		}
	})
}
