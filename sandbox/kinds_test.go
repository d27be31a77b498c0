//go:build linux

package sandbox_test

import (
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/box/gvisor"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/sandbox"
)

// A kind says how one kind of isolation departs from namespaces. The suite skips
// nothing for it: where a promise does not hold, a test calls refused or
// declared, which checks that Mitten says so.
type kind struct {
	// gaps maps what the kind lacks to the words of its refusal, or of its line in doctor's report.
	gaps map[string]string
	// errors maps how namespaces word a refusal to a pattern for how this kind may word it too.
	errors map[string]string
	// guest says that commands run on another kernel, whose processes the host does not see.
	guest bool
}

// kinds is filled by one file for each: kind_NAME_test.go.
var kinds = map[string]kind{"namespaces": {}}

// refused reports whether the kind lacks a feature. If so, a policy that asks for it must be refused, with a fix.
func refused(t *testing.T, feature string, p policy.Policy, options ...sandbox.Option) bool {
	t.Helper()
	words, lacks := kinds[isolation].gaps[feature]
	if !lacks {
		return false
	}
	sb, err := tryStart(t, p, options...)
	if err == nil {
		must(t, sb.Close())
	}
	if err == nil || !strings.Contains(err.Error(), words) || !strings.Contains(err.Error(), "hint: ") {
		t.Errorf("%s under %s: got %v, want a refusal with %q and a hint", feature, isolation, err, words)
	}
	return true
}

// reports holds doctor's checks, by kind.
var reports sync.Map

// declared reports whether the kind lacks a promise. If so, doctor must list it as weaker.
func declared(t *testing.T, promise string) bool {
	t.Helper()
	words, lacks := kinds[isolation].gaps[promise]
	if !lacks {
		return false
	}
	checks, ok := reports.Load(isolation)
	if !ok {
		checks = box.Probe(t.Context(), policy.ForTools(t.TempDir()), box.Options{
			Isolation: isolation, MaxABI: maxABI, GVisor: gvisor.Runtime{Path: runsc},
			MicroVM: box.MicroVM{Kernel: microVM.Kernel, Virtiofsd: microVM.Virtiofsd, Accel: microVM.Accel},
		})
		reports.Store(isolation, checks)
	}
	for _, check := range checks.([]box.Check) {
		if check.Status == "weaker" && strings.Contains(check.Name+": "+check.Detail, words) {
			return true
		}
	}
	t.Errorf("%s under %s: doctor does not say %q in %+v", promise, isolation, words, checks)
	return true
}

// says reports whether output gives a reason, in the words of namespaces or of the kind under test.
func says(out, reason string) bool {
	other, differs := kinds[isolation].errors[reason]
	return strings.Contains(out, reason) || differs && regexp.MustCompile(other).MatchString(out)
}
