package keep

import (
	"errors"
	"hash/maphash"
	"io"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/history/journal"
	"github.com/mitten/mitten/internal/history/protect"
)

// maxRemembered bounds an entry's sets. What it forgets is written down twice, and the first record counts.
const maxRemembered = 200_000

// An entry is what one mark has changed since it was last cut.
type entry struct {
	Opened
	closed bool
	// size is the journal's. unwritten tells of the next change, and owed of those that are over: it goes out first.
	size            int64
	owed, unwritten []byte
	noted           map[[2]uint64]bool // hashes of paths
	// made holds the files that it made, and kept those whose content it has.
	made, kept map[journal.ID]bool
	copying    map[journal.ID]chan struct{}
	// answers says whether each refusal so far was lifted.
	answers map[[2]string]bool
}

var seeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

func remember[K comparable](set map[K]bool, key K, value bool) {
	if len(set) >= maxRemembered {
		clear(set)
	}
	set[key] = value
}

// enter finds the caller's entry, or opens it.
func (x *change) enter() error {
	if x.entry = x.entries[x.Mark]; x.entry != nil {
		return nil
	}
	opened, err := x.host.Open(x.Mark)
	if err != nil {
		return err
	}
	x.entries[x.Mark] = &entry{
		Opened: opened, noted: map[[2]uint64]bool{}, made: map[journal.ID]bool{}, kept: map[journal.ID]bool{},
		copying: map[journal.ID]chan struct{}{}, answers: map[[2]string]bool{},
	}
	if x.lock < 0 {
		x.lock = opened.Lock
	} else {
		_ = unix.Close(opened.Lock)
	}
	return errAgain // since the lock may be new
}

// Cut ends a mark's entry. Its next change begins another.
func (k *Keeper) Cut(mark uint64) {
	k.publish(mark, true)
	k.mu.Lock()
	defer k.mu.Unlock()
	e := k.entries[mark]
	if e == nil {
		return
	}
	delete(k.entries, mark)
	if e.closed = true; e.Journal >= 0 {
		e.add(journal.Record{Kind: journal.End})
		_ = e.flush() // without it, the entry counts as interrupted
		_ = unix.Close(e.Journal)
	}
}

func (e *entry) flush() error {
	records := e.unwritten
	if len(e.owed) > 0 {
		records = append(e.owed, records...)
	}
	n, err := unix.Pwrite(e.Journal, records, e.size)
	if err == nil && n < len(records) {
		err = unix.ENOSPC
	}
	if err != nil {
		_ = unix.Ftruncate(e.Journal, e.size)
		return err
	}
	e.size, e.owed, e.unwritten = e.size+int64(n), e.owed[:0], e.unwritten[:0]
	return nil
}

// add puts a record among those that write will send out.
func (e *entry) add(r journal.Record) {
	switch {
	case e.Journal < 0:
	case r.Kind == journal.Made, r.Kind == journal.Void:
		e.owed = r.Append(e.owed)
	default:
		e.unwritten = r.Append(e.unwritten)
	}
}

// write must succeed before the change is made.
func (x *change) write(file string) (err error) {
	e := x.entry
	size := int64(len(e.owed) + len(e.unwritten))
	if size > e.Room {
		var more int64
		more, err = x.host.Room(x.Mark, size-e.Room)
		e.Room += more
	}
	if err == nil && size > 0 {
		err = e.flush()
	}
	if err != nil {
		// Forget this change, or a smaller one could never go ahead.
		e.unwritten, e.noted, e.kept = nil, map[[2]uint64]bool{}, map[journal.ID]bool{}
		return x.unkept(file, err)
	}
	e.Room -= size
	return nil
}

// unkept refuses a change that history cannot keep.
func (x *change) unkept(file string, cause error) error {
	why := cause.Error()
	errno, plain := cause.(unix.Errno) //nolint:errorlint // one that wraps an errno has its own words
	if plain {
		why = "history cannot keep what this would replace (" + why + "); free its room with mitten prune --history, " +
			"choose another folder with --state, or set history.enabled: false"
	}
	if errno == unix.EACCES {
		why = "it cannot be read, so history cannot keep it; change it outside the sandbox, or set history.enabled: false"
	}
	_ = x.refuse(protect.Refusal{Kind: protect.Unkept, Path: file, Why: why})
	if errno == unix.EACCES {
		return errno
	}
	return unix.ENOSPC
}

// note writes down what lies at a path, if this is the entry's first change there.
func (x *change) note(f file) {
	key := [2]uint64{maphash.String(seeds[0], f.path), maphash.String(seeds[1], f.path)}
	if e := x.entry; f.path != "" && e.Journal >= 0 && !e.noted[key] {
		remember(e.noted, key, true)
		e.add(journal.Record{Kind: journal.Before, At: time.Now().UnixNano(), Path: f.path, State: f.state, Guarded: x.guarded(f)})
	}
}

// keep saves a file's content, unless the entry has it or made the file. goes says that the file is about to lose this name.
func (x *change) keep(f file, goes bool) error {
	e, id := x.entry, f.state.ID
	if f.path == "" || f.state.Type() != journal.Regular || e.Journal < 0 || e.made[id] || e.kept[id] {
		return nil
	}
	if done := e.copying[id]; done != nil {
		x.later = func() error { <-done; return nil }
		return errAgain
	}
	content, err := f.read()
	if errors.Is(err, unix.EWOULDBLOCK) {
		return x.awaitLease()
	} else if err != nil {
		return x.unkept(f.path, err)
	}
	record := journal.Record{Kind: journal.Content, State: f.state}
	if f.state.Size < journal.MaxData {
		record.Data = make([]byte, f.state.Size+1) // the last byte shows whether it has grown
		n, err := content.ReadAt(record.Data, 0)
		if record.Data = record.Data[:n]; errors.Is(err, io.EOF) {
			_ = content.Close()
			remember(e.kept, id, true)
			e.add(record)
			return nil
		}
		record.Data = nil
	}
	// A file with another name, or a writer, could change after it was linked aside.
	if goes && f.state.Links == 1 && hasNoWriter(int(content.Fd())) {
		if record.Blob, err = x.host.Link(x.Mark, int(content.Fd()), f.path); err == nil {
			_ = content.Close()
			x.linked = append(x.linked, record)
			e.add(record)
			return nil
		}
	}
	e.copying[id] = make(chan struct{})
	x.later = func() error { return x.copy(content, f.path, record) }
	return errAgain
}

// copy runs without the lock, so that other changes go on meanwhile.
func (x *change) copy(content *os.File, file string, record journal.Record) (err error) {
	defer content.Close()
	e, id := x.entry, record.State.ID
	record.Blob, err = x.host.Copy(x.Mark, int(content.Fd()))
	x.mu.Lock()
	defer x.mu.Unlock()
	close(e.copying[id])
	delete(e.copying, id)
	switch {
	case e.closed:
		return nil
	case err != nil:
		return x.unkept(file, err)
	}
	remember(e.kept, id, true)
	e.add(record)
	return x.write(file)
}

// read opens a file for reading, even if its owner has taken that right away.
func (f file) read() (*os.File, error) {
	fd, err := f.open(unix.O_RDONLY | unix.O_NONBLOCK)
	if errors.Is(err, unix.EACCES) && f.state.Mode&0o400 == 0 {
		fd, err = f.readUnreadable()
	}
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_SETFL, 0) // or Go would try to poll it
	}
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), f.path), nil
}

func (f file) readUnreadable() (int, error) {
	held, err := f.open(unix.O_PATH)
	if err != nil {
		return -1, err
	}
	defer unix.Close(held)
	name := "/proc/self/fd/" + strconv.Itoa(held)
	if unix.Chmod(name, f.state.Mode&0o1777|0o400) != nil {
		return -1, unix.EACCES
	}
	defer func() { _ = unix.Chmod(name, f.state.Mode&0o1777) }()
	return unix.Open(name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
}

// hasNoWriter goes by a lease, which the kernel grants only then.
func hasNoWriter(fd int) bool {
	// Whoever opens the file meanwhile has us signalled, and SIGURG does nothing.
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETSIG, int(unix.SIGURG))
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK)
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK)
	return err == nil
}

// awaitLease gives the holder of a lease, who has just been told, time to let go.
func (x *change) awaitLease() error {
	x.later = func() error { time.Sleep(2 * time.Millisecond); return nil }
	return errAgain
}

// made notes that the entry made what now lies at a place.
func (x *change) made(dir int, name string, flags int) {
	if state, _, err := journal.Look(dir, name, flags); err == nil && x.entry != nil {
		remember(x.entry.made, state.ID, true)
		x.entry.add(journal.Record{Kind: journal.Made, State: journal.State{ID: state.ID}})
	}
}

// settle follows a try, with its outcome.
func (x *change) settle(outcome error) error {
	for _, r := range x.linked {
		if outcome != nil {
			x.entry.add(journal.Record{Kind: journal.Void, Blob: r.Blob, State: journal.State{ID: r.State.ID}})
		}
	}
	for _, claimed := range x.claimed {
		var f file
		if outcome == nil {
			f, _ = x.at(claimed) // or else nothing is claimed
		}
		x.host.Claimed(x.Mark, claimed, f.state.ID)
	}
	return outcome
}
