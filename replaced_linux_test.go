package mitten_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestAReplacedWorkspaceGetsTheWrites(t *testing.T) {
	a := newAgent(t, anyCommand)
	w, aside := a.session.Workspace(), t.TempDir()
	replace := func(name string) {
		if err := errors.Join(os.Rename(w, aside+name), os.Mkdir(w, 0o755)); err != nil {
			t.Fatal(err)
		}
	}
	write := object{"path": "a", "content": "x"}
	a.do("system:shell", object{"command": "true"})
	replace("/first")
	a.do("fs:write_file", write)

	// What was running is lost, which the call has to say.
	a.do("process:start", object{"command": "sleep 600"})
	replace("/second")
	if result := a.try("system:shell", object{"command": "touch b"}); result.OK || !strings.Contains(result.Error.Message, "replaced") {
		t.Errorf("got %s", result.Text())
	}
	a.do("system:shell", object{"command": "touch b"})
	for file, want := range map[string]bool{aside + "/first/a": false, aside + "/second/a": true, aside + "/second/b": false, w + "/b": true} {
		if _, err := os.Stat(file); (err == nil) != want {
			t.Errorf("%s: %v", file, err)
		}
	}
}

func TestAGrantedFileFollowsASaveByRename(t *testing.T) {
	file := t.TempDir() + "/notes"
	save := func(text string) {
		if err := errors.Join(os.WriteFile(file+"~", []byte(text), 0o644), os.Rename(file+"~", file)); err != nil {
			t.Fatal(err)
		}
	}
	save("old\n")
	a := newAgent(t, anyCommand+fmt.Sprintf("policy: {write_paths: [., %q]}", file))
	for _, text := range []string{"first\n", "second\n"} {
		save(text)
		a.do("system:shell", object{"command": "echo more >> " + file})
		if got, err := os.ReadFile(file); string(got) != text+"more\n" {
			t.Errorf("got %q, %v", got, err)
		}
	}
}
