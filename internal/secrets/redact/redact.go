// Package redact replaces secret values in text and in streams, as they stand
// and in the encodings that programs commonly give them.
//
// It stops accidents, such as a server that echoes a header. It cannot stop a
// party that holds a value and means to disguise it.
package redact

import (
	"bytes"
	"slices"
)

// Pair is a value, and the text that takes its place.
type Pair struct{ Value, With string }

// Redactor is safe for concurrent use. A nil one changes nothing.
type Redactor struct {
	forms []form // longest first
	// starts marks the bytes with which a form begins.
	starts [256]bool
	// alphabet is set in a blind copy. It marks the bytes that may be part of a form.
	alphabet *[256]bool
}

type form struct {
	from, to []byte
	// marker is to as it was before it was encoded.
	marker string
}

// New returns a Redactor for the pairs that have a value, or nil if none has.
func New(pairs ...Pair) *Redactor {
	r := &Redactor{}
	seen := map[string]bool{"": true}
	for _, pair := range pairs {
		if pair.Value == "" {
			continue
		}
		for _, spelling := range spellings(pair) {
			if !seen[spelling.Value] {
				seen[spelling.Value] = true
				r.forms = append(r.forms, form{[]byte(spelling.Value), []byte(spelling.With), pair.With})
				r.starts[spelling.Value[0]] = true
			}
		}
	}
	if len(r.forms) == 0 {
		return nil
	}
	// Where one value begins with another, the longer must win.
	slices.SortStableFunc(r.forms, func(a, b form) int { return len(b.from) - len(a.from) })
	return r
}

// String returns text with every value replaced.
func (r *Redactor) String(text string) string {
	if r == nil {
		return text
	}
	return string(r.Bytes([]byte(text)))
}

// Bytes returns data with every value replaced. It never changes data, and
// returns data itself when it holds no value.
func (r *Redactor) Bytes(data []byte) []byte {
	if r == nil {
		return data
	}
	out, _ := r.scan(data, false)
	return out
}

// scan redacts data. If more may follow, it leaves as rest an ending that could
// turn out to begin a value. Both results may share data's memory.
func (r *Redactor) scan(data []byte, more bool) (out, rest []byte) {
	// Each form's next match is remembered, so that the work stays linear
	// however many matches the others have.
	next := make([]int, len(r.forms))
	for i, f := range r.forms {
		next[i] = index(data, f.from, 0)
	}
	at, end := 0, len(data)
	if more {
		end = r.undecided(data, 0)
	}
	for {
		first := 0
		for i, f := range r.forms {
			if next[i] < at {
				next[i] = index(data, f.from, at)
			}
			if next[i] < next[first] {
				first = i
			}
		}
		if next[first] >= end {
			break
		}
		out = append(append(out, data[at:next[first]]...), r.forms[first].to...)
		if at = next[first] + len(r.forms[first].from); at > end {
			end = r.undecided(data, at)
		}
	}
	if at == 0 {
		return data[:end], data[end:]
	}
	return append(out, data[at:end]...), data[end:]
}

// index returns where text next occurs at or after from, or else len(data).
func index(data, text []byte, from int) int {
	if i := bytes.Index(data[from:], text); i >= 0 {
		return from + i
	}
	return len(data)
}

// undecided returns the first place, at or after from, where the rest of data
// may be an unfinished form, or else len(data).
func (r *Redactor) undecided(data []byte, from int) int {
	if r.alphabet != nil {
		// Rounded up, so as not to tell a value's length either.
		reach := (len(r.forms[0].from) + 63) &^ 63
		i := len(data)
		for i > max(from, len(data)-reach) && r.alphabet[data[i-1]] {
			i--
		}
		return i
	}
	for i := max(from, len(data)-len(r.forms[0].from)+1); i < len(data); i++ {
		if !r.starts[data[i]] {
			continue
		}
		for _, f := range r.forms {
			if len(f.from) > len(data)-i && bytes.HasPrefix(f.from, data[i:]) {
				return i
			}
		}
	}
	return len(data)
}
