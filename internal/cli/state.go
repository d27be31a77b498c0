package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/permit/approval"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/sqlite"
)

// errNoState is followed, in an error's text, by the state file that is missing.
var errNoState = errors.New("there is no")

// openState opens the database that --state names. It leaves none behind under
// a mistyped name, unless asked to create it.
func openState(flag string, create bool) (db store.Store, err error) {
	dir := config.DefaultState()
	if flag != "" {
		if dir, err = absolute(flag); err != nil {
			return nil, fmt.Errorf("--state: %w", err)
		}
	}
	if _, err := os.Stat(sqlite.Path(dir)); dir != "" && !create && errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w %s", errNoState, sqlite.Path(dir))
	}
	if db, err = sqlite.Open(dir); err != nil {
		return nil, err
	}
	if err := (approval.Queue{DB: db}).Sweep(context.Background()); err != nil {
		report("cannot record the calls that were waiting when Mitten stopped: "+err.Error(), "")
	}
	return db, nil
}

func withState(flag string, create bool, use func(store.Store) error) error {
	db, err := openState(flag, create)
	if err != nil {
		return err
	}
	err = use(db)
	return cmp.Or(err, db.Close())
}
