package modelapi

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mitten/mitten/tool"
)

// history writes messages from a sketch. Each word is a turn: u is the user's,
// ?ab calls a and b, and =ab holds their results, of which a capital is lost.
func history(v Vendor, sketch string) json.RawMessage {
	messages := []json.RawMessage{}
	for word := range strings.FieldsSeq(sketch) {
		var calls []Call
		var results []tool.Result
		var items []string
		for _, letter := range word[1:] {
			id := strings.ToLower(string(letter))
			calls, results = append(calls, Call{ID: id, Name: "f"}), append(results, tool.Result{OK: true, Rendered: "of " + id})
			if id != string(letter) {
				results[len(results)-1] = tool.Result{Error: errLost}
			}
			item := map[Vendor]string{chatVendor: chatItem, responsesVendor: responsesItem, anthropicVendor: anthropicItem, geminiVendor: geminiItem, interactionsVendor: interactionsItem}[v]
			items = append(items, strings.Replace(item, `"a"`, `"`+id+`"`, 1))
		}
		add := func(format string, args ...any) { messages = append(messages, fmt.Appendf(nil, format, args...)) }
		switch list := strings.Join(items, ","); {
		case word == "u" && v == geminiVendor:
			add(`{"role":"user","parts":[{"text":"go on"}]}`)
		case word == "u" && v == interactionsVendor:
			add(`{"type":"user_input","content":[{"type":"text","text":"go on"}]}`)
		case word == "u":
			add(`{"role":"user","content":"go on"}`)
		case word[0] == '=':
			messages = append(messages, v.Answer(calls, results)...)
		case v == chatVendor:
			add(`{"role":"assistant","tool_calls":[%s]}`, list)
		case v == anthropicVendor:
			add(`{"role":"assistant","content":[{"type":"thinking","signature":"s"},%s]}`, list)
		case v == geminiVendor:
			add(`{"role":"model","parts":[%s]}`, list)
		case v == interactionsVendor:
			add(`{"type":"thought","signature":"s"}`)
			for _, item := range items {
				add("%s", item)
			}
		default:
			for _, item := range items {
				add(`{"type":"reasoning"}`)
				add("%s", item)
			}
		}
	}
	return encode(messages)
}

// sketches maps a history to its repair, and to that for Responses if it differs.
var sketches = map[string][]string{
	"":                  {""},
	"u ?ab =ab u":       {"u ?ab =ab u"},
	"u ?ab =ba":         {"u ?ab =ba"},
	"u ?ab":             {"u ?ab =AB"},
	"u ?a u":            {"u ?a =A u"},
	"u ?ab =b u":        {"u ?ab =Ab u"},
	"=x u ?a =ax":       {"u ?a =a"},
	"u ?a =a =a":        {"u ?a =a"},
	"u =a ?a":           {"u ?a =A"},
	"u ?a u =a":         {"u ?a =a u", "u ?a u =a"},
	"u ?a u ?a =a":      {"u ?a =A u ?a =a"},
	"u ?a =a ?a =a ?aa": {"u ?a =a ?a =a ?aa =AA"},
}

func TestRepair(t *testing.T) {
	for _, v := range vendors {
		for sketch, repairs := range sketches {
			want := history(v, repairs[0])
			if v == responsesVendor {
				want = history(v, repairs[len(repairs)-1])
			}
			if got, err := v.Repair(history(v, sketch)); err != nil || !bytes.Equal(got, want) {
				t.Errorf("%s, %s: %v\n got %s\nwant %s", v.Name, sketch, err, got, want)
			}
		}
		for _, other := range vendors {
			if other != v {
				_, err := v.Repair(history(other, "u ?a"))
				wantInvalid(t, err)
			}
		}
		for _, bad := range []string{`{}`, `null`, `[1]`, `[`} {
			_, err := v.Repair([]byte(bad))
			wantInvalid(t, err)
		}
	}
}

func TestRepairKeepsWhatLiesBesideAResult(t *testing.T) {
	const call, text, result = `{"role":"assistant","content":[` + anthropicItem + `]}`, `{"type":"text","text":"<b>"}`, `{"type":"tool_result","tool_use_id":"a"}`
	got, err := anthropicVendor.Repair([]byte(`[` + call + `,{"role":"user","x":1,"content":[` + text + `,` + result + `,` + result + `]}]`))
	if want := `[` + call + `,{"content":[` + result + `,` + text + `],"role":"user","x":1}]`; err != nil || string(got) != want {
		t.Errorf("%v\n got %s\nwant %s", err, got, want)
	}
}

func TestRepairPairsGeminiCallsByName(t *testing.T) {
	const calls = `{"role":"model","parts":[{"function_call":{"name":"f"}}]},{"role":"model","parts":[{"function_call":{"name":"g"}}]}`
	const g = `{"function_response":{"name":"g"}}`
	got, err := geminiVendor.Repair([]byte(`["hello",` + calls + `,{"role":"user","parts":[` + g + `]}]`))
	if text := string(got); err != nil || !strings.Contains(text, calls+`,{"parts":[{"function_response":{"name":"f","response":{"error"`) || !strings.Contains(text, g+`]`) {
		t.Errorf("%s, %v", got, err)
	}
}

// checkRepair holds a repair to its promises: one result for each call, and nothing left to repair.
func checkRepair(t interface{ Fatalf(string, ...any) }, v Vendor, repaired json.RawMessage) {
	var messages []json.RawMessage
	_ = json.Unmarshal(repaired, &messages)
	balance := 0
	for _, message := range messages {
		e, _ := v.dissect(message)
		balance += len(e.calls) - len(e.results)
	}
	if again, err := v.Repair(repaired); err != nil || balance != 0 || !bytes.Equal(again, repaired) {
		t.Fatalf("%s has %d more calls than results; %v\nfirst %s\nagain %s", v.Name, balance, err, repaired, again)
	}
}

func TestRepairSettlesAnyHistory(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sketch := strings.Join(rapid.SliceOfN(rapid.StringMatching(`u|[?=][abc]{1,3}`), 0, 8).Draw(t, "turns"), " ")
		for _, v := range vendors {
			repaired, err := v.Repair(history(v, sketch))
			if err != nil {
				t.Fatal(err)
			}
			checkRepair(t, v, repaired)
		}
	})
}

func FuzzRepair(f *testing.F) {
	for _, v := range vendors {
		for sketch := range sketches {
			f.Add([]byte(history(v, sketch)))
		}
	}
	f.Fuzz(func(t *testing.T, history []byte) {
		for _, v := range vendors {
			if repaired, err := v.Repair(history); err != nil {
				wantInvalid(t, err)
			} else {
				checkRepair(t, v, repaired)
			}
		}
	})
}
