package secrets

import (
	"fmt"
	"testing"

	"github.com/mitten/mitten/policy"
)

func TestConcealKeepsTheValuesInUse(t *testing.T) {
	s := New(nil, policy.Policy{}, map[string]string{"KEY": "a-fixed-key"})
	s.Conceal("quiet", "given-only-once", "")
	for i := range 2 * maxConcealed {
		s.Conceal("busy", fmt.Sprintf("rotated-%02d", i), "never-rotated")
	}
	const want = "[redacted KEY] [redacted quiet] [redacted busy] [redacted busy] rotated-00"
	if got := s.Redactor().String("a-fixed-key given-only-once never-rotated rotated-60 rotated-00"); got != want {
		t.Errorf("got %q", got)
	}
}
