package boot

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
)

// maxSize bounds a kernel or a module, packed or not.
const maxSize = 512 << 20

const gzipMagic = "\x1f\x8b"

// The host's own programs unpack these formats. Go's libraries for them have initialisers, which every sandbox's start would pay for.
var formats = []struct{ magic, program, packages string }{
	{gzipMagic, "/usr/bin/gzip", "gzip"},
	{"\xfd7zXZ\x00", "/usr/bin/xz", "xz-utils (Debian, Ubuntu) or xz (Fedora, Arch)"},
	{"\x28\xb5\x2f\xfd", "/usr/bin/zstd", "zstd"},
	{"\x02\x21\x4c\x18", "/usr/bin/lz4", "lz4"},
}

func decompressors() (programs []string) {
	for _, format := range formats {
		programs = append(programs, format.program)
	}
	return programs
}

// decompress returns data as it is, unless it is in one of the formats.
func decompress(data []byte) ([]byte, error) {
	for _, format := range formats {
		if !bytes.HasPrefix(data, []byte(format.magic)) {
			continue
		}
		plain, err := filter(format.program, data)
		if hostfs.Absent(err) {
			return nil, hint.With(fmt.Errorf("there is no %s to unpack it", format.program), "install %s", format.packages)
		}
		return plain, err
	}
	return data, nil
}

func filter(program string, data []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, "-dc")
	cmd.Env, cmd.Dir, cmd.Stdin, cmd.Stderr = []string{}, "/", bytes.NewReader(data), &stderr
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	plain, err := readAll(stdout)
	if err != nil {
		cancel()
	}
	if failed := cmd.Wait(); err == nil && failed != nil {
		err = fmt.Errorf("%s: %w: %s", program, failed, display.Printable(string(bytes.TrimSpace(stderr.Bytes())), 200))
	}
	return plain, err
}

func readAll(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxSize+1))
	if len(data) > maxSize {
		return nil, fmt.Errorf("it is larger than %d MiB", maxSize>>20)
	}
	return data, err
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readAll(file)
}
