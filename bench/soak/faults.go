package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/server/api"
)

// A disturbance counts the starts and ends of faults in one place, so it is odd during one.
type disturbance struct{ atomic.Int64 }

func (d *disturbance) begin() (end func()) {
	d.Add(1)
	return func() { d.Add(1) }
}

// watch returns a function that says whether there has been a fault since.
func (d *disturbance) watch() func() bool {
	before := d.Load()
	return func() bool { return before%2 == 1 || d.Load() != before }
}

// attempt runs a job until it passes. Only a fault that overlaps it excuses a
// failure, and only a failure of the kind that the fault should cause.
func (w *worker) attempt(ctx context.Context, j job, s *session) {
	for ctx.Err() == nil {
		killed, cut := s.kills.watch(), w.cuts.watch()
		bounded, cancel := context.WithTimeout(ctx, 2*time.Minute)
		err := j.run(w, bounded, s, w.word())
		cancel()
		_, lost := errors.AsType[*connect.Error](err)
		switch {
		case err == nil:
			return
		case lost && cut():
			w.load.count("jobs that a cut connection failed")
		case isClear(err) && killed():
			w.load.count("jobs that a kill failed")
		default:
			w.load.fail(ctx, fmt.Errorf("%s: %w", j.name, err))
			return
		}
	}
}

// isClear reports whether err is what a call should get when its sandbox or server dies.
func isClear(err error) bool {
	e, ok := errors.AsType[*toolError](err)
	return ok && e.code == "unavailable" && e.message != ""
}

// A fault strikes while a call of the saboteur's own is in progress, beside those of the load.
type fault struct {
	name string
	// mcp says that the call is to the MCP server.
	mcp bool
	// victim chooses among the sandbox's PID 1 and its descendants. It is nil for a cut connection.
	victim func(first int) []int
}

var faults = []fault{
	{"killed a session's PID 1", false, func(first int) []int { return []int{first} }},
	{"killed an MCP server's PID 1", true, func(first int) []int { return []int{first} }},
	{"killed an MCP server", true, children},
	{"cut two clients off", false, nil},
}

// sabotage causes a fault after every so many calls, until the load is through.
func (l *load) sabotage(ctx context.Context) {
	var saboteurs []*worker
	for _, u := range l.users {
		saboteurs = append(saboteurs, l.newWorker(u))
	}
	for due := int64(l.faultEvery); l.faultEvery > 0 && !l.through(ctx); time.Sleep(5 * time.Millisecond) {
		if l.made.Load() < due {
			continue
		}
		due += int64(l.faultEvery)
		w := pick(saboteurs[0].random, saboteurs)
		f, s := pick(w.random, faults), pick(w.random, w.user.equipped)
		if err := w.strike(ctx, f, s); err != nil {
			l.fail(ctx, fmt.Errorf("%s: %w", f.name, err))
		}
		l.count(f.name)
	}
}

func (w *worker) strike(ctx context.Context, f fault, s *session) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	word := w.word()
	doomed, next := request(s.id, "system:shell", object{"command": "echo begun; sleep 600; echo " + word}), w.shell
	if f.mcp {
		doomed, next = request(s.id, "soak:echo_0", object{"hang": true}), w.mcp
	}
	first, err := w.load.sandboxOf(s.id, f.mcp)
	if err != nil {
		return err
	}
	if f.victim == nil {
		return errors.Join(w.vanish(ctx, doomed, first, word), next(ctx, s, w.word()))
	}
	w.load.noteCgroups()
	defer s.kills.begin()()
	killed := errors.New("the call ended before the kill")
	_, err = w.stream(ctx, doomed, func(*api.StreamCallResponse) {
		for _, pid := range f.victim(first) {
			killed = w.load.server.kill(pid)
		}
	})
	if killed != nil || !isClear(err) {
		return errors.Join(errors.New("the call in progress got no clear error"), killed, err)
	}
	if err := next(ctx, s, w.word()); err != nil {
		return fmt.Errorf("the next call: %w", err)
	}
	return nil
}

// vanish cuts off one of the load's clients, and this one in mid-call. Its command must then end.
func (w *worker) vanish(ctx context.Context, doomed *api.CallToolRequest, first int, word string) error {
	other := pick(w.random, w.load.workers)
	defer other.cuts.begin()()
	other.cut()
	runs := func() bool {
		return slices.ContainsFunc(children(first), func(pid int) bool { return strings.Contains(procFile(pid, "cmdline"), word) })
	}
	ran := false
	if _, err := w.stream(ctx, doomed, func(*api.StreamCallResponse) { ran = runs(); w.cut() }); err == nil || !ran {
		return errors.Join(errors.New("the command was not seen to run"), err)
	}
	return eventually(ctx, func() error {
		if runs() {
			return errors.New("the command outlives its client")
		}
		return nil
	})
}

// sandboxOf finds the PID 1 of a session, or of its MCP server, by what it has mounted.
func (l *load) sandboxOf(id string, mcp bool) (int, error) {
	l.searching.Lock()
	defer l.searching.Unlock()
	pids := children(l.server.pid)
	for _, fresh := range []bool{false, true} { // a pid may have been used again
		for _, pid := range pids {
			mounts, known := l.mounts[pid]
			if !known || fresh || strings.Contains(mounts, id) {
				// Only a finished root is worth remembering. The host's has /sys/fs/cgroup.
				if mounts = procFile(pid, "mountinfo"); mounts == "" || strings.Contains(mounts, " /sys/fs/cgroup") {
					continue
				}
				l.mounts[pid] = mounts
			}
			if strings.Contains(mounts, id) && strings.Contains(mounts, mcpProgram(l.dir)) == mcp {
				return pid, nil
			}
		}
	}
	return 0, errors.New("the session has no sandbox")
}
