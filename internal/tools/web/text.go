package web

import (
	"bytes"
	"mime"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/html/charset"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

func mediaType(contentType string) string {
	media, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(media))
}

func isHTML(media string) bool { return media == "text/html" || media == "application/xhtml+xml" }

func isXML(media string) bool {
	return strings.HasSuffix(media, "/xml") || strings.HasSuffix(media, "+xml")
}

func isText(media string) bool {
	return strings.HasPrefix(media, "text/") || isXML(media) || strings.HasSuffix(media, "json") || strings.HasSuffix(media, "script")
}

// decodeText returns a body as UTF-8, or false if it is binary. A byte-order
// mark overrides label, and with neither the body is UTF-8. cut says that data
// may end inside a character.
func decodeText(data []byte, media, label string, cut bool) (string, bool) {
	kind, _, _ := strings.Cut(media, "/")
	if len(data) > 0 && !isText(media) && (kind == "image" || kind == "audio" || kind == "video" || kind == "font" || media == "application/pdf") {
		return "", false
	}
	encoding, _ := charset.Lookup(label)
	if encoding == nil {
		encoding = unicode.UTF8
	}
	data, _, _ = transform.Bytes(unicode.BOMOverride(encoding.NewDecoder()), data) // A decoder puts U+FFFD for what it cannot read.
	text := strings.ToValidUTF8(string(data), "\uFFFD")
	if cut {
		text = strings.TrimSuffix(text, "\uFFFD")
	}
	if strings.Contains(text[:min(len(text), 1024)], "\x00") || label == "" && !isText(media) && strings.ContainsRune(text, utf8.RuneError) {
		return "", false
	}
	return text, true
}

// declaredCharset returns the charset that the header names, or else the document itself.
func declaredCharset(data []byte, media, contentType string) string {
	if _, parameters, _ := mime.ParseMediaType(contentType); isCharset(parameters["charset"]) {
		return parameters["charset"]
	}
	head := data[:min(len(data), 1024)]
	if isXML(media) {
		if m := regexp.MustCompile(`^<\?xml[^>]*\sencoding\s*=\s*["']([\w.:-]+)`).FindSubmatch(head); m != nil {
			return string(m[1])
		}
	}
	if !isHTML(media) {
		return ""
	}
	// The library reads the meta element. Without one it guesses, unless the text is plainly UTF-8.
	_, name, _ := charset.DetermineEncoding(bytes.ToValidUTF8(append([]byte("é"), head...), nil), "")
	return name
}

func isCharset(label string) bool {
	encoding, _ := charset.Lookup(label)
	return encoding != nil
}
