package boot

import (
	"bufio"
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/mitten/mitten/internal/display/hint"
)

// Contents say what an initramfs holds, besides /dev/console and /dev/null.
type Contents struct {
	// Init is this program's name in the root folder.
	Init string
	// Modules go in /modules with all that they need, under names that sort in the order to load them in.
	Modules []string
}

// loadedPart returns as much of a program as the kernel loads. Its symbols and debug data would only fill a guest's memory.
func loadedPart(program io.ReaderAt) (*io.SectionReader, error) {
	file, err := elf.NewFile(program)
	if err != nil {
		return nil, fmt.Errorf("cannot read this program's own file: %w", err)
	}
	var end uint64
	for _, segment := range file.Progs {
		if segment.Type == elf.PT_INTERP {
			return nil, hint.With(errors.New("a microVM needs a statically linked build of this program, which is the guest's first process"), "build it with CGO_ENABLED=0")
		}
		end = max(end, segment.Off+segment.Filesz)
	}
	return io.NewSectionReader(program, 0, int64(end)), nil
}

// writeInitramfs writes a cpio archive in the format "newc". It is not compressed, since a guest would have to unpack it at every boot.
func writeInitramfs(to io.Writer, init string, program *io.SectionReader, modules []module) error {
	a := archive{Writer: bufio.NewWriter(to)}
	a.header("dev", syscall.S_IFDIR|0o755, 0, 0, 0)
	a.header("dev/console", syscall.S_IFCHR|0o600, 0, 5, 1)
	a.header("dev/null", syscall.S_IFCHR|0o666, 0, 1, 3)
	a.header("modules", syscall.S_IFDIR|0o755, 0, 0, 0)
	for i, m := range modules {
		if err := a.file(fmt.Sprintf("modules/%03d-%s.ko", i, m.name), 0o644, bytes.NewReader(m.code), int64(len(m.code))); err != nil {
			return err
		}
	}
	if err := a.file(init, 0o755, program, program.Size()); err != nil {
		return err
	}
	a.header("TRAILER!!!", 0, 0, 0, 0)
	return a.Flush()
}

// An archive's Writer keeps its first error for Flush.
type archive struct {
	*bufio.Writer
	inode int
}

func (a *archive) header(name string, mode int, size int64, major, minor int) {
	a.inode++
	// Inode, mode, owner, group, links, time, size, the device that holds it, the device that it is, the name's length and a checksum.
	n, _ := fmt.Fprintf(a, "070701%08x%08x%08x%08x%08x%08x%08x%016x%08x%08x%08x%08x%s\x00", a.inode, mode, 0, 0, 1, 0, size, 0, major, minor, len(name)+1, 0, name)
	a.pad(int64(n))
}

func (a *archive) file(name string, mode int, data io.Reader, size int64) error {
	a.header(name, syscall.S_IFREG|mode, size, 0, 0)
	_, err := io.CopyN(a, data, size)
	a.pad(size)
	return err
}

func (a *archive) pad(written int64) { _, _ = a.Write(make([]byte, -written&3)) }
