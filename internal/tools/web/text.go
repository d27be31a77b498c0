package web

import (
	"bytes"
	"mime"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/html/charset"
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

// decodeText returns a body as UTF-8, or false if it is binary. cut says that
// data may end inside a character.
func decodeText(data []byte, media, contentType string, cut bool) (string, bool) {
	if len(data) == 0 {
		return "", true
	}
	kind, _, _ := strings.Cut(media, "/")
	if !isText(media) && (kind == "image" || kind == "audio" || kind == "video" || kind == "font" || media == "application/pdf") {
		return "", false
	}
	whole := data
	for i := 1; cut && i < utf8.UTFMax && i <= len(data); i++ {
		if start := len(data) - i; utf8.RuneStart(data[start]) && !utf8.FullRune(data[start:]) {
			whole = data[:start]
		}
	}
	label := declaredCharset(data, media, contentType)
	switch {
	case label == "utf-8" || label == "" && utf8.Valid(whole):
		data = whole
	case label == "" && !isText(media):
		return "", false
	default:
		if label == "" {
			label = "windows-1252" // As browsers assume.
		}
		encoding, _ := charset.Lookup(label)
		var err error
		if data, err = encoding.NewDecoder().Bytes(data); err != nil {
			return "", false
		}
	}
	if bytes.IndexByte(data[:min(len(data), 1024)], 0) >= 0 {
		return "", false
	}
	return strings.ToValidUTF8(strings.TrimPrefix(string(data), "\uFEFF"), "\uFFFD"), true
}

// declaredCharset names the character set that a byte order mark gives, else
// the header, else the document itself. It is empty if none gives a known one.
func declaredCharset(data []byte, media, contentType string) string {
	if _, name, marked := charset.DetermineEncoding(data[:min(len(data), 3)], ""); marked {
		return name
	}
	_, parameters, _ := mime.ParseMediaType(contentType)
	if _, name := charset.Lookup(parameters["charset"]); name != "" {
		return name
	}
	if rest, ok := bytes.CutPrefix(data[:min(len(data), 200)], []byte("<?xml")); ok && isXML(media) {
		declaration, _, _ := strings.Cut(string(rest), "?>")
		_, value, _ := strings.Cut(declaration, "encoding")
		if words := strings.FieldsFunc(value, func(r rune) bool { return strings.ContainsRune(`="' `, r) }); len(words) > 0 {
			_, name := charset.Lookup(words[0])
			return name
		}
	}
	if isHTML(media) {
		// windows-1252 is also the answer when the page has no meta element and
		// starts with a kilobyte of ASCII. The whole body is better evidence.
		if _, name, _ := charset.DetermineEncoding(data, ""); name != "windows-1252" {
			return name
		}
	}
	return ""
}
