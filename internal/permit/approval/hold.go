package approval

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/audit"
)

// Holds is the folder in which a call that waits for a person locks a file, named for its
// request. The kernel drops the lock however the process dies.
const Holds = "waiting"

// Hold marks a call as waiting until release. Should the process die first,
// [Queue.Sweep] adds record to the audit trail and withdraws its request.
func (q Queue) Hold(record audit.Record) (release func(), err error) {
	dir := filepath.Join(q.DB.Folder(), Holds)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(dir, record.ApprovalID), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	release = func() {
		_ = os.Remove(file.Name())
		file.Close()
	}
	encoder := json.NewEncoder(file)
	encoder.SetEscapeHTML(false)
	if err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err == nil {
		err = encoder.Encode(record)
	}
	if err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// Sweep ends the calls whose process died while they waited.
func (q Queue) Sweep(ctx context.Context) error {
	entries, err := os.ReadDir(filepath.Join(q.DB.Folder(), Holds))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		err = errors.Join(err, q.sweep(ctx, entry.Name()))
	}
	return err
}

func (q Queue) sweep(ctx context.Context, id string) error {
	// A cluster's command may have no state folder, and the files of the current one are not holds.
	if q.DB.Folder() == "" {
		return nil
	}
	file, err := os.Open(filepath.Join(q.DB.Folder(), Holds, id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		return nil
	} else if err != nil {
		return err
	}
	// The lock's last holder may have removed the file, and an empty one is about to be locked.
	if info, err := os.Stat(file.Name()); err != nil || info.Size() == 0 {
		return nil //nolint:nilerr // There is nothing to end.
	}
	if err := q.DB.EndApproval(ctx, id, store.Withdrawn, nil, time.Now()); err != nil {
		return err
	}
	// A record that was cut short is of a call that had not yet asked anyone.
	if record := new(audit.Record); json.NewDecoder(file).Decode(record) == nil {
		// This process may not know the retention, so it prunes nothing.
		if err := audit.New(q.DB, audit.Retention{MaxAge: math.MaxInt64, MaxRecords: math.MaxInt}).Refuse(ctx, record); err != nil {
			return err
		}
	}
	return os.Remove(file.Name())
}
