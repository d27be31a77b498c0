package fileops

import "bytes"

// sniffSize is how much of a file decides whether it is text, as in git.
const sniffSize = 8000

var signatures = [...]struct{ magic, kind string }{
	{"PK\x03\x04", "a zip archive"},
	{"PK\x05\x06", "a zip archive"},
	{"\x1f\x8b", "a gzip archive"},
	{"\xfd7zXZ\x00", "an xz archive"},
	{"\x28\xb5\x2f\xfd", "a zstd archive"},
	{"7z\xbc\xaf\x27\x1c", "a 7z archive"},
	{"%PDF-", "a PDF document"},
	{"\x7fELF", "an ELF program"},
	{"\x00asm", "a WebAssembly module"},
	{"SQLite format 3\x00", "an SQLite database"},
	{"\xff\xfe\x00\x00", "UTF-32LE text"},
	{"\x00\x00\xfe\xff", "UTF-32BE text"},
}

// binaryKind says what a file is that cannot be shown as text in c, or returns "".
func (c charset) binaryKind(head []byte) string {
	head = head[:min(len(head), sniffSize)]
	if kind := imageKind(head); kind != "" {
		return kind
	}
	for _, s := range signatures {
		if hasPrefix(head, s.magic) {
			return s.kind
		}
	}
	if bytes.IndexByte(c.decode(head), 0) >= 0 {
		return "data with NUL bytes"
	}
	return ""
}

// imageKind names an image of a format that models can see, or returns "".
func imageKind(head []byte) string {
	switch {
	case hasPrefix(head, "\x89PNG\r\n"):
		return "a PNG image"
	case hasPrefix(head, "\xff\xd8\xff"):
		return "a JPEG image"
	case (hasPrefix(head, "GIF87a") || hasPrefix(head, "GIF89a")) && bytes.IndexByte(head, 0) >= 0: // text can start so too
		return "a GIF image"
	case hasPrefix(head, "RIFF") && hasPrefix(head[min(8, len(head)):], "WEBP"):
		return "a WebP image"
	}
	return ""
}

func hasPrefix(b []byte, prefix string) bool {
	return len(b) >= len(prefix) && string(b[:len(prefix)]) == prefix
}

func notText(p, kind string, size int64) *Error {
	return failure(Failed, "%s is a binary file of %d bytes: %s", p, size, kind).
		hint(`encoding "base64" reads or writes its bytes, and the shell can unpack or convert it; if it is UTF-16 with no byte-order mark, set charset to UTF-16LE or UTF-16BE`)
}
