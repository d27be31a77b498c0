package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/sqlite"
)

func (t *trial) longTrail(ctx context.Context) error {
	if err := fillTrail(ctx, t.server.state(), t.size); err != nil {
		return err
	}
	t.firstCall(ctx, "first call")
	var last output
	t.measure("1,000 calls", func() (err error) {
		for n := 0; n < 1000 && err == nil; n++ {
			last, err = t.do(ctx, "fs:list_dir", object{})
		}
		return err
	})
	t.measure("list the newest 100", func() error {
		reply, err := t.ListAuditRecords(ctx, new(api.ListAuditRecordsRequest))
		if err := expect(err, len(reply.GetRecords()), 100); err != nil {
			return err
		}
		return expect(nil, reply.Records[0].Id, last.record)
	})
	t.measure("find a rare tool's call", func() error {
		reply, err := t.ListAuditRecords(ctx, &api.ListAuditRecordsRequest{Tool: "git:*"})
		return expect(err, len(reply.GetRecords()), 1)
	})
	return t.verify(ctx)
}

func (t *trial) verify(ctx context.Context) error {
	start, verify, peak := time.Now(), t.server.command(ctx, "audit", "verify"), 0
	verify.Stderr = os.Stderr
	if err := verify.Start(); err != nil {
		return err
	}
	// The peak that Wait reports starts at this program's own.
	for now := 1; now > 0; time.Sleep(10 * time.Millisecond) {
		now = procNumber(verify.Process.Pid, "status", "VmHWM") << 10
		peak = cmp.Or(now, peak)
	}
	if err := verify.Wait(); err != nil {
		return fmt.Errorf("mitten audit verify: %w", err)
	}
	used := verify.ProcessState.UserTime() + verify.ProcessState.SystemTime()
	fmt.Printf("  %-34s %11s, CPU %11s; peak: %s\n", "mitten audit verify", ms(time.Since(start)), ms(used), mib(peak))
	return nil
}

// fillTrail writes many calls to a transaction, in the format that docs/audit.md gives.
// The one in the middle is of a tool that no other has.
func fillTrail(ctx context.Context, state string, calls int) error {
	db, err := sqlite.Open(state)
	if err != nil {
		return err
	}
	start := time.Now().Add(-time.Hour).UnixMicro()
	for n := 0; n < calls && err == nil; {
		err = db.WriteChain(ctx, func(c store.Chain) (err error) {
			for end := min(n+10_000, calls); n < end && err == nil; n++ {
				call := store.Entry{
					Kind: store.KindCall, Call: c.Head().Seq + 1, Time: start + int64(n), User: trialUser, Tool: "fs:read_file",
					Body: fmt.Sprintf(`{"id":"%026d","arguments":{"path":"src/file-%[1]d.go"},"decision":"allow","decided_by":"default"}`, n),
				}
				if n == calls/2 {
					call.Tool = "git:push"
				}
				c.Head().Calls, c.Head().Oldest = c.Head().Calls+1, start
				err = errors.Join(link(c, call), link(c, store.Entry{Kind: store.KindEnd, Call: call.Call, Time: call.Time, Outcome: "ok", Body: `{"duration_ns":400000}`}))
			}
			return err
		})
	}
	return errors.Join(err, db.Close())
}

func link(c store.Chain, e store.Entry) error {
	e.Seq = c.Head().Seq + 1
	var data []byte
	for _, n := range []int64{e.Seq, e.Call, e.Time} {
		data = binary.BigEndian.AppendUint64(data, uint64(n))
	}
	for _, text := range []string{c.Head().Hash, e.Kind, e.User, e.Tool, e.Outcome, e.Body} {
		data = append(binary.BigEndian.AppendUint64(data, uint64(len(text))), text...)
	}
	sum := sha256.Sum256(data)
	e.Hash = hex.EncodeToString(sum[:])
	c.Head().Seq, c.Head().Hash = e.Seq, e.Hash
	return c.Insert(e)
}
