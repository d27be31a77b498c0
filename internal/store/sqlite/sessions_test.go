package sqlite

import (
	"database/sql"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/store"
)

func TestSessionsOfVersion5AreKept(t *testing.T) {
	dir := t.TempDir()
	file, err := sql.Open("sqlite", Path(dir))
	succeed(t, err)
	_, err = file.Exec(strings.Join(migrations[:5], ";") + `;PRAGMA user_version = 5;
INSERT INTO sessions VALUES ('old', 'ann', 'work', '/srv', '{}', 1, 1000)`)
	succeed(t, errors.Join(err, file.Close()))

	db := openIn(t, dir)
	old := store.Session{ID: "old", User: "ann", Name: "work", Folder: "/srv", Policy: "{}", ReadOnly: true, Created: time.UnixMilli(1000)}
	added := store.Session{
		ID: "new", User: "ann", Created: time.UnixMilli(2000), Image: "oci:/a", Workdir: "/testbed", FromCheckpoint: true,
		Env: map[string]string{"A": "<é>"}, Labels: map[string]string{"task": ""}, Expires: time.UnixMilli(5000),
	}
	succeed(t, db.AddSession(t.Context(), added, 2))
	if got, err := db.Sessions(t.Context(), ""); err != nil || !reflect.DeepEqual(got, []store.Session{old, added}) {
		t.Errorf("got %+v: %v", got, err)
	}
	for now, want := range map[int64][]string{4999: nil, 5000: {"new"}} {
		if got, err := db.ExpiredSessions(t.Context(), time.UnixMilli(now)); err != nil || !slices.Equal(got, want) {
			t.Errorf("at %d, %q have expired: %v", now, got, err)
		}
	}
}
