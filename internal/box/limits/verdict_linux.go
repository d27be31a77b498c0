package limits

import (
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/policy"
)

// End closes a command's account. It names the limit that the command met, if
// any, and lists what must be killed to make room for the next one. Some limits
// show only as an errno, so it also goes by the end of the command's stderr.
func (w *Watchdog) End(mark uint64, exit wire.Exit, stderr string) (limit string, breaches []Breach) {
	c := w.running[mark]
	delete(w.running, mark)
	failed := exit.Code != 0
	said := func(errnos ...unix.Errno) bool {
		for _, errno := range errnos {
			if failed && strings.Contains(strings.ToLower(stderr), errno.Error()) {
				return true
			}
		}
		return false
	}
	// The counts are the sandbox's. A command that succeeded beside another gets the benefit of the doubt.
	blamed := failed || !c.crowded
	refusals := w.group.refused.read()
	refused := refusals > c.refused
	if len(exit.Left) > 0 && (refused || w.watchesProcesses()) {
		list, _ := w.table.List()                      // a lasting failure shows in the next Check
		breaches = w.checkProcesses(refusals, list, 1) // the command itself took a place too
	}

	switch {
	case blamed && w.group.oom.read() > c.oom, w.watchesMemory() && exit.Peak > int64(w.limits.Memory):
		limit = Memory
	case blamed && refused, len(breaches) > 0 && breaches[0].Mark == mark,
		w.watchesProcesses() && (said(unix.EAGAIN) && strings.Contains(stderr, "fork") || failed && strings.Contains(stderr, "start new thread")):
		limit = Processes
	case w.limits.FileSize > 0 && (exit.Code == 128+int(unix.SIGXFSZ) || said(unix.EFBIG) || strings.Contains(stderr, "File size limit exceeded")):
		limit = FileSize
	case w.limits.OpenFiles > 0 && said(unix.EMFILE):
		limit = OpenFiles
	case said(unix.ENOSPC):
		if _, full := w.scratchUse(); full || c.filledTmp {
			limit = Tmp
		}
	}
	return limit, breaches
}

// Describe words a limit that was reached, and the setting that raises it.
func Describe(limit string, l policy.Limits) (message, hint string) {
	hint = "raise it under policy.limits." + limit
	switch limit {
	case Memory:
		return fmt.Sprintf("the sandbox ran out of memory (limit %v)", l.Memory), "raise it with --memory, or under policy.limits.memory"
	case Processes:
		return fmt.Sprintf("the sandbox reached its limit of %d processes and threads", l.Processes), hint
	case CPUTime:
		return fmt.Sprintf("the command used up its CPU time (cpu_time %v)", l.CPUTime), hint
	case OpenFiles:
		return fmt.Sprintf("a process reached its limit of %d open files", l.OpenFiles), hint
	case FileSize:
		return fmt.Sprintf("a file reached the file size limit of %v", l.FileSize), hint
	default:
		return fmt.Sprintf("/tmp and /dev/shm are full (limit %v)", l.Tmp), "delete files there, or " + hint
	}
}
