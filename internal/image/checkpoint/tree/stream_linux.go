//go:build amd64 || arm64

package tree

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// A stream is a tree's entries, each as its length and its JSON, and then a length of 0. A file's entry is
// followed by its stretches, each as offset, length and bytes, and then an empty one. Numbers are 64 bits, big-endian.
//
// Package archive/tar cannot write holes, and this form has no way to spell a path that leads out.

const maxEntry = 1 << 20

// Encode writes a tree as a stream.
func (n *Node) Encode(w io.Writer) error { return encode(w, n.walk) }

func encode(w io.Writer, walk func(visit func(entry, *os.File) error) error) error {
	put := func(numbers ...int64) error { return binary.Write(w, binary.BigEndian, numbers) }
	err := walk(func(e entry, content *os.File) error {
		text, _ := json.Marshal(e) // plain data always encodes
		if len(text) > maxEntry {
			return fmt.Errorf("the attributes of %.80q take more than %d bytes", e.Name, maxEntry)
		}
		if _, err := w.Write(append(binary.BigEndian.AppendUint64(nil, uint64(len(text))), text...)); err != nil || !e.hasContent() {
			return err
		}
		err := extents(content, e.Size, func(offset, length int64) error {
			if err := put(offset, length); err != nil {
				return err
			}
			_, err := io.CopyN(w, content, length)
			return err
		})
		if err != nil {
			return err
		}
		return put(0, 0)
	})
	if err != nil {
		return err
	}
	return put(0)
}

// ErrFull is for streams that hold more than a [Decoder] has room for.
var ErrFull = errors.New("there is no room for its files")

// A Decoder reads streams that may be hostile.
type Decoder struct {
	From io.Reader
	// Room is how many more bytes they may take on the disk.
	Room int64
}

const block = 4096

// Decode writes the next stream to a folder. It drops a file's set-user-ID and set-group-ID bits.
func (d *Decoder) Decode(to Target) error {
	return d.decode(&builder{Target: to, inodes: map[int]string{}}, unix.S_ISUID|unix.S_ISGID)
}

func (d *Decoder) decode(b *builder, droppedBits uint32) error {
	err := d.each(func(e entry) error {
		if !e.isFolder() {
			e.Mode &^= droppedBits
		}
		if !e.hasContent() {
			return b.add(e, nil)
		}
		return b.addFile(e, func(file *os.File) error {
			return d.stretches(e, func(offset, length int64) error { return copyAt(file, offset, d.From, length) })
		})
	})
	if err != nil {
		return err
	} else if b.count == 0 {
		return errors.New("it holds no folder")
	}
	return b.leave(0)
}

// Skip reads past the next stream.
func (d *Decoder) Skip() error {
	return d.each(func(e entry) error {
		if !e.hasContent() {
			return nil
		}
		return d.stretches(e, func(_, length int64) error {
			_, err := io.CopyN(io.Discard, d.From, length)
			return err
		})
	})
}

func (d *Decoder) each(use func(entry) error) error {
	for {
		var length uint64
		if err := binary.Read(d.From, binary.BigEndian, &length); err != nil || length == 0 {
			return err
		} else if length > maxEntry {
			return fmt.Errorf("an entry takes more than %d bytes", maxEntry)
		}
		var e entry
		text := make([]byte, length)
		if _, err := io.ReadFull(d.From, text); err != nil {
			return err
		} else if err := json.Unmarshal(text, &e); err != nil {
			return err
		} else if err := d.take(int64(length)); err != nil {
			return err
		} else if err := use(e); err != nil {
			return err
		}
	}
}

func (d *Decoder) stretches(e entry, use func(offset, length int64) error) error {
	for end := int64(0); ; {
		var s struct{ Offset, Length int64 }
		if err := binary.Read(d.From, binary.BigEndian, &s); err != nil || s.Length == 0 {
			return err
		} else if s.Offset < end || s.Length < 0 || s.Offset > e.Size || s.Length > e.Size-s.Offset {
			return errors.New("its content lies outside it")
		} else if err := d.take(s.Length); err != nil {
			return err
		} else if err := use(s.Offset, s.Length); err != nil {
			return err
		}
		end = s.Offset + s.Length
	}
}

// take counts at least a block, which is what a byte can cost.
func (d *Decoder) take(bytes int64) error {
	if bytes = max(bytes, block); bytes > d.Room {
		return ErrFull
	}
	d.Room -= bytes
	return nil
}
