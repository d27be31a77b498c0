// Package audit keeps the record of calls, as hash chains that only grow at
// their end. A call that runs has two entries: one written before it starts, and
// one with its outcome. A refused call has one.
package audit

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"time"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/store"
)

// Log is the audit trail of one store. It is safe for concurrent use.
type Log struct {
	db   store.Store
	keep Retention
	now  func() time.Time
}

// New returns the trail in db. Writing to it prunes what keep does not cover.
func New(db store.Store, keep Retention) *Log {
	keep.MaxAge = cmp.Or(max(keep.MaxAge, 0), defaultMaxAge)
	keep.MaxRecords = cmp.Or(max(keep.MaxRecords, 0), defaultMaxRecords)
	return &Log{db: db, keep: keep, now: time.Now}
}

// Begin records a call that is about to run. If it fails, the call must not
// run. It sets r's Outcome to [Started], and its Time if that is zero.
func (l *Log) Begin(ctx context.Context, r *Record) error {
	r.Outcome, r.seq, r.begun = Started, 0, r.verdict()
	w := &write{log: l, entry: l.callEntry(r, nil)}
	err := l.db.WriteChain(ctx, func(c store.Chain) error {
		c.Fence(r.Session)
		return w.add(c)
	})
	if err == nil {
		r.seq = w.tried[len(w.tried)-1].Seq
	} else if errors.Is(err, store.ErrUnavailable) {
		l.refuseLater(w, *r, err)
	}
	return err
}

// End adds the outcome to the record that was given to [Log.Begin]: the fields
// from Outcome on, and any later decision. It writes even if ctx has ended, as a cancelled call's has.
// After [store.ErrUnavailable] it goes on trying in the background.
func (l *Log) End(ctx context.Context, r *Record) error { return l.writeOrLater(ctx, l.lastEntry(r)) }

// EndBehind starts what [Log.End] does, or returns false if the store cannot do that now. Whoever
// reads the trail afterwards waits for the outcome. A crash before it is written leaves [Started].
func (l *Log) EndBehind(r *Record, failed func(error)) bool {
	db, can := l.db.(store.BehindWriter)
	r = new(*r)
	return can && db.WriteBehind(func(c store.Chain) error { return (&write{log: l, entry: l.lastEntry(r)}).add(c) }, failed)
}

// Refuse records, in one write, a call that never ran. It persists as [Log.End] does.
func (l *Log) Refuse(ctx context.Context, r *Record) error {
	return l.writeOrLater(ctx, l.callEntry(r, r.ending()))
}

// lastEntry is the end of a call that has begun, and otherwise all of it.
func (l *Log) lastEntry(r *Record) store.Entry {
	if r.seq == 0 {
		return l.callEntry(r, r.ending())
	}
	body := struct {
		*verdict
		*ending
	}{ending: r.ending()}
	if now := r.verdict(); now != r.begun {
		body.verdict = &now
	}
	return store.Entry{Kind: store.KindEnd, Call: r.seq, Time: r.Time.UnixMicro(), Outcome: display.Ends(r.Outcome, maxName), Body: encode(body)}
}

func (l *Log) callEntry(r *Record, end *ending) store.Entry {
	if r.Time.IsZero() {
		r.Time = l.now()
	}
	e := store.Entry{Kind: store.KindCall, Time: r.Time.UnixMicro(), User: display.Ends(r.User, maxName), Tool: display.Ends(r.Tool, maxName)}
	if end != nil {
		e.Outcome = display.Ends(r.Outcome, maxName)
	}
	e.Body = encode(struct {
		opening
		*ending
	}{r.opening(), end})
	return e
}

// hash covers every column of e, and the hash before it. Each text follows its
// length, so that nothing can move from one to the next unseen.
func hash(previous string, e store.Entry) string {
	data := make([]byte, 0, 1024)
	for _, n := range [...]int64{e.Seq, e.Call, e.Time} {
		data = binary.BigEndian.AppendUint64(data, uint64(n))
	}
	for _, text := range [...]string{previous, e.Kind, e.User, e.Tool, e.Outcome, e.Body} {
		data = append(binary.BigEndian.AppendUint64(data, uint64(len(text))), text...)
	}
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}
