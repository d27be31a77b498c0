package trace

import (
	"strings"
)

// Parent returns a W3C traceparent header as it is recorded. As that standard asks, a malformed one gives "".
func Parent(header string) string {
	const length = 55
	if len(header) < length || len(header) > length && (header[length] != '-' || header[:2] == "00") {
		return ""
	}
	header = header[:length] // a later version may add fields
	fields := strings.Split(header, "-")
	if len(fields) != 4 || fields[0] == "ff" {
		return ""
	}
	for i, width := range []int{2, 32, 16, 2} {
		if len(fields[i]) != width || strings.Trim(fields[i], "0123456789abcdef") != "" || width > 2 && strings.Trim(fields[i], "0") == "" {
			return ""
		}
	}
	return header
}
