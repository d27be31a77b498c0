package gitmeta

import (
	"bufio"
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"iter"
	"os"
	"path"
	"path/filepath"

	"github.com/mitten/mitten/internal/hostfs"
)

const (
	maxIndexBytes = 128 << 20
	maxBlobBytes  = 1 << 20

	// The layout of an index entry, from gitformat-index(5).
	statBytes       = 40
	modeOffset      = 24
	modeTypeMask    = 0o170000
	modeLink        = 0o120000
	flagExtended    = 0x4000
	flagIntentToAdd = 0x2000
)

// An Entry is what the index says about one file.
type Entry struct {
	// Seen reports that git recorded a file's timestamps. An entry made from a
	// hash alone, as by git update-index --cacheinfo, has none.
	Seen bool

	hash []byte
	link bool
}

// Tracks reports whether the index holds this file, or anything beneath this
// folder. In doubt, as with a split or damaged index, it reports false.
func (r Repo) Tracks(host *hostfs.Reader, workspaceRelative string) bool {
	return r.tracks(host, path.Clean(filepath.ToSlash(workspaceRelative)), true)
}

// TracksBeneath is Tracks without the folder itself, which would be a submodule.
func (r Repo) TracksBeneath(host *hostfs.Reader, dir string) bool { return r.tracks(host, dir, false) }

func (r Repo) tracks(host *hostfs.Reader, want string, itself bool) bool {
	// Names are sorted, and "0" is the byte after "/".
	beneath, past := []byte(want+"/"), want+"0"
	for name := range r.entries(host) {
		if want == "." || itself && string(name) == want || bytes.HasPrefix(name, beneath) {
			return true
		}
		if string(name) >= past {
			break
		}
	}
	return false
}

// Folders returns each folder for which [Repo.TracksBeneath] holds in a git folder, whichever hash its config names. The top is ".".
func Folders(host *hostfs.Reader, gitDir string) map[string]bool {
	found := map[string]bool{}
	for _, isSHA256 := range []bool{false, true} {
		for name := range (Repo{GitDir: gitDir, sha256: isSHA256}).entries(host) {
			if name[0] == '/' || bytes.HasPrefix(name, []byte("../")) { // no folder of the working tree
				continue
			}
			found["."] = true
			for at := bytes.LastIndexByte(name, '/'); at > 0 && !found[string(name[:at])]; at = bytes.LastIndexByte(name[:at], '/') {
				found[string(name[:at])] = true
			}
		}
	}
	return found
}

// Entries returns the index's entries whose names are wanted.
func (r Repo) Entries(host *hostfs.Reader, wanted func(name []byte) bool) map[string]Entry {
	found := map[string]Entry{}
	for name, e := range r.entries(host) {
		if wanted(name) {
			e.hash = bytes.Clone(e.hash)
			found[string(name)] = e
		}
	}
	return found
}

// Matches reports whether the file or link at path, whose folder is free of
// links, has the very content that the index records.
func (e Entry) Matches(host *hostfs.Reader, path string) bool {
	var content string
	var ok bool
	if e.link {
		target, err := os.Readlink(path)
		content, ok = target, err == nil
	} else {
		content, ok = ReadFile(host, path, maxBlobBytes)
	}
	h := sha1.New()
	if len(e.hash) == sha256.Size {
		h = sha256.New()
	}
	fmt.Fprintf(h, "blob %d\x00%s", len(content), content)
	return ok && bytes.Equal(h.Sum(nil), e.hash)
}

// entries streams the index, so that a look-up near its start reads little of
// it. What it yields is valid until the next step. Files that are only marked
// with git add -N are left out.
func (r Repo) entries(host *hostfs.Reader) iter.Seq2[[]byte, Entry] {
	return func(yield func([]byte, Entry) bool) {
		if r.GitDir == "" {
			return
		}
		f, _, ok := openRegular(host, filepath.Join(r.GitDir, "index"))
		if !ok {
			return
		}
		defer f.Close()
		ix, count := readIndex(f, r.sha256)
		for range count {
			e, intent, ok := ix.next()
			if !ok || !intent && !yield(ix.name, e) {
				return
			}
		}
	}
}

// Listing digests the files that an index lists, with their modes, contents and flags. It is "" if it lists none, or is damaged.
func Listing(index io.ReaderAt) string {
	for _, isSHA256 := range []bool{false, true} {
		ix, count := readIndex(io.NewSectionReader(index, 0, maxIndexBytes), isSHA256)
		sum, ok := sha256.New(), count > 0
		for ; ok && count > 0; count-- {
			_, _, ok = ix.next()
			for _, field := range [][]byte{ix.fixed[modeOffset:][:4], ix.fixed[statBytes:], ix.name, {0}} {
				sum.Write(field)
			}
		}
		if ok {
			return string(sum.Sum(nil))
		}
	}
	return ""
}

// readIndex reads the header. It finds no entries in what it does not know.
func readIndex(file io.Reader, isSHA256 bool) (ix *indexReader, count uint32) {
	ix = &indexReader{in: bufio.NewReaderSize(io.LimitReader(file, maxIndexBytes), 4*maxPath), fixed: make([]byte, statBytes+sha1.Size+2)}
	if isSHA256 {
		ix.fixed = make([]byte, statBytes+sha256.Size+2)
	}
	var header [12]byte
	_, err := io.ReadFull(ix.in, header[:])
	if ix.version = binary.BigEndian.Uint32(header[4:]); err != nil || string(header[:4]) != "DIRC" || ix.version < 2 || ix.version > 4 {
		return ix, 0
	}
	return ix, binary.BigEndian.Uint32(header[8:])
}

type indexReader struct {
	in      *bufio.Reader
	version uint32
	fixed   []byte // stat data, hash and flags
	name    []byte
}

func (ix *indexReader) next() (e Entry, intentToAdd, ok bool) {
	if _, err := io.ReadFull(ix.in, ix.fixed); err != nil {
		return e, false, false
	}
	size := len(ix.fixed)
	flags := binary.BigEndian.Uint16(ix.fixed[size-2:])
	e = Entry{
		Seen: binary.BigEndian.Uint64(ix.fixed) != 0 || binary.BigEndian.Uint64(ix.fixed[8:]) != 0,
		hash: ix.fixed[statBytes : size-2],
		link: binary.BigEndian.Uint32(ix.fixed[modeOffset:])&modeTypeMask == modeLink,
	}
	if flags&flagExtended != 0 {
		var more [2]byte
		if _, err := io.ReadFull(ix.in, more[:]); err != nil {
			return e, false, false
		}
		intentToAdd = binary.BigEndian.Uint16(more[:])&flagIntentToAdd != 0
		size += len(more)
	}
	keep := 0
	if ix.version == 4 {
		// A name is stored as a change to the end of the one before.
		keep = len(ix.name) - ix.varint()
	}
	suffix, err := ix.in.ReadSlice(0)
	if err != nil || keep < 0 {
		return e, false, false
	}
	ix.name = append(ix.name[:keep], suffix[:len(suffix)-1]...)
	if ix.version < 4 {
		_, err = ix.in.Discard(-(size + len(suffix)) & 7)
	}
	return e, intentToAdd, err == nil && len(ix.name) > 0 && int(flags&0xfff) == min(len(ix.name), 0xfff) && len(ix.name) <= maxPath
}

// varint reads git's offset encoding. On failure it returns a number larger
// than any name is long.
func (ix *indexReader) varint() int {
	n := 0
	for n <= maxPath {
		c, err := ix.in.ReadByte()
		if err != nil {
			break
		}
		n = n<<7 | int(c&0x7f)
		if c&0x80 == 0 {
			return n
		}
		n++
	}
	return maxPath + 1
}
