package boot

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
)

// Offsets in a bzImage, from the kernel's Documentation/arch/x86/boot.rst.
const (
	setupSectorsAt  = 0x1f1
	magicAt         = 0x202
	versionAt       = 0x20e
	payloadOffsetAt = 0x248
	payloadLengthAt = 0x24c
	sector          = 512
)

// releaseOf reads a kernel's release from its header, since the file may have any name.
func releaseOf(kernel string) (string, error) {
	notKernel := fmt.Errorf("%s is not a Linux kernel for amd64, in the form of a vmlinuz", kernel)
	if info, err := os.Stat(kernel); err == nil && !info.Mode().IsRegular() {
		return "", notKernel
	}
	file, err := os.Open(kernel)
	if err != nil {
		return "", err
	}
	defer file.Close()
	head := make([]byte, 1<<16+2*sector) // as far as the header can point
	if _, err := file.ReadAt(head, 0); err != nil && !errors.Is(err, io.EOF) {
		return "", err
	}
	version := head[sector+int(binary.LittleEndian.Uint16(head[versionAt:])):][:sector]
	release, _, found := strings.Cut(string(version), " ")
	if !bytes.HasPrefix(head[magicAt:], []byte("HdrS")) || !found || release == "" || strings.ContainsFunc(release, func(r rune) bool { return r == '/' || r < ' ' || r > '~' }) {
		return "", notKernel
	}
	return release, nil
}

// quickest returns the kernel inside a bzImage, which spares each boot the unpacking. Where that cannot be had, or
// QEMU could not start it, the bzImage serves as well.
func quickest(bzImage []byte) []byte {
	if len(bzImage) < 2*sector {
		return bzImage
	}
	start := (int(bzImage[setupSectorsAt])+1)*sector + int(binary.LittleEndian.Uint32(bzImage[payloadOffsetAt:]))
	end := start + int(binary.LittleEndian.Uint32(bzImage[payloadLengthAt:]))
	if end > len(bzImage) || end-start < 4 {
		return bzImage
	}
	payload := bzImage[start:end]
	if !bytes.HasPrefix(payload, []byte(gzipMagic)) {
		payload = payload[:len(payload)-4] // the unpacked size follows, which only gzip counts as its own
	}
	if kernel, err := decompress(payload); err == nil && hasPVHEntry(kernel) {
		return kernel
	}
	return bzImage
}

// hasPVHEntry looks for the note XEN_ELFNOTE_PHYS32_ENTRY, by which QEMU starts an ELF kernel.
func hasPVHEntry(kernel []byte) bool {
	file, err := elf.NewFile(bytes.NewReader(kernel))
	if err != nil {
		return false
	}
	for _, segment := range file.Progs {
		if segment.Type != elf.PT_NOTE {
			continue
		}
		if notes, _ := io.ReadAll(segment.Open()); bytes.Contains(notes, []byte("\x12\x00\x00\x00Xen\x00")) {
			return true
		}
	}
	return false
}
