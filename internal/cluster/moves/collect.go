package moves

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/mitten/mitten/internal/hostfs"
)

// cachedFor is how long a checkpoint stays on a volume after its last use there.
const cachedFor = time.Hour

// Collect deletes the objects that nothing uses, and what this volume need not keep. freed says that some of its layers may now be unused.
func (m *Mover) Collect(ctx context.Context) (freed bool, err error) {
	hostfs.Sweep(m.staging())
	freed, err = m.trimCache(ctx)
	for more := true; more; {
		n, failed := m.db.Collect(ctx, func(key string) error { return m.objects.Delete(ctx, key) })
		more, err = n > 0 && failed == nil, errors.Join(err, failed)
	}
	return freed, err
}

func (m *Mover) trimCache(ctx context.Context) (freed bool, err error) {
	entries, _ := os.ReadDir(m.cacheFolder()) // there is none before the first
	if len(entries) == 0 {
		return false, nil
	}
	ids := make([]string, len(entries))
	for i, entry := range entries {
		ids[i] = strings.TrimSuffix(entry.Name(), ".json")
	}
	listed, err := m.db.ListedCheckpoints(ctx, ids)
	if err != nil {
		return false, err
	}
	slices.Sort(listed)
	for i, entry := range entries {
		_, isListed := slices.BinarySearch(listed, ids[i])
		isDraft := ids[i] == entry.Name()
		if info, err := entry.Info(); err == nil && (time.Since(info.ModTime()) > cachedFor || !isListed && !isDraft) {
			freed = os.Remove(filepath.Join(m.cacheFolder(), entry.Name())) == nil || freed
		}
	}
	return freed, nil
}
