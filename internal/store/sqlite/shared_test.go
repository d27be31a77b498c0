package sqlite_test

import (
	"testing"

	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/storetest"
	"github.com/mitten/mitten/internal/tools/custom"
	"github.com/mitten/mitten/internal/tools/mcp"
)

// stateFolder is the files that lie beside state.db.
type stateFolder struct {
	custom.Folder
	mcp.Files
}

func TestTheSharedSuite(t *testing.T) {
	storetest.RunShared(t, func(t *testing.T) func() store.Shared {
		dir := t.TempDir()
		return func() store.Shared { return stateFolder{custom.FolderIn("", dir), mcp.Files(dir)} }
	})
}
