package keep

import (
	"bytes"
	"encoding/gob"
	"encoding/json"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/history/journal"
	"github.com/mitten/mitten/internal/history/protect"
)

// remote is a Host at the other end of a socket. Paths travel as Data, since they need not be UTF-8.
type remote struct{ *wire.Client }

// Connect returns a Keeper whose host is the supervisor. It takes over the socket.
func Connect(socket int, setup wire.Writes) (*Keeper, error) {
	conn, err := wire.NewConn(socket, 2)
	if err != nil {
		return nil, err
	}
	client := wire.NewClient(conn, func() {}, func() string { return "" })
	k, err := New(remote{client}, setup)
	if err != nil {
		return nil, err
	}
	go client.Receive(func(m *wire.Message) (bool, error) {
		if m.Op == wire.OpCut {
			go func() {
				k.Cut(m.Target)
				_ = client.Tell(&wire.Message{ID: m.ID, Op: wire.OpDone}) // it fails once the supervisor has gone
			}()
		}
		return m.Op == wire.OpCut, nil
	})
	return k, nil
}

func (r remote) ask(m *wire.Message) (*wire.Message, error) {
	request := r.NewRequest()
	defer r.Forget(request)
	reply, err := r.Exchange(request, m)
	switch {
	case err != nil:
		return new(wire.Message), unix.EIO
	case reply.Failure == nil:
		return reply, nil
	case reply.Failure.Errno != 0:
		return reply, unix.Errno(reply.Failure.Errno)
	}
	return reply, errors.New(reply.Failure.Step)
}

// Open's reply has the lock, and then any journal.
func (r remote) Open(mark uint64) (Opened, error) {
	reply, err := r.ask(&wire.Message{Op: wire.OpOpen, Target: mark})
	if err != nil {
		return Opened{}, unix.EROFS // the supervisor has reported why
	}
	fds := append(reply.FDs, -1, -1)
	o := Opened{Lock: fds[0], Journal: fds[1], Room: int64(reply.Size)}
	return o, gob.NewDecoder(bytes.NewReader(reply.Data)).Decode(&o.Rules)
}

func (r remote) Room(mark uint64, size int64) (int64, error) {
	reply, err := r.ask(&wire.Message{Op: wire.OpRoom, Target: mark, Size: int(size)})
	return int64(reply.Size), err
}

func (r remote) Link(mark uint64, fd int, file string) (uint32, error) {
	reply, err := r.ask(&wire.Message{Op: wire.OpLink, Target: mark, FDs: []int{fd}, Data: []byte(file)})
	return uint32(reply.Size), err
}

func (r remote) Copy(mark uint64, fd int) (uint32, error) {
	reply, err := r.ask(&wire.Message{Op: wire.OpCopy, Target: mark, FDs: []int{fd}})
	return uint32(reply.Size), err
}

func (r remote) Refuse(mark uint64, refusal protect.Refusal) bool {
	body, _ := json.Marshal(refusal) // plain data always encodes
	reply, _ := r.ask(&wire.Message{Op: wire.OpRefuse, Target: mark, Body: body})
	return reply.Size == 1
}

func (r remote) Claim(mark uint64, file string, fresh bool) error {
	body, _ := json.Marshal(fresh)
	_, err := r.ask(&wire.Message{Op: wire.OpClaim, Target: mark, Data: []byte(file), Body: body})
	return err
}

// Claimed fails only when the supervisor has gone.
func (r remote) Claimed(mark uint64, file string, id journal.ID) {
	body, _ := json.Marshal(id)
	_, _ = r.ask(&wire.Message{Op: wire.OpClaimed, Target: mark, Data: []byte(file), Body: body})
}
