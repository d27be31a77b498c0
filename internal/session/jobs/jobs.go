// Package jobs lists a session's background processes: those that it was asked
// to start, and those that its calls left running.
package jobs

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/box/backlog"
	"github.com/mitten/mitten/tool"
)

// Bounds on a session, where the config gives none.
const (
	DefaultProcesses = 32
	DefaultPorts     = 16
	// maxEnded is how many ended jobs stay listed, with their output.
	maxEnded = 32
)

// Table is one session's jobs. The zero Table is ready.
type Table struct {
	// MaxProcesses and MaxPorts bound what Start adds. Set them before use.
	MaxProcesses, MaxPorts int
	// Publish, when set, takes the place of a listener on the host's loopback.
	Publish Publisher

	starting sync.Mutex // makes the check of the bounds and the start one step
	mu       sync.Mutex
	jobs     []*Job
	lastID   int
	suffix   string
}

// Resume says that the session had jobs before, and lost them. New ids then
// differ from theirs. Call it before use.
func (t *Table) Resume() { t.suffix = "-" + strings.ToLower(rand.Text()[:4]) }

// Resumed reports whether Resume was called.
func (t *Table) Resumed() bool { return t.suffix != "" }

// Left is how a call's result names a process that outlived it.
type Left struct {
	ID      string `json:"id"`
	PID     int    `json:"pid"`
	Command string `json:"command"`
}

func (l Left) String() string {
	return fmt.Sprintf("still running as %s, for process:output and process:stop: %s", l.ID, l.Command)
}

// Adopt lists the strays of a sandbox. It returns them all, and apart those that were not listed before.
func (t *Table) Adopt(sb *box.Box, strays []box.Stray) (all, fresh []Left) {
	all = []Left{}
	for _, stray := range strays {
		j := &Job{Command: stray.Command, Adopted: true, Output: cmp.Or(stray.Output, new(backlog.Log)), box: sb, stray: stray}
		listed := t.add(j)
		left := Left{ID: listed.ID, PID: stray.PID, Command: stray.Command}
		all = append(all, left)
		if listed == j {
			fresh = append(fresh, left)
		}
	}
	return all, fresh
}

// add returns the job that is listed, which for a known stray is the earlier one.
func (t *Table) add(j *Job) *Job {
	t.mu.Lock()
	defer t.mu.Unlock()
	if i := slices.IndexFunc(t.jobs, func(old *Job) bool { return j.Adopted && old.box == j.box && old.stray.Is(j.stray) }); i >= 0 {
		return t.jobs[i]
	}
	t.lastID++
	j.ID = "p" + strconv.Itoa(t.lastID) + t.suffix
	if t.lastID%8 == 0 { // looking at every job has its cost
		ended := slices.DeleteFunc(slices.Clone(t.jobs), (*Job).Running)
		ended = ended[:max(0, len(ended)-maxEnded)]
		t.jobs = slices.DeleteFunc(t.jobs, func(old *Job) bool { return slices.Contains(ended, old) })
	}
	t.jobs = append(t.jobs, j)
	return j
}

// List returns the jobs, oldest first.
func (t *Table) List() []*Job {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.jobs)
}

// Find returns a job by its id. Its error is a *tool.Error.
func (t *Table) Find(id string) (*Job, error) {
	var ids []string
	for _, j := range t.List() {
		if j.ID == id {
			return j, nil
		}
		ids = append(ids, j.ID)
	}
	missing := tool.Errorf(tool.NotFound, "this session has no process %.40q", id)
	if t.suffix != "" && !strings.HasSuffix(id, t.suffix) {
		return nil, missing.WithHint("its earlier processes were lost when it was interrupted, as by a restart of the server; start them again")
	}
	if len(ids) == 0 {
		return nil, missing.WithHint("processes end with the session that started them")
	}
	return nil, missing.WithHint("it has %s; see process:list", strings.Join(ids[max(0, len(ids)-20):], ", "))
}

// Start runs a command until it ends, is stopped, or the session ends. Of its Terminal, only the size counts.
func (t *Table) Start(ctx context.Context, sb *box.Box, c box.Command, label string, ports []int) (*Job, error) {
	t.starting.Lock()
	defer t.starting.Unlock()
	if err := t.checkRoom(len(ports)); err != nil {
		return nil, err
	}
	j := &Job{Command: label, addresses: map[string]func() string{}, box: sb, input: newInbox(), ended: make(chan struct{})}
	for _, port := range ports {
		address, stop, err := t.publish(sb, port)
		if err != nil {
			j.release()
			return nil, tool.Errorf(tool.Failed, "cannot publish port %d: %v", port, err)
		}
		j.addresses[strconv.Itoa(port)], j.unpublish = address, append(j.unpublish, stop)
	}
	c.Stdin, c.Background, c.Denied = j.input, true, j.deny
	if c.Terminal != nil {
		j.useTerminal(&c)
	}
	var err error
	if j.process, err = sb.Spawn(context.WithoutCancel(ctx), c); err != nil {
		j.release()
		return nil, err
	}
	if j.Output == nil {
		j.Output = j.process.Backlog()
	}
	go j.watch()
	return t.add(j), nil
}

// Attach lists the process that spawn starts, for a call that feeds it, reads it and waits for it. That call must call ended.
func (t *Table) Attach(label string, output *backlog.Log, spawn func() (*box.Process, error)) (_ *Job, ended func(), _ error) {
	t.starting.Lock()
	defer t.starting.Unlock()
	if err := t.checkRoom(0); err != nil {
		return nil, nil, err
	}
	process, err := spawn()
	if err != nil {
		return nil, nil, err
	}
	j := t.add(&Job{Command: label, Output: output, process: process, ended: make(chan struct{})})
	return j, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.jobs = slices.DeleteFunc(t.jobs, func(other *Job) bool { return other == j })
		close(j.ended)
	}, nil
}

// publish takes a free port of the host: one that a sandbox chose could stand in for a service of the user's.
func (t *Table) publish(sb *box.Box, port int) (func() string, func(), error) {
	if t.Publish != nil {
		return t.Publish(sb, port)
	}
	address, stop, err := sb.Publish(port, 0)
	return func() string { return address }, stop, err
}

// Addresses maps each port that the job published to where it can be reached now.
func (j *Job) Addresses() map[string]string {
	now := map[string]string{}
	for port, address := range j.addresses {
		now[port] = address()
	}
	return now
}

func (t *Table) checkRoom(ports int) error {
	processes := 1
	for _, j := range t.List() {
		if !j.Adopted && j.Running() {
			processes, ports = processes+1, ports+len(j.addresses)
		}
	}
	if limit := cmp.Or(t.MaxProcesses, DefaultProcesses); processes > limit {
		return tool.Errorf(tool.LimitExceeded, "the session has reached its limit of %d background processes", limit).
			WithHint("end one with process:stop, or raise session.max_processes")
	}
	if limit := cmp.Or(t.MaxPorts, DefaultPorts); ports > limit {
		return tool.Errorf(tool.LimitExceeded, "the session may publish at most %d ports", limit).
			WithHint("end a process with process:stop, or raise session.max_ports")
	}
	return nil
}

// A Publisher opens a port of a sandbox. Its address may change with time.
type Publisher func(sb *box.Box, port int) (address func() string, stop func(), err error)
