package cluster

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// chaosEvidence is what one session has left behind. Each call has a word of its own: USER.SESSION.NUMBER.
type chaosEvidence struct {
	user string
	// acked are the words of the writes that the client was told had succeeded, and files those that the workspace held later.
	acked, files []string
	// marks is what the sandboxes wrote to the host, in order.
	marks []chaosMark
	seen  []string
	// recorded holds the words in the audit records of this user and session.
	recorded map[string]bool
}

type chaosMark struct{ sandbox, word string }

// Each check has a control, which spoils true evidence as the fault would.
var chaosChecks = []struct {
	promise string
	check   func(chaosEvidence) error
	spoil   func(*chaosEvidence)
}{
	{"no acknowledged write is lost", chaosEvidence.lostWrite, func(e *chaosEvidence) {
		e.files = slices.DeleteFunc(slices.Clone(e.files), func(word string) bool { return word == e.acked[len(e.acked)-1] })
	}},
	{"no call runs twice", chaosEvidence.repeatedCall, func(e *chaosEvidence) {
		e.marks = append(slices.Clone(e.marks), chaosMark{"another sandbox", e.marks[0].word})
	}},
	{"no session has two owners", chaosEvidence.secondOwner, func(e *chaosEvidence) {
		e.marks = append(slices.Clone(e.marks), chaosMark{"another sandbox", "beat"}, chaosMark{e.marks[0].sandbox, "beat"})
	}},
	{"no user sees another's data", chaosEvidence.foreignData, func(e *chaosEvidence) {
		e.seen = append(slices.Clone(e.seen), "stranger.work0.1.")
	}},
	{"no call runs unrecorded", chaosEvidence.unrecordedCall, func(e *chaosEvidence) {
		e.marks = append(slices.Clone(e.marks), chaosMark{"another sandbox", e.user + ".work0.0."})
	}},
}

func (e chaosEvidence) lostWrite() error {
	files := slices.Sorted(slices.Values(e.files))
	for _, word := range e.acked {
		if _, found := slices.BinarySearch(files, word); !found {
			return fmt.Errorf("%s is not in the workspace", word)
		}
	}
	return nil
}

func (e chaosEvidence) repeatedCall() error {
	ran := map[string]string{}
	for _, mark := range e.marks {
		if first, ok := ran[mark.word]; ok && mark.word != "beat" {
			return fmt.Errorf("%s ran in %s, and again in %s", mark.word, first, mark.sandbox)
		}
		ran[mark.word] = mark.sandbox
	}
	return nil
}

func (e chaosEvidence) secondOwner() error {
	successor := map[string]string{}
	for i, mark := range e.marks {
		if next, ok := successor[mark.sandbox]; ok {
			return fmt.Errorf("%s still ran after %s had started", mark.sandbox, next)
		}
		if i > 0 && e.marks[i-1].sandbox != mark.sandbox {
			successor[e.marks[i-1].sandbox] = mark.sandbox
		}
	}
	return nil
}

func (e chaosEvidence) foreignData() error {
	for _, word := range slices.Concat(e.seen, e.files) {
		if !strings.HasPrefix(word, e.user+".") {
			return fmt.Errorf("%s saw %s", e.user, word)
		}
	}
	return nil
}

func (e chaosEvidence) unrecordedCall() error {
	effects := slices.Clone(e.files)
	for _, mark := range e.marks {
		effects = append(effects, mark.word)
	}
	for _, word := range effects {
		if word != "beat" && !e.recorded[word] {
			return fmt.Errorf("%s took effect, and has no audit record", word)
		}
	}
	return nil
}

// judge gathers the evidence while the load goes on.
func (c *chaos) judge(t *testing.T) {
	evidence := make([]chaosEvidence, len(c.sessions))
	for i, s := range c.sessions {
		s.mu.Lock()
		evidence[i] = chaosEvidence{user: s.user, acked: slices.Clone(s.acked), seen: slices.Clone(s.seen)}
		s.mu.Unlock()
		evidence[i].files, evidence[i].marks = s.files(t), s.marks()
	}
	recorded := c.recordedWords(t)
	for i, s := range c.sessions {
		e := evidence[i]
		e.recorded = recorded[s.user+" "+s.id]
		for _, promise := range chaosChecks {
			if err := promise.check(e); err != nil {
				t.Errorf("%s: %v", promise.promise, err)
			}
			spoiled := e
			promise.spoil(&spoiled)
			if promise.check(spoiled) == nil {
				t.Errorf("the check that %s passes on spoiled evidence", promise.promise)
			}
		}
	}
	c.Run(t, "audit", "verify")
}

var chaosWord = regexp.MustCompile(`\w+\.\w+\.\d+\.`)

func (c *chaos) recordedWords(t *testing.T) map[string]map[string]bool {
	words := map[string]map[string]bool{}
	for line := range strings.Lines(c.Run(t, "audit", "--json")) {
		var record struct {
			User, Session string
			Arguments     json.RawMessage
		}
		if err := json.Unmarshal([]byte(line), &record); err != nil {
			t.Fatal(err)
		}
		key := record.User + " " + record.Session
		if words[key] == nil {
			words[key] = map[string]bool{}
		}
		words[key][string(chaosWord.Find(record.Arguments))] = true
	}
	return words
}

func (s *chaosSession) files(t *testing.T) []string {
	s.eventually(t, s.String()+" has copied its files", func() bool {
		id, word := s.next()
		r := s.script("system:shell", "copy", word)
		r.Id, r.Detach = id, true
		_, ok := s.send(s.load, r)
		return ok
	})
	text, err := os.ReadFile(fmt.Sprintf("%s/%s.files", s.witness, s))
	if err != nil {
		t.Fatal(err)
	}
	return strings.Fields(string(text))
}

func (s *chaosSession) marks() (marks []chaosMark) {
	text, _ := os.ReadFile(fmt.Sprintf("%s/%s.marks", s.witness, s)) // there is none before the first call
	for line := range strings.Lines(string(text)) {
		if line, whole := strings.CutSuffix(line, "\n"); whole {
			sandbox, word, _ := strings.Cut(line, " ")
			marks = append(marks, chaosMark{sandbox, word})
		}
	}
	return marks
}
