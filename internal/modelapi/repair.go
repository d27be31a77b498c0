package modelapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"

	"github.com/mitten/mitten/tool"
)

// layout says where a format keeps results.
type layout struct {
	// parts names the list in which one message holds all of a turn's results.
	// Without it, each result is a message.
	parts string
	// loose says that a result may come anywhere after its call.
	loose bool
	// byName says that ids are optional: names and order then pair results with calls.
	byName bool
}

// entry is one message of a history.
type entry struct {
	raw   json.RawMessage
	calls []Call
	// joins says that it is one turn with its neighbours that say the same.
	joins   bool
	results []reference
	// others are the parts beside the results.
	others []json.RawMessage
}

// reference is a result, and what it says of its call.
type reference struct {
	id, name string
	raw      json.RawMessage
	// interim says that it keeps its call open for more results, and later that it is one of those.
	interim, later bool
}

// slot is a call's place for its result.
type slot struct {
	call   Call
	result json.RawMessage
	rank   int // among the history's results
}

var errLost = tool.Errorf(tool.Failed, "this call was interrupted, and its result is lost").
	WithHint("it may or may not have run: check before repeating it")

// split sorts a message's parts into results and others.
func split(list json.RawMessage, read func(json.RawMessage) (_ reference, isResult bool, _ error)) (e entry, _ error) {
	var parts []json.RawMessage
	if err := decode(list, &parts); err != nil {
		return e, err
	}
	for _, part := range parts {
		result, isResult, err := read(part)
		if err != nil {
			return e, err
		}
		result.raw = part
		if isResult {
			e.results = append(e.results, result)
		} else {
			e.others = append(e.others, part)
		}
	}
	return e, nil
}

// Repair returns a history in which each call has a result in its place, and at most one that is final.
func (v Vendor) Repair(history json.RawMessage) (json.RawMessage, error) {
	history, err := admit("history", history)
	if err != nil {
		return nil, err
	}
	var messages []json.RawMessage
	if !isArray(history) || json.Unmarshal(history, &messages) != nil {
		return nil, invalid("the history must be a JSON array of messages")
	}
	entries := make([]entry, len(messages))
	for i, message := range messages {
		if found, sure := detect(message, 1); sure && found.Name != v.Name {
			return nil, invalid("message %d of the history is in the format %s, not %s", i+1, found.Name, v.Name)
		}
		if entries[i], err = v.dissect(message); err != nil {
			return nil, invalid("cannot read message %d of the history as %s: %v", i+1, v.Name, err)
		}
		entries[i].raw = message
	}
	return encode(v.rebuild(entries, pair(entries, v.layout))), nil
}

// pair returns the slots of each message's calls, and drops from entries the
// results that answer none. Some servers use the same ids in every turn, so a
// result belongs to the latest turn that has such a call.
func pair(entries []entry, l layout) [][]*slot {
	type key struct{ id, name string }
	type queue struct {
		turn  int
		slots []*slot
	}
	slots, open := make([][]*slot, len(entries)), map[key]queue{}
	take := func(k key) *slot {
		q := open[k]
		for len(q.slots) > 0 && q.slots[0].result != nil {
			q.slots = q.slots[1:]
		}
		open[k] = q
		if len(q.slots) == 0 {
			return nil
		}
		return q.slots[0]
	}
	turn, rank, running := 0, 0, map[string]bool{}
	for i := range entries {
		if !continues(entries, i) {
			turn++
		}
		for _, call := range entries[i].calls {
			s, keys := &slot{call: call}, []key{{id: call.ID}}
			if l.byName {
				keys = []key{{call.ID, call.Name}, {name: call.Name}}
			}
			for _, k := range keys {
				if open[k].turn != turn {
					delete(open, k)
				}
				open[k] = queue{turn, append(open[k].slots, s)}
			}
			slots[i] = append(slots[i], s)
		}
		for j, result := range entries[i].results {
			if s := take(key{result.id, result.name}); s != nil {
				rank++
				s.result, s.rank = result.raw, rank
			} else if running[result.id] {
				entries[i].results[j].later = true
			} else {
				entries[i].results[j].raw = nil
				continue
			}
			running[result.id] = result.interim
		}
	}
	return slots
}

// continues reports whether message i is in the same turn as the one before it.
func continues(entries []entry, i int) bool {
	return i > 0 && i < len(entries) && entries[i-1].joins && entries[i].joins
}

func (v Vendor) rebuild(entries []entry, slots [][]*slot) []json.RawMessage {
	l, out := v.layout, []json.RawMessage{}
	var turn []*slot
	var due []json.RawMessage // results for the head of the next message
	for i, e := range entries {
		due = e.withLater(due)
		switch {
		case len(e.results) == 0 || l.loose && e.results[0].raw != nil:
			out = append(out, e.raw)
		case len(due)+len(e.others) > 0:
			out = append(out, withParts(e.raw, l.parts, append(due, e.others...)))
		}
		if turn, due = append(turn, slots[i]...), nil; len(turn) == 0 || continues(entries, i+1) {
			continue
		}
		results := v.resultsOf(turn)
		switch turn = nil; {
		case l.parts == "":
			out = append(out, results...)
		case i+1 < len(entries) && len(entries[i+1].results) > 0:
			due = results
		default:
			out = append(out, encode(object{"role": "user", l.parts: results}))
		}
	}
	return out
}

// withLater adds the message's further results of open calls to those due in it, and keeps the order that they had.
func (e entry) withLater(due []json.RawMessage) []json.RawMessage {
	if !slices.ContainsFunc(e.results, func(r reference) bool { return r.later }) {
		return due
	}
	unplaced := map[string]bool{}
	for _, raw := range due {
		unplaced[string(raw)] = true
	}
	var own []json.RawMessage
	for _, r := range e.results {
		if r.later || unplaced[string(r.raw)] {
			own = append(own, r.raw)
			delete(unplaced, string(r.raw))
		}
	}
	return append(slices.DeleteFunc(due, func(raw json.RawMessage) bool { return !unplaced[string(raw)] }), own...)
}

// resultsOf returns what must follow a turn.
func (v Vendor) resultsOf(turn []*slot) (results []json.RawMessage) {
	l := v.layout
	// Leave results in the order that they had, unless order is what pairs them.
	if !slices.ContainsFunc(turn, func(s *slot) bool { return s.result == nil || l.byName && s.call.ID == "" }) {
		slices.SortFunc(turn, func(a, b *slot) int { return cmp.Compare(a.rank, b.rank) })
	}
	lost := []outcome{{text: tool.Result{Error: errLost}.Text(), failed: true, results: []tool.Result{{Error: errLost}}}}
	for _, s := range turn {
		switch {
		case s.result != nil && l.loose:
		case s.result != nil:
			results = append(results, s.result)
		case l.parts == "":
			results = append(results, encode(v.answer([]Call{s.call}, lost)[0]))
		default:
			results = append(results, encode(v.answer([]Call{s.call}, lost)[0][l.parts].([]object)[0]))
		}
	}
	return results
}

// withParts returns a message with other parts, or as it was written if they are the same.
func withParts(message json.RawMessage, key string, parts []json.RawMessage) json.RawMessage {
	var f fields
	_ = json.Unmarshal(message, &f) // it was read as an object before
	list := encode(parts)
	if bytes.Equal(encode(f[key]), list) {
		return message
	}
	f[key] = list
	return encode(f)
}

// Repair is the method of the format that has this name.
func Repair(format string, history json.RawMessage) (json.RawMessage, error) {
	vendor, err := Named(format)
	if err != nil {
		return nil, err
	}
	return vendor.Repair(history)
}
