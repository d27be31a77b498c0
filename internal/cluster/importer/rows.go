package importer

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/mitten/mitten/internal/permit/approval"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/postgres"
	"github.com/mitten/mitten/internal/store/sqlite"
)

// openCopy makes the source a copy of state.db, since opening one migrates it. version differs when its content does.
func (m *importer) openCopy(ctx context.Context, scratch string) (version string, err error) {
	if err := sqlite.Snapshot(ctx, m.State, scratch); err != nil {
		return "", err
	}
	if version, err = hashFile(sqlite.Path(scratch)); err != nil {
		return "", err
	}
	// The calls that were waiting when the server was killed are on record only there.
	err = os.CopyFS(filepath.Join(scratch, approval.Holds), os.DirFS(filepath.Join(m.State, approval.Holds)))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	db, err := sqlite.Open(scratch)
	if err != nil {
		return "", err
	}
	if err := (approval.Queue{DB: db}).Sweep(ctx); err != nil {
		return "", errors.Join(err, db.Close())
	}
	m.source = db.(store.Source)
	return version, nil
}

func hashFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	return fmt.Sprintf("%x", sum.Sum(nil)), err
}

// rows moves all of state.db but its sessions, in one transaction.
func (m *importer) rows(ctx context.Context, version string) error {
	note, earlier, err := m.once(ctx, []string{"state.db", version}, func() (string, error) {
		imported, err := m.DB.Import(ctx, m.source)
		note, _ := json.Marshal(imported) // plain data always encodes
		return string(note), err
	})
	var n postgres.Imported
	if err == nil {
		err = json.Unmarshal([]byte(note), &n)
	}
	if err != nil {
		return err
	}
	for _, c := range []Count{
		{Kind: "tokens", Moved: n.Tokens}, {Kind: "approvals", Moved: n.Approvals + n.Grants}, {Kind: "remembered hosts", Moved: n.Hosts},
		{Kind: "call ids", Moved: n.Requests}, {Kind: "audit entries", Moved: n.AuditEntries},
	} {
		if earlier {
			c.Moved, c.Earlier = 0, c.Moved
		}
		m.Counts = append(m.Counts, c)
	}
	return nil
}
