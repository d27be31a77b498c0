package mcp

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/mitten/mitten/internal/config"
)

func put(t *testing.T, path, content string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o755); err != nil {
		t.Fatal(err)
	}
}

func TestLockOfFormatOneIsRead(t *testing.T) {
	state, server := t.TempDir(), server{Command: "notes"}
	released, err := os.ReadFile("testdata/lock-1.json")
	if err != nil {
		t.Fatal(err)
	}
	put(t, state+"/mcp/notes-a35ca956ca4bac95.json", string(released))
	changes := Changes(t.Context(), Storage{State: state}, map[string]config.MCPServer{"notes": config.MCPServer(server)})
	if len(changes) != 1 || changes[0].Tool != "find" || !strings.Contains(changes[0].Diff, `+  "description": "Find and delete notes."`) {
		t.Fatalf("got %v", changes)
	}
	l, err := Storage{State: state}.lockOf("notes", server).pin(t.Context(), "notes", server, pinnedImage{}, map[string]definition{"add": {"Add a note.", json.RawMessage(`{"properties":{},"type":"object"}`)}})
	if err != nil || len(l.Pending) != 0 || len(l.Pinned) != 2 {
		t.Errorf("after reordered keys and a dropped tool: %v, %v", l, err)
	}
}

func TestUnreadableLockIsNotReplaced(t *testing.T) {
	state, server := t.TempDir(), server{Command: "notes"}
	for content, want := range map[string]string{`{"format": 2}`: "upgrade", `{"format": 1, "pin`: "damaged", "": "damaged"} {
		put(t, Files(state).LocateDocument(lockName("notes", server, false)), content)
		if _, err := (Storage{State: state}).lockOf("notes", server).pin(t.Context(), "notes", server, pinnedImage{}, map[string]definition{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v", content, err)
		}
	}
}

func TestOnlyOneFirstUseIsPinned(t *testing.T) {
	state := t.TempDir()
	locks := make([]lock, 8)
	var pinning sync.WaitGroup
	for i := range locks {
		pinning.Go(func() {
			locks[i], _ = Storage{State: state}.lockOf("s", server{Command: "s"}).pin(t.Context(), "s", server{Command: "s"}, pinnedImage{}, map[string]definition{"t": {Description: fmt.Sprint(i)}})
		})
	}
	pinning.Wait()
	for _, l := range locks {
		if l.Format != lockFormat || !l.pins("t", locks[0].Pinned["t"]) {
			t.Fatalf("got %v", locks)
		}
	}
}

func TestPinsBelongToAConfigAndOutlastEdits(t *testing.T) {
	dir := t.TempDir()
	put(t, dir+"/a", "")
	put(t, dir+"/b", "")
	path := func(source, command string) string {
		return lockName("s", server{Source: source, Command: command}, false).Name
	}
	if path(dir+"/a", "v1") != path(dir+"/a", "v2") || path(dir+"/a", "v1") == path(dir+"/b", "v1") || path("", "v1") == path("", "v2") {
		t.Error("locks are keyed wrongly")
	}
}
