package server

import (
	"slices"
	"sync"
	"syscall"
	"time"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/internal/tools/repl"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

const (
	// fastestWrite, in bytes a second, sets how soon a user could use up their room, and so when to look again.
	fastestWrite = 4 << 30
	// minPause and maxPause bound the time between two looks.
	minPause, maxPause = 2 * time.Millisecond, 250 * time.Millisecond
	// quotaSlack lets a user who is over the quota open a session, to read and delete.
	quotaSlack = 256 << 10
)

// space is the state of the file system that holds the state folder.
type space struct {
	// reserve is what no user may take: without it no call can be recorded, and so none can run.
	free, reserve int64
}

func (sp space) low() bool { return sp.free < sp.reserve }

// slack is how much each user may still add while space is low.
func (sp space) slack() int64 { return sp.reserve / 16 }

func (s *Server) space() space {
	var fs syscall.Statfs_t
	if !s.shared() || syscall.Statfs(s.State, &fs) != nil {
		return space{}
	}
	total, free := float64(fs.Blocks)*float64(fs.Bsize), float64(fs.Bavail)*float64(fs.Bsize)
	if fs.Files > 0 { // a disk with no inode left is as full
		free = min(free, total*float64(fs.Ffree)/float64(fs.Files))
	}
	return space{int64(free), int64(min(total/4, float64(policy.GiB)))}
}

func (u *user) overQuota() error {
	return tool.Errorf(tool.LimitExceeded, "%s is over the disk quota of %s", u.name, policy.Size(u.server.quotas.Disk)).
		WithHint("delete files with fs:delete, close a session or delete a checkpoint; the operator can raise serve.quotas.disk")
}

var errDiskLow = tool.Errorf(tool.LimitExceeded, "the server's disk is nearly full, so history is dropped and changes may be past undoing").
	WithHint("delete files with fs:delete, or close a session; the operator can free space where the state folder lies")

// checkDisk returns why the user may store nothing more, or nil.
func (u *user) checkDisk() error {
	switch {
	case u.full():
		return u.overQuota()
	case u.disk.blamed.Load() && u.server.space().low():
		return errDiskLow
	}
	return nil
}

// checkUpload returns why the user's uploads may grow no further, or nil. No measure sees them until they are whole.
func (u *user) checkUpload() error {
	if u.full() {
		return status(connect.CodeResourceExhausted, "the upload would take %s over the disk quota of %s (serve.quotas.disk)", u.name, policy.Size(u.server.quotas.Disk))
	}
	// What has arrived is yet to be copied into place.
	if now, arriving := u.server.space(), u.disk.arriving.Load(); now.reserve > 0 && arriving > max(now.free-now.reserve, now.slack()) {
		return status(connect.CodeResourceExhausted, "the server's disk has no room for the upload")
	}
	return nil
}

// watchDisk notes that the user's files may change, and has them watched for as long as a session runs.
func (u *user) watchDisk() {
	d := &u.disk
	d.changed.Store(true)
	if !u.server.shared() || !d.watching.CompareAndSwap(false, true) {
		return
	}
	// What is there before the first call is no writer's fault.
	d.first.Do(func() {
		d.watch = diskWatch{user: u}
		d.watch.settle(u.measureDisk())
	})
	go d.watch.run(u.server.space())
}

// A diskWatch stops a user's writers. Measuring is slow, and asking the file system
// for its free space is not. So it asks often, and measures whenever enough has gone to fill the user's room.
type diskWatch struct {
	*user
	// settled is the use from which growth counts: when all was last well, or writers were last stopped.
	settled int64
	// settledHere is that on this volume. While the user is over the quota, it rises only when all their processes are stopped.
	settledHere int64
	// gone is how much free space went, to anyone, since the last measure.
	gone int64
	// roomy is the most free space that there has been since the last resort, and explained is when no loss of it was in question.
	roomy     int64
	explained time.Time
}

func (w *diskWatch) mine(one *userSession) bool { return one.user == w.user }

func (w *diskWatch) run(last space) {
	s, d := w.server, &w.disk
	w.roomy, w.explained = last.free, time.Now()
	for due, took := time.Now(), time.Duration(0); s.draining.Err() == nil; {
		if used := d.used.Load(); used < w.settled { // a deletion takes its own measure
			w.settle(used)
		}
		now := s.space()
		w.gone, w.roomy, last = w.gone+max(0, last.free-now.free), max(w.roomy, now.free), now
		measure := w.gone > w.allowed(now)-d.used.Load()
		if time.Now().After(due) {
			sessions := s.inUse(w.mine)
			if running, _ := w.calls.count(); d.changed.Swap(false) || running > 0 || slices.ContainsFunc(sessions, (*userSession).busy) {
				measure = true
			} else if !slices.ContainsFunc(sessions, func(one *userSession) bool { return one.owned() != nil }) {
				break
			}
			due = time.Now().Add(max(time.Second, 20*took))
		}
		rest := minPause
		if measure {
			start := time.Now()
			used := w.measureDisk()
			took, w.gone = time.Since(start), 0
			rest = max(rest, took)
			w.judge(used, now)
		}
		if !now.low() {
			w.explained = time.Now()
		} else if now.free < now.reserve/2 && now.free < w.roomy-now.slack() {
			w.stopUnseenWriter()
		}
		room := min(w.allowed(now)-d.used.Load()-w.gone, max(now.free-now.reserve, now.slack()))
		time.Sleep(pauseFor(room, rest))
	}
	d.watching.Store(false)
	if d.changed.Load() && s.draining.Err() == nil {
		w.watchDisk()
	}
}

// pauseFor returns how long the watch may look away with so much room left. rest is the least that it takes.
func pauseFor(room int64, rest time.Duration) time.Duration {
	return min(max(time.Duration(float64(room)/fastestWrite*float64(time.Second)), rest), maxPause)
}

// allowed returns the use beyond which the user's writers are stopped.
func (w *diskWatch) allowed(now space) int64 {
	most := int64(w.server.quotas.Disk)
	if w.settled > most {
		most = w.settled + quotaSlack
	}
	if now.low() {
		return min(most, w.settled+now.slack())
	}
	return most
}

func (w *diskWatch) judge(used int64, now space) {
	quota := int64(w.server.quotas.Disk)
	if !now.low() {
		w.disk.blamed.Store(false)
	}
	switch {
	case used <= w.allowed(now):
		if used < w.settled || used <= quota && !now.low() {
			w.settle(used)
		}
	case used > quota && !now.low() && (w.settled <= quota || w.disk.here.Load() <= w.settledHere+quotaSlack):
		w.stopLikelyWriters()
	case used > quota: // something here writes on
		w.stop(w.overQuota())
	default:
		w.disk.blamed.Store(true)
		w.server.lastBlamed.Store(time.Now().UnixNano())
		w.stop(errDiskLow)
	}
}

// stopUnseenWriter is the last resort, for what no measure shows: a host folder
// on the same disk, or a deleted file that is still open. It cannot tell whose that is, so every user's watch does the same.
func (w *diskWatch) stopUnseenWriter() {
	time.Sleep(maxPause) // another user's watch may be about to find the writer
	w.judge(w.measureDisk(), w.server.space())
	if w.server.lastBlamed.Load() < w.explained.UnixNano() {
		w.disk.stopping.Store(true)
		w.stop(errDiskLow)
		w.disk.stopping.Store(false)
	}
	w.roomy, w.explained = w.server.space().free, time.Now()
}

func (w *diskWatch) stop(why error) {
	w.logStop(why)
	w.server.interruptFor(why, w.mine)
	w.settled = w.measureDisk()
	w.settledHere = w.disk.here.Load()
}

func (w *diskWatch) settle(used int64) {
	if here := w.disk.here.Load(); w.settled <= int64(w.server.quotas.Disk) || here < w.settledHere {
		w.settledHere = here
	}
	w.settled = used
}

// stopLikelyWriters spares the sessions that are idle or make room. A measure comes late, and more so
// from another replica, so the user may be deleting by now. Whatever then writes on has all their sessions stopped.
func (w *diskWatch) stopLikelyWriters() {
	var ending sync.WaitGroup
	logOnce := sync.OnceFunc(func() { w.logStop(w.overQuota()) })
	for _, one := range w.server.inUse(w.mine) {
		if running := w.abortWriter(one); running != nil {
			logOnce()
			ending.Go(func() {
				running.Scope().Kill()
				closed := make(chan struct{})
				go func() {
					defer close(closed)
					w.server.closeRunning(one, running)
				}()
				// A client can hold up a close, and nobody watches the spared sessions meanwhile.
				select {
				case <-closed:
				case <-time.After(time.Second):
				}
			})
		}
	}
	ending.Wait()
	w.settle(w.measureDisk()) // a call that has just ended may have written more than was seen
}

// abortWriter returns nil for a session that it spares.
func (w *diskWatch) abortWriter(one *userSession) *session.Session {
	owned := one.owned()
	lasting := one.busy() || owned != nil && repl.HasState(owned)
	// With the lock, a call that follows a writer's end finds either a session that is spared, or the next one.
	one.mu.Lock()
	defer one.mu.Unlock()
	outdated := w.disk.freed.Load() || w.disk.used.Load() <= int64(w.server.quotas.Disk)
	if outdated || !one.live() || one.freeing > 0 || one.writing == 0 && !lasting {
		return nil
	}
	one.abort(w.overQuota())
	return one.running
}

func (w *diskWatch) logStop(why error) {
	w.server.Logger.Warn("ending the processes of a user, to protect the disk", "user", w.name, "reason", why.Error())
}
