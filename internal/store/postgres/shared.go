package postgres

import "github.com/mitten/mitten/internal/store"

func (db *DB) Shared() store.Shared { return nil }
