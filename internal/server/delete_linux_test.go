package server

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/token"
)

func TestDeletingAsksOnlyAmongTheUsersFiles(t *testing.T) {
	folder := t.TempDir()
	grant := anyCommand + "serve: {folders: [{path: " + folder + ", users: [ann]}]}\n"
	for _, c := range []struct {
		name, config, folder, path string
		asks                       bool
	}{
		{"its own workspace", grant, "", "doomed", false},
		{"its own /tmp", grant, "", "/tmp/doomed", false},
		{"a rule", askToDelete, "", "doomed", true},
		{"a folder of the host", grant, folder, "doomed", true},
		{"a grant beside its own workspace", grant + "policy: {write_paths: [" + folder + "]}", "", filepath.Join(folder, "doomed"), true},
	} {
		t.Run(c.name, func(t *testing.T) {
			ann := start(t, c.config).as("ann", token.Agent)
			id := ann.open(&api.CreateSessionRequest{Folder: c.folder}).Id
			ann.output(request(id, "fs:write_file", object{"path": c.path, "content": "x"}))
			result := ann.call(request(id, "fs:delete", object{"path": c.path}))
			if asked := result.GetError().GetApprovalId() != ""; asked != c.asks || result.Ok == c.asks {
				t.Errorf("got %v", result)
			}
			_ = os.Remove(filepath.Join(folder, "doomed"))
		})
	}
}
