//go:build amd64 || arm64

package box

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/plan"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/history"
	"github.com/mitten/mitten/internal/history/journal"
	"github.com/mitten/mitten/internal/history/protect"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/policy"
)

// Bounds on what a broker may have under way.
const maxRequests, maxParts = 64, 4096

// serve answers the broker's requests, which are the methods of keep.Host. Like all of PID 1, it is not trusted.
func (w *writes) serve(conn *wire.Conn, b *Box, o Options) {
	w.box, w.options = b, o
	w.broker = wire.NewClient(conn, func() { _ = conn.Close() }, func() string { return "" })
	slots := make(chan struct{}, maxRequests)
	go w.broker.Receive(func(m *wire.Message) (bool, error) {
		if m.Op == wire.OpDone {
			return false, nil
		}
		slots <- struct{}{}
		go func() {
			defer func() { <-slots }()
			defer wire.CloseAll(m.FDs)
			reply := &wire.Message{ID: m.ID, Op: wire.OpDone}
			if err := w.answer(m, reply); err != nil {
				errno, _ := errors.AsType[unix.Errno](err)
				reply.Failure = &wire.Failure{Step: err.Error(), Errno: int(errno)}
			}
			_ = w.broker.Tell(reply) // it fails once the sandbox has ended
			wire.CloseAll(reply.FDs)
		}()
		return true, nil
	})
}

func (w *writes) answer(m, reply *wire.Message) (err error) {
	if m.Op == wire.OpOpen {
		return w.open(m.Target, reply)
	}
	var r protect.Refusal
	if m.Op == wire.OpRefuse {
		if err = json.Unmarshal(m.Body, &r); err != nil {
			return err
		}
	}
	if r.Kind == protect.NewLink {
		why := w.box.plan.CheckLink(r.Path)
		if why == nil {
			reply.Size = 1
			return nil
		}
		r.Kind, r.Why = protect.Protected, why.Error()
	}
	w.mu.Lock()
	if from := w.writerOf(m.Target); r.Kind == protect.Call {
		from.calls, _ = addDenial(from.calls, refusedCall(display.Printable(r.Path, 40)))
		w.mu.Unlock()
		return nil
	}
	p := w.parts[m.Target]
	w.mu.Unlock()
	if p == nil || len(m.Data) > 4*unix.PathMax {
		return unix.EINVAL
	}
	p.using.RLock()
	defer p.using.RUnlock()
	var blob uint32
	switch secrets := w.box.plan.Secrets(); {
	case m.Op == wire.OpRefuse:
		if w.refuse(p, r) {
			reply.Size = 1
		}
		return nil
	case m.Op == wire.OpClaim && path.Base(string(m.Data)) == ".git":
		err = w.box.plan.NoteRepository(path.Dir(string(m.Data)))
	case m.Op == wire.OpClaim && path.Base(string(m.Data)) == "index":
		err = w.box.plan.NoteIndex(string(m.Data))
	case m.Op == wire.OpClaim && secrets != nil:
		secrets.Claim(m.Target, string(m.Data), string(m.Body) == "true")
	case m.Op == wire.OpClaimed && secrets != nil:
		var id journal.ID
		err = json.Unmarshal(m.Body, &id)
		secrets.Claimed(string(m.Data), id)
	case m.Op == wire.OpRoom && p.draft != nil && m.Size > 0:
		var granted int64
		granted, err = p.draft.Room(min(int64(m.Size), 1<<40))
		reply.Size = int(granted)
		return err
	case m.Op == wire.OpLink && p.draft != nil && len(m.FDs) == 1:
		blob, err = p.draft.Link(m.FDs[0], string(m.Data))
	case m.Op == wire.OpCopy && p.draft != nil && len(m.FDs) == 1:
		blob, err = p.draft.Copy(m.FDs[0])
	default:
		err = unix.EINVAL
	}
	reply.Size = int(blob)
	return err
}

// open begins a mark's part. If it cannot, every change is refused.
func (w *writes) open(mark uint64, reply *wire.Message) error {
	w.mu.Lock()
	from, old := w.writerOf(mark), w.parts[mark]
	p := &part{writer: from, author: w.authorOf(from)}
	if len(w.parts) >= maxParts || w.closed {
		w.mu.Unlock()
		return unix.ENFILE
	}
	w.mu.Unlock()
	if old != nil { // the broker has cut it, and a change has come before we heard
		w.seal(mark, old)
	}
	err := w.fill(p, reply)
	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil {
		wire.CloseAll(reply.FDs)
		reply.FDs = nil
		from.denials, _ = addDenial(from.denials, Denial{Kind: protect.Unkept, Target: w.box.plan.Workspace, Hint: fmt.Sprintf(
			"no change can be kept (%v); free room with mitten prune --history, choose another folder with --state, or set history.enabled: false", err)})
		return err
	}
	if w.parts[mark] = p; from.unattended {
		from.pause = min(max(2*from.pause, firstPause), longestPause)
		w.watch(mark, p, from.pause, p.draft.Size())
	}
	return nil
}

func (w *writes) fill(p *part, reply *wire.Message) error {
	rules, err := w.box.rulesFor(&p.author)
	if err != nil {
		return err
	}
	var data bytes.Buffer
	if err := gob.NewEncoder(&data).Encode(rules); err != nil {
		return err
	}
	reply.Data = data.Bytes()
	if w.options.State == "" {
		return nil
	}
	workspace := cmp.Or(w.options.Place, history.Workspace{Path: rules.Workspace, ID: w.options.WorkspaceID})
	lock := history.LockFile(w.options.State, workspace)
	if err := os.MkdirAll(filepath.Dir(lock), 0o700); err != nil {
		return err
	}
	fd, err := unix.Open(lock, unix.O_RDWR|unix.O_CREAT|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return hostfs.Explain(err)
	}
	if reply.FDs = []int{fd}; w.options.History == nil {
		return nil
	}
	if p.draft, err = w.options.History.Begin(workspace, p.author.Call, &rules); err != nil {
		return err
	}
	room, _ := p.draft.Room(0) // the broker asks again when it needs any
	if fd, err = unix.FcntlInt(p.draft.Journal.Fd(), unix.F_DUPFD_CLOEXEC, 0); err != nil {
		_, _ = p.draft.Seal() // which drops it
		return err
	}
	reply.FDs, reply.Size = append(reply.FDs, fd), int(room)
	return nil
}

// refuse reports whether a person's yes lifts a refusal, and else notes it.
func (w *writes) refuse(p *part, r protect.Refusal) (lifted bool) {
	if r.Kind == protect.Way {
		err := w.box.plan.NoteWay(r.Key, display.Clip(r.Path, unix.PathMax))
		if err == nil {
			return true
		}
		r.Kind, r.Why = protect.Protected, r.Why+": "+err.Error()
	}
	r.Kind, r.Path, r.Why = display.Printable(r.Kind, 20), display.Clip(r.Path, unix.PathMax), display.Printable(r.Why, 2000)
	w.mu.Lock()
	// Without marks, anything else that runs could use the yes.
	mayAsk := (r.Asker == protect.AnyTool || r.Asker == protect.FileTool && p.writer.isFileTool) && (w.box.kind.Marks || p.writer.alone)
	w.mu.Unlock()
	if mayAsk && p.author.Lifts != nil && p.author.Lifts(r) {
		return true
	}
	if r.Asker == protect.AnyTool && !mayAsk {
		r.Why += "; under this isolation a yes counts only while nothing else runs in the sandbox"
	}
	p.author.Tell(r)
	denial := Denial{Kind: r.Kind, Target: w.box.plan.Inside(r.Path), Hint: r.Why}
	var added bool
	w.mu.Lock()
	p.writer.denials, added = addDenial(p.writer.denials, denial)
	w.mu.Unlock()
	if added && p.writer.denied != nil {
		p.writer.denied(denial)
	}
	return false
}

// Protection returns what no change may touch now.
func (b *Box) Protection() (protect.Rules, error) {
	rules, err := b.plan.Protection()
	rules.Globs = b.writes.options.Refused
	return rules, err
}

func (b *Box) rulesFor(author *history.Author) (protect.Rules, error) {
	rules, err := b.Protection()
	rules.Globs = slices.Concat(rules.Globs, cmp.Or(author, &b.writes.options.Author).Rules)
	return rules, err
}

// OnHost returns the host's path for one of the sandbox's, if changes to it are judged and kept.
func (b *Box) OnHost(file string) (string, bool) { return b.plan.OnHost(file) }

// Refusals says beforehand what the broker would hold against an act on any of some paths, which are the sandbox's and free of links.
func (b *Box) Refusals(author *history.Author, act protect.Act, files ...string) (list []protect.Refusal, err error) {
	rules, err := b.rulesFor(author)
	judge := protect.Judge{Rules: &rules, Local: func(file string) string { return file }, Memory: new(protect.Memory)}
	for _, file := range files {
		if host, judged := b.plan.OnHost(file); judged {
			list = append(list, judge.Refusals(host, act)...)
		}
	}
	return list, err
}

// Hides returns a test for the paths of the host whose content history must not show.
func Hides(p policy.Policy) func(file string) bool { return plan.Hides(p) }

// Withholds returns such a test for a session, which is also not shown what its policy does not grant.
func Withholds(p policy.Policy, state, workdir string) func(file string) bool {
	return plan.Withholds(p, plan.Options{State: state, Workdir: workdir})
}
