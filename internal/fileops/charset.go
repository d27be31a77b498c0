package fileops

import (
	"bytes"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/ianaindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// charset is how a file's bytes stand for text. The zero value is for a file
// about which nothing was said: it is read as UTF-8, but may be anything.
type charset struct {
	name string
	// mark is the byte-order mark that the file starts with, if any.
	mark string
	// encoding is nil for UTF-8, whose bytes are used as they are.
	encoding encoding.Encoding
}

const utf8Mark = "\ufeff"

// marked lists the charsets that a file can declare by itself.
var marked = [...]charset{
	{"UTF-8 with a byte-order mark", utf8Mark, nil},
	{"UTF-16LE", "\xff\xfe", unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)},
	{"UTF-16BE", "\xfe\xff", unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)},
}

// charsetNamed looks up a request's charset.
func charsetNamed(name string) (charset, error) {
	if name == "" {
		return charset{}, nil
	}
	e, _ := ianaindex.IANA.Encoding(name)
	switch e {
	case nil:
		return charset{}, failure(Invalid, "%.60q is not a supported charset", name).
			hint("give an IANA name, such as windows-1252, ISO-8859-1, Shift_JIS, EUC-KR, GBK, Big5 or UTF-16LE")
	case unicode.UTF8:
		return charset{name: "UTF-8"}, nil
	case unicode.UTF16(unicode.BigEndian, unicode.UseBOM):
		// A file's own mark overrides this, and without one it means big-endian.
		return charset{name: "UTF-16BE", mark: marked[2].mark, encoding: marked[2].encoding}, nil
	}
	return charset{name: strings.TrimSpace(name), encoding: e}, nil
}

// of returns the charset of a file that starts with head: the one that its mark declares, or else c.
func (c charset) of(head []byte) charset {
	for _, m := range marked {
		if hasPrefix(head, m.mark) {
			return m
		}
	}
	if len(head) > 0 {
		c.mark = ""
	}
	return c
}

// decoder turns a whole file into UTF-8 with no mark. c.encoding must be set.
func (c charset) decoder() transform.Transformer { return unicode.BOMOverride(c.encoding.NewDecoder()) }

// decode returns the text of a file's bytes. Where they are taken for UTF-8,
// that is raw itself, valid or not.
func (c charset) decode(raw []byte) []byte {
	if c.encoding == nil {
		return bytes.TrimPrefix(raw, []byte(c.mark))
	}
	text, _, _ := transform.Bytes(c.decoder(), raw) // A decoder puts U+FFFD for what it cannot read.
	return text
}

// encode returns the bytes of text, with no mark, and refuses to lose a character.
func (c charset) encode(path string, text []byte) ([]byte, error) {
	if c.encoding == nil {
		return text, nil
	}
	raw, n, err := transform.Bytes(c.encoding.NewEncoder(), text)
	if err != nil {
		r, _ := utf8.DecodeRune(text[n:])
		return nil, failure(Failed, "the charset of %s, %s, has no %q (%[3]U); nothing was written", path, c.name, r).
			hint("use another character, check charset, or first convert the file to UTF-8 with iconv")
	}
	return raw, nil
}

// restores says whether text, which raw decodes to, encodes as those very bytes.
func (c charset) restores(raw, text []byte) bool {
	again, err := c.encode("", text)
	return err == nil && bytes.Equal(again, bytes.TrimPrefix(raw, []byte(c.mark)))
}

func (c charset) lossy(path string) *Error {
	return failure(Failed, "%s holds bytes that would not be written back the same in %s; nothing was written", path, c.name).
		hint(`check charset; or convert the file with iconv, or write its bytes with encoding "base64"`)
}

func needsCharset(path, why string) *Error {
	return failure(Failed, "%s is not valid UTF-8, and %s; nothing was written", path, why).
		hint("set charset to the file's, such as windows-1252 or Shift_JIS; UTF-8 writes UTF-8 regardless")
}

func isASCII(b []byte) bool {
	return !bytes.ContainsFunc(b, func(r rune) bool { return r >= utf8.RuneSelf })
}

// readableText returns text with U+FFFD for whatever in it is not UTF-8.
func readableText(text []byte) []byte {
	if utf8.Valid(text) {
		return text
	}
	text, _ = unicode.UTF8.NewDecoder().Bytes(text)
	return text
}

// undecodable says whether a piece of a file's text has bytes that are no character in c.
func (c charset) undecodable(text []byte) bool {
	if c.encoding == nil {
		return !utf8.Valid(text)
	}
	// A file that is marked as Unicode may really hold that character.
	return c.mark == "" && bytes.Contains(text, []byte("\ufffd"))
}
