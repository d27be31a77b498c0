package server

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/mitten/mitten/internal/history"
	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/token"
	"github.com/mitten/mitten/tool"
)

func (c *client) undo(r *api.UndoRequest) *api.Result {
	c.t.Helper()
	reply, err := c.Undo(c.t.Context(), r)
	succeed(c.t, err)
	return reply.Result
}

func (c *client) entries(session string) []*api.HistoryEntry {
	c.t.Helper()
	reply, err := c.ListHistory(c.t.Context(), &api.ListHistoryRequest{Session: session})
	succeed(c.t, err)
	return reply.Entries
}

func TestACallIsListedShownAndUndone(t *testing.T) {
	r := start(t, anyCommand)
	c, person := r.as("ada", token.Agent), r.as("ada", token.Approver)
	c.sh("", "echo one > a; echo b > b")
	edit := withID("edit", shell("", `echo two > a; rm b; echo odd > "$(printf 'c\377')"`))
	first := c.call(edit)
	want := &api.Changes{Created: 1, Modified: 1, Deleted: 1, Paths: []string{"a", "b", "c\ufffd"}}
	if again := c.call(edit); !proto.Equal(first.Changes, want) || !proto.Equal(again, first) {
		t.Fatalf("got %v, and then %v", first, again)
	}
	list := c.entries("")
	if len(list) != 2 || list[0].Id != first.Id || list[0].TotalChanges != 3 || list[0].Changes[2].Path != "c\ufffd" {
		t.Fatalf("history is %v", list)
	}
	if one := must(c.ListHistory(t.Context(), &api.ListHistoryRequest{Id: first.Id})).Entries; len(one) != 1 || !proto.Equal(one[0], list[0]) {
		t.Errorf("by its id, the entry is %v", one)
	}
	wantWords(t, must(c.GetDiff(t.Context(), &api.GetDiffRequest{})).Diff, "-one\n+two\n", "+odd\n")
	if diff := must(c.GetDiff(t.Context(), &api.GetDiffRequest{Since: list[1].Id, Paths: []string{"a"}})).Diff; !strings.HasSuffix(diff, "@@\n+two\n") {
		t.Errorf("the diff of a is %q", diff)
	}

	if dry := c.undo(&api.UndoRequest{DryRun: true}); !dry.Ok || dry.Changes != nil {
		t.Errorf("a dry run gives %v", dry)
	}
	undone := c.undo(&api.UndoRequest{RequestId: "once"})
	if again := c.undo(&api.UndoRequest{RequestId: "once"}); again.Id != undone.Id || c.sh("", "cat *") != "one\nb\n" || !c.entries("")[1].Undone {
		t.Fatalf("got %v, and then %v", undone, again)
	}

	succeed(t, os.WriteFile(defaultWorkspace(c)+"/a", []byte("mine\n"), 0o644))
	wantFailure(t, c.undo(&api.UndoRequest{Id: undone.Id}), "failed", "conflict")
	force := &api.UndoRequest{Id: undone.Id, Force: true}
	wantStatus(t, errorOf(c.Undo(t.Context(), force)), connect.CodePermissionDenied, "approver")
	if result := person.undo(force); c.sh("", "cat a") != "two\n" {
		t.Errorf("a person's force gives %s", result.Text)
	}
}

func TestRequestsAboutHistoryAreBounded(t *testing.T) {
	c := start(t, "").as("ada", token.Agent)
	for _, bad := range []*api.GetDiffRequest{
		{Id: "a", Since: "b"}, {Since: strings.Repeat("a", maxID+1)}, {Paths: []string{""}},
		{Paths: []string{strings.Repeat("a", maxPath+1)}}, {Paths: slices.Repeat([]string{"a"}, maxPaths+1)},
	} {
		wantStatus(t, errorOf(c.GetDiff(t.Context(), bad)), connect.CodeInvalidArgument, "")
		wantStatus(t, errorOf(c.Undo(t.Context(), &api.UndoRequest{Id: bad.Id, Since: bad.Since, Paths: bad.Paths})), connect.CodeInvalidArgument, "")
	}
	wantStatus(t, errorOf(c.ListHistory(t.Context(), &api.ListHistoryRequest{Limit: maxEntries + 1})), connect.CodeInvalidArgument, "limit")
	wantStatus(t, errorOf(c.GetDiff(t.Context(), &api.GetDiffRequest{})), connect.CodeNotFound, "no change")

	large := history.Entry{Changes: slices.Repeat([]history.Change{{Path: strings.Repeat("a", 100)}}, maxChanges+1)}
	list := &api.ListHistoryResponse{Entries: entriesOf(slices.Repeat([]history.Entry{large}, maxEntries), text)}
	if size := proto.Size(list); size > 4<<20 || len(list.Entries[0].Changes) != maxChanges || list.Entries[maxEntries-1].TotalChanges != maxChanges+1 {
		t.Errorf("the reply takes %d bytes", size)
	}
}

func TestHistoryShowsNoSecret(t *testing.T) {
	t.Setenv("KEY", canary)
	c := start(t, anyCommand+"secrets: {KEY: {from_env: KEY, hosts: [api.example.com]}}").as("ada", token.Agent)
	c.sh("", "echo "+canary+" > named-"+canary)
	if got := fmt.Sprint(c.entries(""), must(c.GetDiff(t.Context(), &api.GetDiffRequest{}))); strings.Contains(got, canary) || !strings.Contains(got, "named-") {
		t.Errorf("got %s", got)
	}
}

func TestAPersonsUndoIsTheirsAndOutlastsARestart(t *testing.T) {
	r := start(t, anyCommand)
	c := r.as("bot", token.Agent)
	s := c.open(&api.CreateSessionRequest{})
	c.sh(s.Id, "echo made > note")
	r.stop()

	r = startIn(t, r.State, anyCommand+"enabled_tools: ['system:shell']\nrules: [{writes: note, action: ask}]")
	c, admin := r.with(c.token), r.as("operator", token.Admin)
	wantWords(t, must(admin.GetDiff(t.Context(), &api.GetDiffRequest{Session: s.Id})).Diff, "+made")
	wantStatus(t, errorOf(c.Undo(t.Context(), &api.UndoRequest{Session: s.Id})), connect.CodePermissionDenied, "not enabled")
	result := admin.undo(&api.UndoRequest{Session: s.Id})
	record := must(c.ListAuditRecords(t.Context(), &api.ListAuditRecordsRequest{Limit: 1})).Records[0]
	if !result.Ok || exists(s.Workspace, "note")() || record.Id != result.Id || record.DecidedBy != "operator" {
		t.Errorf("got %s, recorded as %v", result.Text, record)
	}
	wantWords(t, c.call(shell(s.Id, "true")).Notice, "interrupted")
}

func TestUsersOfOneFolderHaveTheirOwnHistory(t *testing.T) {
	underEachKind(t, usersOfOneFolderHaveTheirOwnHistory)
}

func usersOfOneFolderHaveTheirOwnHistory(t *testing.T, k kind) {
	folder := t.TempDir()
	r := start(t, k.config+anyCommand+fmt.Sprintf(`serve: {folders: [{path: %q, users: ["*"]}]}`, folder))
	ada, bob := r.as("ada", token.Approver), r.as("bob", token.Approver)
	for _, c := range []*client{ada, bob} {
		c.open(&api.CreateSessionRequest{Name: "work", Folder: folder})
	}
	id := ada.call(shell("work", "echo made > note")).Id
	if got := bob.entries("work"); len(got) > 0 {
		t.Errorf("bob sees %v", got)
	}
	wantStatus(t, errorOf(bob.ListHistory(t.Context(), &api.ListHistoryRequest{Session: "work", Id: id})), connect.CodeNotFound, "no call")
	wantStatus(t, errorOf(bob.GetDiff(t.Context(), &api.GetDiffRequest{Session: "work", Id: id})), connect.CodeNotFound, "no call")
	wantFailure(t, bob.undo(&api.UndoRequest{Session: "work", Id: id, Force: true}), "not_found", "no call")

	// A host folder's history outlasts its session.
	must(ada.CloseSession(t.Context(), &api.CloseSessionRequest{Session: "work"}))
	ada.open(&api.CreateSessionRequest{Name: "look", Folder: folder, ReadOnly: true})
	wantStatus(t, errorOf(ada.Undo(t.Context(), &api.UndoRequest{Session: "look", Id: id})), connect.CodePermissionDenied, "read-only")
	ada.open(&api.CreateSessionRequest{Name: "next", Folder: folder})
	if result := ada.undo(&api.UndoRequest{Session: "next", Id: id}); !result.Ok || exists(folder, "note")() {
		t.Errorf("got %s", result.Text)
	}
}

func TestAClosedSessionLeavesNoHistory(t *testing.T) {
	r := start(t, anyCommand)
	c := r.as("ada", token.Agent)
	left := func() (names []string) {
		succeed(t, filepath.WalkDir(filepath.Join(r.State, "history"), func(path string, _ fs.DirEntry, err error) error {
			names = append(names, filepath.Base(path))
			if errors.Is(err, fs.ErrNotExist) { // an entry is renamed when it is sealed
				return nil
			}
			return err
		}))
		return names
	}
	c.output(request("", "process:start", object{"command": "while :; do date > now; sleep 0.01; done"}))
	c.sh("", "echo made > note")
	before := left()
	must(c.CloseSession(t.Context(), &api.CloseSessionRequest{Session: "default"}))
	if after := left(); !slices.Equal(after, []string{"history", "locks", "users", "_ada"}) || len(before) <= len(after) {
		t.Errorf("the state folder had %q, and keeps %q", before, after)
	}
}

func TestHistoryGetsTheRoomThatFilesLeave(t *testing.T) {
	const quota = 10 << 20
	r := start(t, anyCommand+"serve: {quotas: {disk: 10MiB}}")
	c, calm := r.as("busy", token.Agent), r.as("calm", token.Agent)
	calm.sh("", "echo made > note")
	for i := range 8 {
		c.sh("", fmt.Sprint("head -c 2M /dev/urandom > file # ", i))
	}
	eventually(t, "history fits", func() bool {
		return sizeOf(must(os.OpenRoot(r.history.Folder("busy"))), 0, quota) <= quota-2<<20
	})
	if list := c.entries(""); len(list) != 3 || !strings.HasSuffix(list[0].Summary, "7") || len(calm.entries("")) != 1 {
		t.Errorf("history is %v", list)
	}

	// The old content and the new do not fit together, yet the call is not stopped.
	c.sh("", "head -c 7M /dev/urandom > file")
	c.sh("", "head -c 7M /dev/urandom > file; sleep 1.5")

	u := r.user("busy")
	if u.measureDisk(); len(c.entries("")) != 1 {
		t.Errorf("the newest call alone should stay, to be undone: %v", c.entries(""))
	}

	// What an undo has put back so far does not push out the rest.
	c.sh("", "rm file")
	u.measureDisk() // which follows any that still counted the file
	c.sh("", "touch later")
	u.measureDisk()
	release := must(u.admit(t.Context(), "", tool.Entry{Tool: tool.Tool{Name: undoTool}}, false))
	succeed(t, os.WriteFile(defaultWorkspace(c)+"/part", make([]byte, 5<<20), 0o644))
	if u.measureDisk(); len(c.entries("")) != 2 {
		t.Error("the entry went while an undo ran")
	}
	release()
	if u.measureDisk(); len(c.entries("")) != 1 {
		t.Error("the entry stays, beyond the quota")
	}
}

func TestWhatACallReplacesBeyondTheQuotaIsKeptOrRefused(t *testing.T) {
	folder := t.TempDir()
	r := start(t, anyCommand+fmt.Sprintf(`serve: {quotas: {disk: 2MiB}, folders: [{path: %q, users: ["*"]}]}`, folder))
	c := r.as("bot", token.Approver)
	id := c.open(&api.CreateSessionRequest{Folder: folder}).Id
	for name, size := range map[string]int{"a": 4 << 20, "b": 3 << 20, "huge": 6 << 20} {
		succeed(t, os.WriteFile(folder+"/"+name, make([]byte, size), 0o644))
	}
	result := c.call(shell(id, "true > huge; rm a b"))
	if r.user("bot").measureDisk(); !strings.Contains(result.Text, "one call may replace 4MiB") || len(c.entries(id)) != 1 {
		t.Fatalf("history is %v after %s", c.entries(id), result.Text)
	}
	const sizes = "echo $(stat -c %s *)"
	left := c.sh(id, sizes)
	// As if a measure fell into the undo, whose own entry is then the newest.
	u := r.user("bot")
	u.disk.undoing.Add(1)
	if undo := c.undo(&api.UndoRequest{Session: id}); !undo.Ok {
		t.Fatal(undo.Text)
	}
	if used := u.measureDisk(); used > 1<<20 {
		t.Errorf("during the undo, %d bytes count", used)
	}
	u.disk.undoing.Add(-1)
	if got := strings.Fields(left + " | " + c.sh(id, sizes)); strings.Join(got, " ") != "3145728 6291456 | 4194304 3145728 6291456" {
		t.Errorf("the sizes before and after the undo are %s", got)
	}
}
