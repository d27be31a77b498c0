package cli

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/store/audit"
)

func auditVerifyCommand(f *auditFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Check that no record was edited, removed or moved, and print the chain's head",
		Args:  noArguments,
	}
	var kept string
	cmd.Flags().Var(text{&kept}, "head", "also check that the chain passes through `HASH`, a head printed earlier")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		found, err := f.verify(cmd.Context(), kept)
		if f.asJSON {
			return printVerdict(found, err)
		}
		if err != nil {
			return err
		}
		if found.Problem != "" {
			return hint.With(errors.New("the audit trail is broken: "+found.Problem), "keep a copy of the state folder, or of a cluster's database, as evidence, and find out who could write to it")
		}
		summary := fmt.Sprintf("ok: %d calls", found.Calls)
		if found.Calls == 1 {
			summary = "ok: 1 call"
		}
		if found.Calls > 0 {
			summary += " since " + found.Oldest.Format(time.DateTime)
		}
		if found.Pruned > 0 {
			summary += "; older ones were pruned"
		}
		if found.Unlinked > 0 {
			summary += fmt.Sprintf("\nthe head does not vouch for the oldest %d: pruning another user's calls cut their link to it", found.Unlinked)
		}
		_, err = fmt.Printf("%s\nhead: %s\n", summary, found.Head)
		return err
	}
	return cmd
}

func (f *auditFlags) verify(ctx context.Context, kept string) (audit.Report, error) {
	for hash := range strings.SplitSeq(kept, ",") { // a cluster's head has one for each chain
		if sum, err := hex.DecodeString(hash); kept != "" && (err != nil || len(sum) != sha256.Size) {
			return audit.Report{}, hint.With(fmt.Errorf("--head: %q is not a head", hash), "give the 64 hexadecimal digits that mitten audit verify printed")
		}
	}
	db, err := f.open(false)
	if err != nil {
		return audit.Report{}, err
	}
	defer db.Close()
	return audit.New(db, audit.Retention{}).Verify(ctx, kept)
}

// printVerdict prints an object even when the trail could not be read, since to
// a script that watches it, that is as bad as a break.
func printVerdict(found audit.Report, failure error) error {
	if failure != nil {
		found.Problem = failure.Error()
	}
	if found.Problem != "" {
		return cmp.Or[error](printJSON(map[string]any{"ok": false, "problem": found.Problem}), exitCode(1))
	}
	return printJSON(struct {
		OK       bool      `json:"ok"`
		Head     string    `json:"head"`
		Calls    int64     `json:"calls"`
		Entries  int64     `json:"entries"`
		Pruned   int64     `json:"pruned_entries"`
		Unlinked int64     `json:"unlinked_calls,omitempty"`
		Oldest   time.Time `json:"oldest,omitzero"`
	}{true, found.Head, found.Calls, found.Entries, found.Pruned, found.Unlinked, found.Oldest.UTC()})
}
