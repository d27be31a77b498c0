package limits

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/godbus/dbus/v5"
)

func TestFindManager(t *testing.T) {
	const (
		session  = "user.slice/user-1000.slice/session-1.scope"
		terminal = "user.slice/user-1000.slice/user@1000.service/app.slice/term.scope"
		user     = "/run/user/1000/systemd/private "
		system   = "/run/systemd/private "
	)
	for name, c := range map[string]struct {
		own         string
		uid         int
		file, value string // a file in the hierarchy, and what it holds
		want        string // the socket and the slice, or part of the reason for none
	}{
		"a login session":           {own: session, uid: 1000, want: user},
		"a desktop terminal":        {own: terminal, uid: 1000, want: user + "app.slice"},
		"sudo in a terminal":        {own: terminal, want: system + "user-1000.slice"},
		"root's service":            {own: "system.slice/a.service", want: system + "system.slice"},
		"root beside systemd":       {own: "init.scope", want: system},
		"root without systemd":      {own: "docker/a", want: "systemd does not manage it"},
		"a user's system service":   {own: "system.slice/a.service", uid: 1000, want: "no login session"},
		"another user's session":    {own: session, uid: 1001, want: "no login session"},
		"no limit on the unit":      {session, 1000, session + "/cpu.max", "max 100000", user},
		"a task limit on the unit":  {session, 1000, session + "/pids.max", "100", user},
		"a limit on a shared slice": {terminal, 1000, path.Dir(terminal) + "/memory.max", "4096", user + "app.slice"},
		"a memory limit":            {terminal, 1000, terminal + "/memory.max", "4096", "escape the limits of term.scope"},
		"a CPU limit":               {session, 1000, session + "/cpu.max", "50000 100000", "escape the limits of session-1.scope"},
		"a limit on the way":        {terminal, 0, path.Dir(terminal) + "/memory.high", "4096", "escape the limits of app.slice"},
	} {
		t.Run(name, func(t *testing.T) {
			chain := []string{t.TempDir()}
			for part := range strings.SplitSeq(c.own, "/") {
				chain = append(chain, path.Join(chain[len(chain)-1], part))
			}
			if err := cmp.Or(os.MkdirAll(chain[len(chain)-1], 0o755), os.WriteFile(path.Join(chain[0], cmp.Or(c.file, "other")), []byte(c.value), 0o644)); err != nil {
				t.Fatal(err)
			}
			m, lack := new(cgroupFS).findManager(chain, c.uid)
			if lack == nil && m.socket+" "+m.slice != c.want || lack != nil && !strings.Contains(lack.Why, c.want) {
				t.Errorf("got %+v and %+v, want %q", m, lack, c.want)
			}
		})
	}
}

// fakeSystemd answers the two connections of one client. It takes any call but StartTransientUnit.
type fakeSystemd struct {
	greeting string
	// refusal is its answer to that call. Without one, it announces the jobs, as pairs of a path and a result, or else hangs up.
	refusal string
	jobs    [][2]string
	signals chan net.Conn
}

func message(kind dbus.Type, replyTo uint32, body ...any) *dbus.Message {
	return &dbus.Message{Type: kind, Body: body, Headers: map[dbus.HeaderField]dbus.Variant{
		dbus.FieldPath: dbus.MakeVariant(dbus.ObjectPath("/")), dbus.FieldInterface: dbus.MakeVariant("org.freedesktop.systemd1.Manager"),
		dbus.FieldMember: dbus.MakeVariant("JobRemoved"), dbus.FieldErrorName: dbus.MakeVariant("a.b"),
		dbus.FieldReplySerial: dbus.MakeVariant(replyTo), dbus.FieldSignature: dbus.MakeVariant(dbus.SignatureOf(body...)),
	}}
}

func (f fakeSystemd) serve(conn net.Conn) {
	defer conn.Close()
	in := bufio.NewReader(conn)
	for _, answer := range []string{"REJECTED EXTERNAL\r\n", f.greeting, ""} {
		_, _ = in.ReadString('\n')
		_, _ = io.WriteString(conn, answer)
	}
	for {
		call, err := dbus.DecodeMessage(in)
		switch {
		case err != nil:
			return
		case call.Headers[dbus.FieldMember].Value() != "StartTransientUnit":
			f.signals <- conn
			_ = message(dbus.TypeMethodReply, call.Serial(), "").EncodeTo(conn, binary.LittleEndian)
		case f.refusal != "":
			_ = message(dbus.TypeError, call.Serial(), f.refusal).EncodeTo(conn, binary.LittleEndian)
		case f.jobs == nil:
			return
		default:
			_ = message(dbus.TypeMethodReply, call.Serial(), dbus.ObjectPath("/ours")).EncodeTo(conn, binary.LittleEndian)
			signals := <-f.signals
			for _, job := range f.jobs {
				_ = message(dbus.TypeSignal, 1, uint32(1), dbus.ObjectPath(job[0]), "unit", job[1]).EncodeTo(signals, binary.LittleEndian)
			}
		}
	}
}

// The guest in scripts/guest has a real systemd. This one gives the answers that it never does.
func TestASystemdThatGivesNoScope(t *testing.T) {
	const ok = "OK 1\r\n"
	for want, fake := range map[string]fakeSystemd{
		"authentication failed": {greeting: "REJECTED EXTERNAL\r\n"},
		"i/o timeout":           {},
		"EOF":                   {greeting: ok},
		"Access denied":         {greeting: ok, refusal: "Access denied"},
		`ended as "failed"`:     {greeting: ok, jobs: [][2]string{{"/other", "done"}, {"/ours", "failed"}}},
		"was not moved":         {greeting: ok, jobs: [][2]string{{"/other", "failed"}, {"/ours", "done"}}},
	} {
		t.Run(want, func(t *testing.T) {
			defer func(usual time.Duration) { answerTimeout = usual }(answerTimeout)
			answerTimeout, fake.signals = time.Minute, make(chan net.Conn, 8)
			if fake.greeting == "" {
				answerTimeout = 50 * time.Millisecond
			}
			m := manager{socket: fmt.Sprintf("@mitten-test-%d-%s", os.Getpid(), want)}
			listener, err := net.Listen("unix", m.socket)
			if err != nil {
				t.Fatal(err)
			}
			defer listener.Close()
			go func() {
				for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
					go fake.serve(conn)
				}
			}()
			if dir, err := m.startScope(new(cgroupFS), "mitten-test.scope", os.Getpid()); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %q and %v", dir, err)
			}
		})
	}
}
