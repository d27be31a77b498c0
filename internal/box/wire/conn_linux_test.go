package wire

import (
	"encoding/binary"
	"encoding/json"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func frame(text, data string, fds int) (raw []byte) {
	for _, n := range []int{len(text), len(data), fds} {
		raw = binary.LittleEndian.AppendUint32(raw, uint32(n))
	}
	return append(append(raw, text...), data...)
}

// pair returns the supervisor's end of a connection, and PID 1's.
func pair(t *testing.T) (supervisor, first *Conn) {
	t.Helper()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	supervisor, _ = NewConn(fds[0], NetworkFDs)
	first, _ = NewConn(fds[1], NetworkFDs)
	supervisor.Distrust()
	t.Cleanup(func() { _, _ = supervisor.Close(), first.Close() })
	return supervisor, first
}

// receiveAll sends raw bytes, with copies of one descriptor, and returns the messages that they make.
func receiveAll(t *testing.T, raw []byte, copies int) (list []*Message) {
	supervisor, first := pair(t)
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		t.Fatal(err)
	}
	defer unix.Close(pipe[0])
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		var fds []int
		for range copies {
			fds = append(fds, pipe[1])
		}
		_ = first.write(raw, fds) // the supervisor may hang up first
		_, _ = first.Close(), unix.Close(pipe[1])
	}()
	for {
		m, err := supervisor.Receive()
		if err != nil {
			break
		}
		if CloseAll(m.FDs); len(m.FDs) > NetworkFDs {
			t.Errorf("a message brought %d descriptors", len(m.FDs))
		}
		list = append(list, m)
	}
	_ = supervisor.Close()
	<-sent
	if _, err := unix.Read(pipe[0], make([]byte, 1)); err != nil {
		t.Errorf("a descriptor is still open: %v", err)
	}
	return list
}

// Whatever PID 1 writes, no descriptor stays open, and a message that is accepted can be sent on unchanged.
func FuzzReceive(f *testing.F) {
	f.Add(frame(`{"id":1,"op":"done","pid":2}`, "", 1), uint8(1))
	f.Add(append(frame(`{"id":1,"op":"exit","exit":{"code":1,"left":[3]}}`, "", 0), frame(`{"id":2,"op":"done","body":{"size":2}}`, "hi", 0)...), uint8(3))
	f.Add(frame(`{"failure":{"step":"exec","errno":2}}`, "", 5), uint8(5))
	f.Add(frame(`{}`, "", 0), uint8(200))
	f.Add([]byte("\xff\xff\xff\xff\xff\xff\xff\xff\x00\x00\x00\x00"), uint8(0))
	f.Fuzz(func(t *testing.T, raw []byte, copies uint8) {
		for _, m := range receiveAll(t, raw, int(copies)%fdsPerSend) {
			supervisor, first := pair(t)
			m.FDs = nil
			go first.Send(m) //nolint:errcheck // Receive fails if this does.
			again, err := supervisor.Receive()
			if err != nil {
				t.Fatal(err)
			}
			want, _ := json.Marshal(m)
			if got, _ := json.Marshal(again); string(got) != string(want) || string(again.Data) != string(m.Data) {
				t.Errorf("%s came back as %s", want, got)
			}
		}
	})
}

func TestAFrameCannotUnfoldIntoMuchMore(t *testing.T) {
	many := strings.Repeat("{},", 1<<20)
	honest := &Message{ID: 1, Op: OpDone, Body: json.RawMessage("[" + many + "{}]"), Data: []byte("data"), FDs: []int{}}
	text, _ := json.Marshal(honest)
	got := receiveAll(t, frame(string(text), "data", 0), 0)
	if len(got) != 1 || !reflect.DeepEqual([]any{got[0].ID, got[0].Body, got[0].Data}, []any{honest.ID, honest.Body, honest.Data}) {
		t.Fatal("a long body did not arrive")
	}
	for _, text := range []string{`{"id":1,"setup":{"Mounts":[` + many + `{}]}}`, `{"id":1,"body":0,"setup":{"Mounts":[` + many + `{}]}}`} {
		raw := frame(text, "", 0)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		got := receiveAll(t, raw, 0)
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; len(got) > 0 || used > 2*uint64(len(raw)) {
			t.Errorf("%.20s: %d accepted, and %d bytes took %d", text, len(got), len(raw), used)
		}
	}
}
