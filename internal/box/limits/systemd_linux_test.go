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
			m, lack := findManager(chain, c.uid)
			if lack == nil && m.socket+" "+m.slice != c.want || lack != nil && !strings.Contains(lack.Why, c.want) {
				t.Errorf("got %+v and %+v, want %q", m, lack, c.want)
			}
		})
	}
}

// The guest in scripts/guest has a real systemd. This one gives the answers that it never does.
func TestASystemdThatGivesNoScope(t *testing.T) {
	const unit = "mitten-test.scope"
	message := func(kind dbus.Type, body ...any) *dbus.Message {
		return &dbus.Message{Type: kind, Body: body, Headers: map[dbus.HeaderField]dbus.Variant{
			dbus.FieldPath: dbus.MakeVariant(dbus.ObjectPath("/")), dbus.FieldInterface: dbus.MakeVariant("a.b"),
			dbus.FieldMember: dbus.MakeVariant("JobRemoved"), dbus.FieldErrorName: dbus.MakeVariant("a.b"),
			dbus.FieldReplySerial: dbus.MakeVariant(uint32(1)), dbus.FieldSignature: dbus.MakeVariant(dbus.SignatureOf(body...)),
		}}
	}
	job := func(unit, result string) *dbus.Message {
		return message(dbus.TypeSignal, uint32(1), dbus.ObjectPath("/job"), unit, result)
	}
	for want, c := range map[string]struct {
		greeting string
		answers  []*dbus.Message
	}{
		"does not accept this user": {"REJECTED\r\n", nil},
		"i/o timeout":               {"", nil},
		"EOF":                       {"OK 1\r\n", nil},
		"Access denied":             {"OK 1\r\n", []*dbus.Message{message(dbus.TypeError, "Access denied")}},
		`ended as "failed"`:         {"OK 1\r\n", []*dbus.Message{job("other.scope", "done"), job(unit, "failed")}},
		"was not moved":             {"OK 1\r\n", []*dbus.Message{job("other.scope", "failed"), job(unit, "done")}},
	} {
		t.Run(want, func(t *testing.T) {
			defer func(usual time.Duration) { patience = usual }(patience)
			if patience = time.Minute; c.greeting == "" {
				patience = 50 * time.Millisecond
			}
			m := manager{socket: fmt.Sprintf("@mitten-test-%d-%s", os.Getpid(), want)}
			listener, err := net.Listen("unix", m.socket)
			if err != nil {
				t.Fatal(err)
			}
			defer listener.Close()
			go func() {
				conn, err := listener.Accept()
				if err != nil {
					return
				}
				defer conn.Close()
				in := bufio.NewReader(conn)
				_, _ = in.ReadString('\n')
				_, _ = in.ReadString('\n')
				_, _ = io.WriteString(conn, c.greeting)
				_, _ = dbus.DecodeMessage(in)
				for _, answer := range c.answers {
					_ = answer.EncodeTo(conn, binary.LittleEndian)
				}
			}()
			if dir, err := m.startScope(unit, os.Getpid()); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %q and %v", dir, err)
			}
		})
	}
}
