package audit

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/store"
)

// MaxSearch bounds the text that a [Filter] looks for, in bytes.
const MaxSearch = 256

// A call is ok when its command ran, whatever the exit code. These outcomes are
// for a [Filter] alone, and look at both.
const (
	Succeeded    = "succeeded"
	NonzeroExit  = "nonzero_exit"
	Unsuccessful = "unsuccessful"
)

// SessionIDs returns the ids that ref may stand for: itself, and those of the
// open sessions of that name. An empty user stands for everyone.
func SessionIDs(ctx context.Context, sessions store.Store, user, ref string) ([]string, error) {
	if ref == "" {
		return nil, nil
	}
	open, err := sessions.Sessions(ctx, user)
	ids := []string{ref}
	for _, session := range open {
		if session.Name == ref {
			ids = append(ids, session.ID)
		}
	}
	return ids, err
}

// storedOutcome is the outcome that every call which f picks has on record, if there is one.
func (f Filter) storedOutcome() string {
	switch f.Outcome {
	case Succeeded, NonzeroExit:
		return "ok"
	case Unsuccessful:
		return ""
	}
	return f.Outcome
}

// readsBodies says that f asks for something that no column holds.
func (f Filter) readsBodies() bool {
	return f.Search != "" || f.Sessions != nil || f.Outcome != f.storedOutcome()
}

// hasBody picks a damaged call too, so that the listing reports it.
func (f Filter) hasBody(c store.Call) bool {
	search := strings.ToLower(f.Search)
	// Most calls are ruled out without decoding them. An escape could spell anything.
	if both := c.Body + c.EndBody; search != "" && !strings.Contains(both, `\`) && !strings.Contains(strings.ToLower(both), search) {
		return false
	}
	r, err := decode(c)
	return err != nil || f.hasExit(r) && (f.Sessions == nil || slices.Contains(f.Sessions, r.Session)) && r.mentions(search)
}

func (f Filter) hasExit(r Record) bool {
	nonzero := r.ExitCode != nil && *r.ExitCode != 0
	switch f.Outcome {
	case Succeeded:
		return !nonzero
	case NonzeroExit:
		return nonzero
	case Unsuccessful:
		return nonzero || r.Outcome != "ok" && r.Outcome != Started
	}
	return true
}

// mentions looks for text in lower case. The arguments count both as they were
// sent and as they read, since a client may have escaped any character.
func (r Record) mentions(search string) bool {
	has := func(text string) bool { return strings.Contains(strings.ToLower(text), search) }
	if slices.ContainsFunc(slices.Concat([]string{r.ID, r.Session, r.ApprovalID, r.Error, string(r.Arguments)}, r.Reached, r.Refused), has) {
		return true
	}
	arguments := json.NewDecoder(bytes.NewReader(r.Arguments))
	arguments.UseNumber()
	for {
		token, err := arguments.Token()
		if err != nil {
			return false
		}
		if text, ok := token.(string); ok && has(text) {
			return true
		}
	}
}
