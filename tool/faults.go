package tool

import (
	"encoding/json"
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"strings"
)

const (
	// maxFaults is enough for a model to mend its call in one turn.
	maxFaults = 5
	// maxWorded is how many are worded before the first are chosen. An object's keys come in any order.
	maxWorded = 100
)

// A fault is one thing wrong with a value. It is worded late, since most belong to a branch of a union that another makes good.
type fault struct {
	// at leads from the value to the part at fault, as in .edits[1].old.
	at   string
	word func(name string) string
	// forms, in place of word, says why each branch of a union failed.
	forms []fault
}

func unless(ok bool, word func(name string) string) []fault {
	if ok {
		return nil
	}
	return []fault{{word: word}}
}

func mustBe(value any, want func() string) []fault {
	return unless(false, func(name string) string { return fmt.Sprintf("%s must be %s, not %s", name, want(), describe(value)) })
}

func unknown(key string, nearest func(key string) string) fault {
	return fault{at: "." + clip(key), word: func(name string) string {
		if near := nearest(key); near != "" {
			return fmt.Sprintf("unknown %s (did you mean %q?)", name, near)
		}
		return "unknown " + name
	}}
}

// under makes the faults of a member or an item those of what holds it.
func under[Step string | int](step Step, found []fault) []fault {
	for i := range found {
		switch step := any(step).(type) {
		case string:
			found[i].at = "." + clip(step) + found[i].at
		case int:
			found[i].at = "[" + strconv.Itoa(step) + "]" + found[i].at
		}
	}
	return found
}

// word tells a model of the first few faults of the value at base.
func word(found []fault, noun, base string) string {
	var texts []string
	for _, f := range found[:min(len(found), maxWorded)] {
		name := "the object"
		if at := base + f.at; at != "" {
			name = fmt.Sprintf("%s %q", noun, clip(strings.TrimPrefix(at, ".")))
		}
		if f.word != nil {
			texts = append(texts, f.word(name))
		} else {
			texts = append(texts, name+" fits none of the allowed forms: "+clip(word(f.forms, noun, base+f.at)))
		}
	}
	// An unknown parameter comes first, since it often explains a missing one.
	slices.Sort(texts)
	slices.SortStableFunc(texts, func(a, b string) int { return strings.Compare(b[:1], a[:1]) })
	texts = slices.Compact(texts)
	return strings.Join(texts[:min(len(texts), maxFaults)], "; ")
}

func spell(value any) string {
	text, _ := json.Marshal(value)
	return clip(string(text))
}

// decimal writes a number that was read from JSON, and so has an end.
func decimal(n *big.Rat) string {
	digits, _ := n.FloatPrec()
	return clip(n.FloatString(digits))
}

func describe(value any) string {
	switch v := value.(type) {
	case nil:
		return "null"
	case string:
		return fmt.Sprintf("the string %q", clip(v))
	case []any:
		return "an array"
	case map[string]any:
		return "an object"
	}
	return fmt.Sprint(value)
}
