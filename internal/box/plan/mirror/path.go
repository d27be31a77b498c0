package mirror

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
)

// Some hosted mirrors take their token as a part of the URL's path, where nothing marks it. Mistaking
// a name for a token costs little, since the gateway puts it back, so the test leans that way.

// pathInside spells an escaped path of a server's for the sandbox.
func (f *finder) pathInside(s server, path string) string {
	parts := strings.Split(path, "/")
	inside := slices.Clone(parts)
	for i := 1; i < len(parts); i++ {
		if isToken(parts[i-1], parts[i]) {
			inside[i] = cmp.Or(f.lend(s, parts[i], "mitten_", strings.Join(parts[:i], "/")+"/"), "mitten_withheld")
		}
	}
	return strings.Join(inside, "/")
}

// isToken reports whether a part of a path is announced as a token by the one before, or is long and looks random.
func isToken(before, part string) bool {
	if slices.Contains([]string{"t", "token", "auth", "key", "priv"}, strings.ToLower(before)) {
		return len(part) >= minToken
	}
	changes, last := 0, (*unicode.RangeTable)(nil)
	for _, r := range part {
		var class *unicode.RangeTable
		for _, c := range []*unicode.RangeTable{unicode.Lower, unicode.Upper, unicode.Digit} {
			if unicode.Is(c, r) {
				class = c
			}
		}
		if class != nil && last != nil && class != last {
			changes++
		}
		last = class
	}
	return len(part) >= 16 && changes >= 4
}
