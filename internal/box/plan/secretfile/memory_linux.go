package secretfile

import (
	"bytes"
	"encoding/binary"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/hostfs"
)

// A saved tree is treeVersion, then each folder as three fields (its path,
// candidates and subfolders) and its numbers. Paths need not be UTF-8. A folder
// that is missing from the file is listed anew, so a file cut short does no harm.
const (
	treeVersion  = "mitten tree 1\n"
	maxTreeBytes = 64 << 20
)

// load reports whether an earlier run's walk was there to take over.
func (t *tree) load() bool {
	file, err := os.Open(t.file)
	if err != nil {
		return false
	}
	defer file.Close()
	var saved bytes.Buffer
	if _, err := io.Copy(&saved, io.LimitReader(file, maxTreeBytes)); err != nil {
		return false
	}
	data, ok := bytes.CutPrefix(saved.Bytes(), []byte(treeVersion))
	number := func() uint64 {
		n, size := binary.Uvarint(data)
		if ok = ok && size > 0; ok {
			data = data[size:]
		}
		return n
	}
	field := func() (text string) {
		size := number()
		if ok = ok && size <= uint64(len(data)); ok {
			text, data = string(data[:size]), data[size:]
		}
		return text
	}
	list := func() []string { return strings.FieldsFunc(field(), func(r rune) bool { return r == 0 }) }
	t.folders = make(map[string]*folder, len(data)/64)
	for ok {
		dir, f := field(), &folder{names: list(), subs: list(), entries: int(number()), repo: number() == 1}
		f.stamp = Stamp{kind: unix.S_IFDIR, device: number(), inode: number(), size: int64(number()), modified: int64(number()), changed: int64(number())}
		if ok {
			t.folders[dir] = f
		}
	}
	return t.folders[""] != nil && t.walk(func(dir string, _ int) (*folder, error) {
		if f := t.folders[dir]; f != nil {
			return f, nil
		}
		return t.look(dir, maxEntries)
	}) == nil
}

// save only saves the next run time, so a failure goes unreported.
func (t *tree) save() {
	if t.file == "" {
		return
	}
	data := []byte(treeVersion)
	for dir, f := range t.folders {
		for _, field := range []string{dir, strings.Join(f.names, "\x00"), strings.Join(f.subs, "\x00")} {
			data = append(binary.AppendUvarint(data, uint64(len(field))), field...)
		}
		repo, st := uint64(0), f.stamp
		if f.repo {
			repo = 1
		}
		for _, n := range []uint64{uint64(f.entries), repo, st.device, st.inode, uint64(st.size), uint64(st.modified), uint64(st.changed)} {
			data = binary.AppendUvarint(data, n)
		}
	}
	if held, err := hostfs.LockFile(t.file + ".lock"); err == nil {
		defer held.Close()
		_ = replace(t.file, data)
	}
}
