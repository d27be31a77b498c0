package server

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/token"
)

func TestACountStaysInItsFolderAndSaysWhenItIsPartial(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	succeed(t, os.WriteFile(filepath.Join(outside, "canary"), make([]byte, 1<<20), 0o600))
	succeed(t, os.Symlink(outside, filepath.Join(dir, "link")))
	succeed(t, syscall.Mkfifo(filepath.Join(dir, "pipe"), 0o600))
	succeed(t, os.MkdirAll(filepath.Join(dir, "a", "empty"), 0o700))
	succeed(t, os.WriteFile(filepath.Join(dir, "a", "file"), []byte("12345"), 0o600))
	succeed(t, os.WriteFile(filepath.Join(dir, "\xff"), nil, 0o600))

	got := countFolder(dir, 6)
	if got.Files != 4 || got.Bytes != int64(5+len(outside)) || got.Partial || !slices.Equal(got.Names, []string{"a/", "link", "pipe", "\ufffd"}) {
		t.Errorf("the whole folder: %v", got)
	}
	if got := countFolder(dir, 5); !got.Partial {
		t.Errorf("one entry too many: %v", got)
	}
	succeed(t, os.MkdirAll(dir+strings.Repeat("/d", maxCountDepth+1), 0o700))
	if got := countFolder(dir, maxCounted); !got.Partial || got.Files != 4 {
		t.Errorf("too deep: %v", got)
	}
	if got := countFolder(filepath.Join(dir, "missing"), 1); got.Partial || got.Files != 0 {
		t.Errorf("a folder that was never made: %v", got)
	}
}

func TestPreviewCloseChangesNothing(t *testing.T) {
	c := start(t, anyCommand).as("ada", token.Agent)
	session := c.open(&api.CreateSessionRequest{}).Id
	c.sh(session, "echo kept > note")
	loss := must(c.PreviewClose(t.Context(), &api.PreviewCloseRequest{Session: session}))
	if loss.Workspace.GetFiles() != 1 || !loss.History || loss.Home == nil || loss.Home.Files != 0 || loss.Calls+loss.Processes+loss.Requests != 0 {
		t.Errorf("got %v", loss)
	}
	if got := c.sh(session, "cat note"); got != "kept\n" {
		t.Errorf("the note holds %q", got)
	}
	wantStatus(t, errorOf(c.PreviewClose(t.Context(), &api.PreviewCloseRequest{})), connect.CodeInvalidArgument, "name the session")
	wantStatus(t, errorOf(c.PreviewClose(t.Context(), &api.PreviewCloseRequest{Session: "missing"})), connect.CodeNotFound, "no session")
}

func TestAPrivateServerLosesNoFilesByAClose(t *testing.T) {
	c := start(t, anyCommand, func(s *Server) { s.Workspace = t.TempDir() }).as("ada", token.Approver)
	loss := must(c.PreviewClose(t.Context(), &api.PreviewCloseRequest{Session: c.open(&api.CreateSessionRequest{}).Id}))
	if loss.Workspace != nil || loss.Home != nil {
		t.Errorf("got %v", loss)
	}
	if command := must(c.GetIdentity(t.Context(), &api.GetIdentityRequest{})).TokenCommand; command != "" {
		t.Errorf("no command makes its tokens, yet it names %q", command)
	}
}

func TestACloseAndACallAfterItAreRecorded(t *testing.T) {
	r := start(t, anyCommand)
	c := r.as("bot", token.Agent)
	s := c.open(&api.CreateSessionRequest{})
	must(c.CloseSession(t.Context(), &api.CloseSessionRequest{Session: s.Id}))
	wantStatus(t, errorOf(c.CallTool(t.Context(), shell(s.Id, "true"))), connect.CodeNotFound, "no session")
	var got []string
	for _, record := range must(c.ListAuditRecords(t.Context(), &api.ListAuditRecordsRequest{Session: s.Id})).Records {
		got = append(got, record.Tool+" "+record.Outcome+" "+record.DecidedBy)
	}
	slices.Sort(got)
	if want := []string{"session:close ok bot", "system:shell not_found mitten"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
