package custom_test

import (
	"os"
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

func TestAToolsHomeOutlastsAChangeOfItsPolicy(t *testing.T) {
	h := newHost(t)
	for _, run := range []struct{ policy, want string }{{"{}", "1"}, {"{network: [api.test]}", "2"}} {
		h.script("count", "echo >> ~/calls; wc -l < ~/calls", "policy: "+run.policy)
		h.gives(h.open(h.start("")).call("count", nil), run.want)
	}
	// Its working folder is its code, so a write there is refused, and not lost.
	h.script("scribble", "echo > notes.db", "")
	h.fails(h.open(h.start("")).call("scribble", nil), tool.Denied, "notes.db")
}

func TestAHomeThatWasKeptByPolicyIsTakenOver(t *testing.T) {
	h := newHost(t)
	p := policy.ForTools(h.workspace)
	wider := p.AllowRead(h.workspace + "/note")
	for i, run := range []struct {
		policy        policy.Policy
		program, want string
	}{{p, "", "1"}, {p, "a", "2"}, {wider, "a", "3"}, {wider, "b", "1"}} {
		sb, err := box.Start(t.Context(), run.policy, box.Options{State: h.root + "/state", Name: "tool", Program: run.program})
		h.check(err)
		var out strings.Builder
		process, err := sb.Spawn(t.Context(), box.Command{Args: []string{"sh", "-c", "echo >> calls; wc -l < calls"}, Dir: sb.HomeDir(), Stdout: &out})
		h.check(err)
		_, err = process.Wait()
		h.check(err)
		if h.check(sb.Close()); out.String() != run.want+"\n" {
			t.Errorf("run %d counted %q, want %s", i, out.String(), run.want)
		}
	}
}

func TestAToolFollowsAFolderThatWasReplaced(t *testing.T) {
	h := newHost(t)
	h.write(h.root+"/data/n", "1")
	h.script("show", "cat "+h.root+"/data/n", "policy: {read_paths: ["+h.root+"/data]}")
	s := h.open(h.start(""))
	h.gives(s.call("show", nil), "1")
	h.check(os.Rename(h.root+"/data", h.root+"/old"))
	h.write(h.root+"/data/n", "2")
	h.gives(s.call("show", nil), "2")
}
