// Package journal is the format in which a sandbox writes down what it is about to change.
//
// A journal holds no operations. It says what lay at each path before the first change to it, and what
// each file held before it first lost that. Both are written beforehand, so a kill at any point loses
// nothing, and neither depends on whether the change then succeeded.
package journal

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"iter"
)

// The types of file, as in a [State]'s mode.
const (
	Folder  = 0o040000
	Regular = 0o100000
	Symlink = 0o120000
	Socket  = 0o140000
	FIFO    = 0o010000
)

// An ID names a file under any of its names. Inode numbers are reused at once, hence the birth time.
type ID struct {
	Device, Inode uint64
	Born          int64
}

// A Version changes with a file's content. It leaves out the device, whose number may change at a restart.
type Version struct {
	Inode                uint64
	Born, Modified, Size int64
}

// State is what lies at a path. The zero State is nothing.
type State struct {
	ID
	Mode, Links    uint32
	Modified, Size int64
	// Target is a symbolic link's.
	Target string
}

// Type is 0 for nothing.
func (s State) Type() uint32 { return s.Mode & 0o170000 }

// Version is that of the file's content.
func (s State) Version() Version { return Version{s.Inode, s.Born, s.Modified, s.Size} }

// Kind says what a record is.
type Kind uint8

// The kinds of Record.
const (
	Before  Kind = iota + 1 // State lay at Path; the first for a path counts
	Content                 // the file State.ID held Data, or what the file Blob holds; the first for a file counts
	Void                    // the file State.ID was not removed after all, so its Blob is no copy
	Made                    // the sandbox made the file State.ID
	End                     // the sandbox closed the journal, so no Made is missing
)

// Bounds on a record.
const (
	MaxData = 64 << 10
	maxPath = 16 << 10
)

// Record is one entry of a journal.
type Record struct {
	Kind Kind
	// Guarded says that the path was protected, so what lay there may be put back unjudged.
	Guarded bool
	Blob    uint32
	// At orders the changes that overlapping calls made to one path, in Unix nanoseconds.
	At    int64
	State State
	Path  string
	Data  []byte
	// Offset is where a reader found Data.
	Offset int64
}

const headerSize = 2 + 9*8

// Append encodes r.
func (r Record) Append(to []byte) []byte {
	s, guarded := r.State, byte(0)
	if r.Guarded {
		guarded = 1
	}
	to = append(to, byte(r.Kind), guarded)
	for _, n := range [...]uint64{
		s.Device, s.Inode, uint64(s.Born), uint64(s.Modified), uint64(s.Size),
		pair(s.Mode, s.Links), pair(r.Blob, uint32(len(r.Path))), pair(uint32(len(s.Target)), uint32(len(r.Data))), uint64(r.At),
	} {
		to = binary.LittleEndian.AppendUint64(to, n)
	}
	return append(append(append(to, r.Path...), s.Target...), r.Data...)
}

func pair(low, high uint32) uint64 { return uint64(high)<<32 | uint64(low) }

// Read yields each record, with Data's length in State.Size and without Data. It stops at a record that
// a kill cut short: the change that would have followed was never made.
func Read(journal io.Reader) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		in, offset := bufio.NewReaderSize(journal, 64<<10), int64(0)
		for {
			r, size, err := readRecord(in)
			if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
				return
			}
			r.Offset += offset
			if offset += size; !yield(r, err) || err != nil {
				return
			}
		}
	}
}

func readRecord(in *bufio.Reader) (r Record, size int64, err error) {
	header, err := in.Peek(headerSize)
	if err != nil {
		return r, 0, err
	}
	word := func(i int) uint64 { return binary.LittleEndian.Uint64(header[2+8*i:]) }
	r = Record{Kind: Kind(header[0]), Guarded: header[1] == 1, Blob: uint32(word(6)), At: int64(word(8)), State: State{
		ID: ID{word(0), word(1), int64(word(2))}, Modified: int64(word(3)), Size: int64(word(4)), Mode: uint32(word(5)), Links: uint32(word(5) >> 32),
	}}
	path, target, data := int(word(6)>>32), int(uint32(word(7))), int(word(7)>>32)
	switch {
	case r.Kind == 0: // a power cut can leave zeros
		return r, 0, io.EOF
	case r.Kind > End || path > maxPath || target > maxPath || data > MaxData:
		return r, 0, errors.New("its journal is damaged")
	}
	r.Offset = int64(headerSize + path + target)
	whole, err := in.Peek(int(r.Offset))
	if err != nil {
		return r, 0, err
	}
	r.Path, r.State.Target = string(whole[headerSize:][:path]), string(whole[headerSize+path:])
	if r.Kind == Content && r.Blob == 0 {
		r.State.Size = int64(data)
	}
	_, err = in.Discard(int(r.Offset) + data)
	return r, r.Offset + int64(data), err
}
