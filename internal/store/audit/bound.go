package audit

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/mitten/mitten/internal/display"
)

// What a record keeps: bytes of each part, and hosts in each list.
const (
	maxName      = 256
	maxText      = 1024
	maxArguments = 8192
	maxHosts     = 64

	// Of arguments that do not fit whole.
	maxMembers = 32
	maxTelling = 4096
	maxOther   = 512
)

// telling are the arguments that say what a call did. They get room first, so
// that no amount of other data crowds them out.
var telling = []string{"path", "url", "repo", "name", "cwd", "command", "args", "code", "source"}

// boundArguments returns raw as JSON of at most maxArguments bytes, and whether
// that is all of it.
func boundArguments(raw []byte) (kept json.RawMessage, whole bool) {
	if len(raw) <= maxArguments && utf8.Valid(raw) {
		if len(bytes.TrimSpace(raw)) == 0 {
			return json.RawMessage("{}"), true
		}
		if json.Valid(raw) {
			return raw, true
		}
	}
	var members map[string]json.RawMessage
	if json.Unmarshal(raw, &members) != nil || members == nil {
		return quoteWithin(string(raw), maxTelling), false
	}
	names := slices.SortedFunc(maps.Keys(members), func(a, b string) int {
		return cmp.Or(rank(a)-rank(b), len(members[a])-len(members[b]), strings.Compare(a, b))
	})
	names = names[:min(len(names), maxMembers)]

	kept = json.RawMessage("{")
	for i, name := range names {
		// Enough stays back for each later member to show its name and how it starts.
		const reserve = 160
		if i > 0 {
			kept = append(kept, ',')
		}
		kept = append(append(kept, quoteWithin(name, 64)...), ':')
		room := maxArguments - len(kept) - reserve*(len(names)-1-i) - len("}")
		if slices.Contains(telling, name) {
			room = min(room, maxTelling)
		} else {
			room = min(room, maxOther)
		}
		kept = append(kept, valueWithin(members[name], room)...)
	}
	return append(kept, '}'), false
}

func rank(name string) int {
	if i := slices.Index(telling, name); i >= 0 {
		return i
	}
	return len(telling)
}

// valueWithin returns value if it fits, and otherwise a string of its start and end.
func valueWithin(value json.RawMessage, room int) json.RawMessage {
	if len(value) <= room && utf8.Valid(value) {
		return value
	}
	var text string
	if json.Unmarshal(value, &text) != nil {
		text = string(value)
	}
	return quoteWithin(text, room)
}

// quoteWithin returns text as a JSON string, clipped so that its escapes fit too.
func quoteWithin(text string, room int) json.RawMessage {
	for limit := room - len(`""`); ; limit = limit * 3 / 4 {
		if quoted := encode(display.Ends(text, limit)); len(quoted) <= room || limit == 0 {
			return json.RawMessage(quoted)
		}
	}
}

func boundHosts(hosts []string) (kept []string) {
	for _, host := range hosts[:min(len(hosts), maxHosts)] {
		kept = append(kept, display.Ends(host, maxName+len(":65535")))
	}
	if len(hosts) > maxHosts {
		kept = append(kept, fmt.Sprintf("and %d more", len(hosts)-maxHosts))
	}
	return kept
}
