// Package audit keeps the record of calls, as a hash chain that only grows at
// its end. A call that runs has two entries: one written before it starts, and
// one with its outcome. A refused call has one.
package audit

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"time"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/store"
)

// Log is the audit trail of one state folder. It is safe for concurrent use.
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
func (l *Log) Begin(ctx context.Context, r *Record) (err error) {
	r.Outcome = Started
	r.seq, err = l.append(ctx, l.callEntry(r, nil))
	return err
}

// End adds the outcome to the record that was given to [Log.Begin]: the fields
// from Outcome on. It writes even if ctx has ended, as a cancelled call's has.
func (l *Log) End(ctx context.Context, r *Record) error {
	if r.seq == 0 {
		return l.Refuse(ctx, r)
	}
	_, err := l.append(context.WithoutCancel(ctx), store.Entry{
		Kind: store.KindEnd, Call: r.seq, Time: r.Time.UnixMicro(), Outcome: display.Ends(r.Outcome, maxName), Body: encode(r.ending()),
	})
	return err
}

// Refuse records, in one write, a call that never ran. It writes even if ctx has ended.
func (l *Log) Refuse(ctx context.Context, r *Record) error {
	_, err := l.append(context.WithoutCancel(ctx), l.callEntry(r, r.ending()))
	return err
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

func (l *Log) append(ctx context.Context, e store.Entry) (seq int64, err error) {
	err = l.db.WriteChain(ctx, func(c store.Chain) error {
		if e.Kind == store.KindCall {
			e.Call = c.Head().Seq + 1
			if c.Head().Calls++; c.Head().Calls == 1 {
				c.Head().Oldest = e.Time
			}
		}
		if err := link(c, e); err != nil || e.Kind != store.KindCall {
			return err
		}
		return l.prune(c, e)
	})
	if err != nil {
		return 0, err
	}
	return e.Call, nil
}

// link makes e the chain's new head.
func link(c store.Chain, e store.Entry) error {
	e.Seq = c.Head().Seq + 1
	e.Hash = hash(c.Head().Hash, e)
	c.Head().Seq, c.Head().Hash = e.Seq, e.Hash
	return c.Insert(e)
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
