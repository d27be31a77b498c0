//go:build amd64 || arm64

package box

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/backend"
	"github.com/mitten/mitten/internal/box/launch"
	"github.com/mitten/mitten/internal/box/limits"
	"github.com/mitten/mitten/internal/box/plan"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/policy"
)

// standIn is an instance with a real one's files and guards, whose PID 1 is the test.
type standIn struct {
	*backend.Local
	others
}

// others lies a level deeper than Local, so it gives only the methods that Local lacks.
type others struct{ backend.Instance }

// connect returns the supervisor's side, and the socket at which its PID 1 should be.
func connect(t *testing.T, planned *plan.Plan) (*backend.Local, int) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil || unix.SetNonblock(pair[0], true) != nil {
		t.Fatal("cannot make a socket", err)
	}
	l := &backend.Local{Planned: planned}
	if err := l.Adopt(launch.Child{Socket: pair[0], PidFD: -1, Stderr: -1}, func() {}); err != nil {
		t.Fatal(err)
	}
	return l, pair[1]
}

// unclosed is a guard that outlasts the stand-ins which borrow it.
type unclosed struct{ backend.Guard }

func (unclosed) Close() {}

// PID 1 answers a spawn (id 1) and a file request (id 2) with the script's lines, and
// hangs up. A line that starts with + brings a descriptor. Both calls must return,
// with nothing in them that a terminal would act on, and no descriptor may stay open.
func FuzzRepliesOfPID1(f *testing.F) {
	const started, read = `{"id":1,"op":"done","pid":2}` + "\n", `{"id":2,"op":"done","body":{"size":1}}` + "\n"
	for _, seed := range []string{
		started + read + `{"id":1,"op":"exit","exit":{"code":3,"peak":99999999999999,"left":[1,-1,7]}}`,
		"+" + started + "+" + read + `+{"id":1,"op":"exit","exit":{"code":256}}`,
		`{"id":1,"failure":{"step":"exec","errno":13,"path":"/etc/\u001b[2J"}}` + "\n" + `{"id":2,"failure":{"step":"\u001b[2J","errno":-1}}`,
		`{"id":1,"failure":{"step":"exec","errno":2,"path":"../.env"}}`,
		`{"id":1,"failure":{"step":"chdir","errno":2}}`,
		started + started + started + read + read + read,
		`{"id":9}` + "\n+" + read,
		`{"id":"\u001b[2J"}`,
		`{"id":` + strings.Repeat("9", 20_000) + `}`,
	} {
		f.Add(seed)
	}
	live, err := Start(f.Context(), policy.ForTools(f.TempDir()), Options{State: f.TempDir()})
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(func() { _ = live.Close() })

	f.Fuzz(func(t *testing.T, script string) {
		l, socket := connect(t, live.plan)
		l.Table, l.Limits = live.table, limits.NewWatchdog(live.limits, local(live).Group, live.table, -1)
		b := newBox(live.kind, live.limits)
		b.attach(standIn{l, others{live.instance}})
		b.guard, b.gateway = unclosed{b.guard}, live.gateway
		check := func(text string) {
			if len(text) > 5*unix.PathMax || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) || strings.Contains(text, strings.Repeat("9", 5000)) {
				t.Errorf("the caller gets %d bytes: %.200q", len(text), text)
			}
		}
		var calls, receiving sync.WaitGroup
		receiving.Go(func() { b.pid1.Receive(nil) })
		ask := func(call func() error) {
			calls.Go(func() {
				if err := call(); err != nil {
					check(err.Error())
				}
			})
			_, _ = unix.Read(socket, make([]byte, 64<<10)) // the request has its id now
		}
		ask(func() error {
			p, err := b.Spawn(context.Background(), Command{Args: []string{"true"}, Stdout: io.Discard})
			if err != nil {
				return err
			}
			exit, err := p.Wait()
			if exit.Code < 0 || exit.Code > 255 || len(exit.Left) > 0 {
				t.Errorf("the exit %+v was believed", exit)
			}
			return err
		})
		ask(func() error {
			_, _, _, err := b.Files(context.Background(), nil, []byte("{}"), nil)
			return err
		})

		var pipe [2]int
		if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
			t.Fatal(err)
		}
		defer unix.Close(pipe[0])
		play(socket, script, pipe[1])
		returned := make(chan struct{})
		go func() { calls.Wait(); close(returned) }()
		select {
		case <-returned:
		case <-time.After(2 * time.Millisecond):
		}
		wire.CloseAll([]int{socket, pipe[1]})
		select {
		case <-returned:
		case <-time.After(time.Minute):
			t.Fatal("a call outlasts its PID 1")
		}
		receiving.Wait()
		b.stopMonitor()
		b.pid1.Hangup()
		if ready, _ := awaitHangUp(pipe[0]); ready == 0 {
			t.Error("a descriptor from PID 1 is still open")
		}
	})
}

// play writes all frames at once, with the descriptors in front, as only a hostile PID 1 would.
func play(socket int, script string, fd int) {
	var frames, rights []byte
	var fds []int
	for line := range strings.Lines(script[:min(len(script), 64<<10)]) {
		text, brings := strings.CutPrefix(line, "+")
		count := 0
		if brings {
			count, fds = 1, append(fds, fd)
			rights = unix.UnixRights(fds...)
		}
		for _, n := range []int{len(text), 0, count} {
			frames = binary.LittleEndian.AppendUint32(frames, uint32(n))
		}
		frames = append(frames, text...)
	}
	_ = unix.Sendmsg(socket, frames, rights, nil, unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT) // a part is as good
}

func awaitHangUp(fd int) (ready int, err error) {
	for err = unix.EINTR; err == unix.EINTR; {
		ready, err = unix.Poll([]unix.PollFd{{Fd: int32(fd)}}, 10_000)
	}
	return ready, err
}

// PID 1 exits after a failed set-up, perhaps while its cgroups are still being made.
func TestAFailedSetUpKeepsItsReason(t *testing.T) {
	// The message is too long for the socket, which holds the supervisor up as slow cgroups would.
	planned := &plan.Plan{Setup: wire.Setup{Mounts: []wire.Mount{{Source: strings.Repeat("x", 1<<20)}}}}
	for round := range 30 {
		answers := round > 0 // the control dies without a word
		l, socket := connect(t, planned)
		go l.Client.Receive(nil)
		go func() {
			first, _ := wire.NewConn(socket, 0)
			defer first.Close()
			if _, _ = unix.Read(socket, make([]byte, 1)); answers {
				_ = first.Send(&wire.Message{ID: 1, Op: wire.OpDone, Failure: &wire.Failure{Step: "mount /proc"}})
			}
			_ = unix.Shutdown(socket, unix.SHUT_WR)
			<-l.Client.Done()
		}()
		_, err := l.SetUp(policy.Limits{}, nil, true)
		l.Client.Hangup()
		if _, said := errors.AsType[*wire.Failure](err); err == nil || said != answers {
			t.Fatalf("round %d: got %v", round, err)
		}
	}
}
