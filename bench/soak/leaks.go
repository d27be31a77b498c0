package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// stock is what the server holds at one moment.
type stock struct {
	descriptors, files                                    []string
	goroutines, threads, processes, cgroups, mounts, heap int
}

// heapSlack allows for tables that have grown, the buffers of the clients' open
// connections, and the goroutines and threads that Go keeps for reuse.
const heapSlack = 6 << 20

// noteCgroups remembers the server's cgroups, to tell them from those of another Mitten.
func (l *load) noteCgroups() {
	dirs := cgroupsOf(l.server.pid)
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, dir := range dirs {
		l.cgroups[dir] = true
	}
}

func (l *load) look(ctx context.Context) (stock, error) {
	s, state := l.server, l.server.state()
	metrics, err := s.metrics(ctx)
	if err != nil {
		return stock{}, err
	}
	now := stock{goroutines: metrics["go_goroutines"], threads: procNumber(s.pid, "status", "Threads"), processes: len(descendants(s.pid))}
	now.mounts = strings.Count(procFile(s.pid, "mountinfo"), s.dir)
	// The one inotify instance is made when a command first runs for long.
	now.descriptors = slices.DeleteFunc(descriptors(s.pid), func(target string) bool { return target == "anon_inode:inotify" })
	for dir := range l.cgroups {
		if _, err := os.Stat(dir); err == nil {
			now.cgroups++
		}
	}
	err = filepath.WalkDir(state, func(path string, _ fs.DirEntry, _ error) error {
		now.files = append(now.files, strings.TrimPrefix(path, state))
		return nil
	})
	return now, err
}

func (l *load) takeStock(ctx context.Context, when string) (stock, error) {
	time.Sleep(l.settling)
	heap, err := l.server.liveHeap(ctx)
	if err != nil {
		return stock{}, err
	}
	now, err := l.look(ctx)
	now.heap = heap
	fmt.Printf("%s: %d descriptors, %d goroutines, %d threads, %d processes, %d cgroups, %d mounts, %d paths in the state folder, heap %s\n",
		when, len(now.descriptors), now.goroutines, now.threads, now.processes, now.cgroups, now.mounts, len(now.files), mib(now.heap))
	return now, err
}

func (l *load) findLeaks(ctx context.Context, before stock) error {
	leaks := eventually(ctx, func() error {
		now, err := l.look(ctx)
		if err != nil {
			return err
		}
		return now.beyond(before)
	})
	after, err := l.takeStock(ctx, "after")
	// The timers of net/http keep a connection that was cut, with its buffers, for up to two minutes.
	for n := 0; n < 15 && err == nil && after.heap > before.heap+heapSlack; n++ {
		time.Sleep(10 * time.Second)
		after, err = l.takeStock(ctx, "later")
	}
	if after.heap > before.heap+heapSlack {
		leaks = errors.Join(leaks, fmt.Errorf("the heap has grown from %s to %s", mib(before.heap), mib(after.heap)))
	}
	if text := l.server.troubles(); text != "" {
		leaks = errors.Join(leaks, fmt.Errorf("the server logged:\n%s", text))
	}
	if out, err := l.server.command(ctx, "audit", "verify").CombinedOutput(); err != nil {
		leaks = errors.Join(leaks, fmt.Errorf("mitten audit verify: %w: %s", err, out))
	}
	return errors.Join(leaks, err)
}

func (now stock) beyond(before stock) (err error) {
	leak := func(what string, got, most int, examples []string) {
		if got > most {
			err = errors.Join(err, fmt.Errorf("leaked %d %s %s", got-most, what, strings.Join(examples[:min(len(examples), 10)], " ")))
		}
	}
	added := func(now, before []string) []string {
		return slices.DeleteFunc(slices.Clone(now), func(name string) bool { return slices.Contains(before, name) })
	}
	// SQLite keeps the descriptor of a closed connection, and gives it to the next.
	other := func(targets []string) []string {
		return slices.DeleteFunc(slices.Clone(targets), func(target string) bool { return strings.Contains(target, "/state.db") })
	}
	leak("descriptors", len(other(now.descriptors)), len(other(before.descriptors)), added(now.descriptors, before.descriptors))
	leak("paths", len(now.files), len(before.files), added(now.files, before.files))
	leak("goroutines", now.goroutines, before.goroutines, nil)
	leak("processes", now.processes, min(before.processes, 1), nil) // a server that has used volumes keeps the next PID 1 booted
	leak("cgroups", now.cgroups, 0, nil)
	leak("mounts", now.mounts, 0, nil)
	return err
}
