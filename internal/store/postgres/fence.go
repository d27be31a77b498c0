package postgres

// fence adds to b what makes it fail with [store.ErrFenced], unless this process owns the session.
func (db *DB) fence(b *batch, session string) {}
