package mitten_test

import (
	"testing"

	"github.com/mitten/mitten/tool"
)

// They are registered lazily, so nothing else would notice before a call.
func TestBuiltInSchemasAreSound(t *testing.T) {
	rt, _ := open(t)
	entries := rt.Tools().List()
	if len(entries) < 20 {
		t.Fatalf("there are only %d built-in tools", len(entries))
	}
	for _, e := range entries {
		if err := new(tool.Registry).Register(e.Tool); err != nil {
			t.Error(err)
		}
	}
}
