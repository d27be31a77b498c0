//go:build amd64

package microvm_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/box/microvm"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/policy"
)

// A copy of this program stands in for a QEMU or a virtiofsd that a guest has taken over. It runs where they would,
// with their rights, and makes whatever attempt a test asks for.

// shared is a folder for all tests, with the state folder and the stand-in.
var shared string

func TestMain(m *testing.M) {
	switch {
	case slices.Contains(os.Args, "-machine"):
		standInForQEMU()
	case slices.Contains(os.Args, "--cache=never"):
		standInForVirtiofsd()
	case slices.Contains(os.Args, "--cache=always"):
		time.Sleep(time.Hour)
	case len(os.Args) == 4 && os.Args[1] == "supervise":
		supervise(os.Args[2], os.Args[3])
	}
	var err error
	if shared, err = os.MkdirTemp("", "microvm"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(shared)
	*microvm.MostDescriptors = 1700 // of which virtiofsd keeps about 600 for itself
	m.Run()
}

var standIn = sync.OnceValues(func() (string, error) {
	code, err := os.ReadFile("/proc/self/exe")
	file := shared + "/bin/stand-in"
	return file, errors.Join(err, os.Mkdir(filepath.Dir(file), 0o755), os.WriteFile(file, code, 0o755))
})

func options(t *testing.T) box.Options {
	t.Helper()
	o := box.Options{Isolation: "microvm", State: shared + "/state"}
	o.MicroVM.Kernel, o.MicroVM.Virtiofsd, o.MicroVM.Accel = os.Getenv("MITTEN_TEST_KERNEL"), os.Getenv("MITTEN_TEST_VIRTIOFSD"), "tcg"
	if o.MicroVM.Kernel == "" {
		t.Skip("MITTEN_TEST_KERNEL is not set: run scripts/test")
	}
	return o
}

func standInOptions(t *testing.T) box.Options {
	t.Helper()
	o := options(t)
	file, err := standIn()
	if err != nil {
		t.Fatal(err)
	}
	o.MicroVM.QEMU, o.MicroVM.Virtiofsd = file, file
	return o
}

func start(t *testing.T, p policy.Policy, o box.Options) *box.Box {
	t.Helper()
	b, err := box.Start(t.Context(), p, o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = b.Close() })
	return b
}

// An attempt travels as a file operation. By is QEMU or virtiofsd.
type attempt struct{ By, Act, Target string }

func (a attempt) make() string {
	var err error
	switch a.Act {
	case "read":
		var text []byte
		if text, err = os.ReadFile(a.Target); err == nil {
			return "ok: " + string(text)
		}
	case "list":
		_, err = os.ReadDir(a.Target)
	case "open":
		_, err = os.OpenFile(a.Target, os.O_RDWR, 0)
	case "write":
		err = os.WriteFile(a.Target, []byte("changed"), 0o644)
	case "remove":
		err = os.Remove(a.Target)
	case "connect":
		_, err = net.Dial("tcp", a.Target)
	case "capabilities":
		var sets [2]unix.CapUserData
		err = unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
		return fmt.Sprint(sets, err)
	case "pid":
		return fmt.Sprint(os.Getpid())
	case "trace":
		var pid int
		_, _ = fmt.Sscan(a.Target, &pid)
		err = unix.PtraceSeize(pid)
	}
	if err != nil {
		return err.Error()
	}
	return "ok"
}

func standInForVirtiofsd() {
	fd, _, err := unix.Accept(3)
	conn := os.NewFile(uintptr(fd), "QEMU")
	for in := json.NewDecoder(conn); err == nil; {
		var a attempt
		if err = in.Decode(&a); err == nil {
			err = json.NewEncoder(conn).Encode(a.make())
		}
	}
	os.Exit(1)
}

// Under these limits the stand-in never boots: it is silent, its kernel has a fault, or that finds no init.
const silentMemory, faultingMemory, rootlessMemory = 64 * policy.MiB, 128 * policy.MiB, 192 * policy.MiB

func standInForQEMU() {
	switch os.Args[slices.Index(os.Args, "-m")+1] { // the machines for those limits
	case "322M":
		fmt.Println("stuck in the firmware")
		time.Sleep(time.Hour)
	case "388M":
		fmt.Println("Oops: int3\nRIP: somewhere\nKernel panic - not syncing: Fatal exception")
		os.Exit(0)
	case "454M":
		fmt.Println("Kernel panic - not syncing: No working init found")
		os.Exit(0)
	}
	conn, _ := wire.NewConn(3, 0)
	share := os.NewFile(5, "virtiofsd")
	for {
		m, err := conn.Receive()
		if err != nil {
			os.Exit(1)
		} else if m.Op == wire.OpCancel { // which has no reply
			continue
		}
		reply, result := &wire.Message{ID: m.ID, Op: wire.OpDone}, ""
		var a attempt
		switch _ = json.Unmarshal(m.Body, &a); {
		case a.By == "virtiofsd":
			_, _ = json.NewEncoder(share).Encode(a), json.NewDecoder(share).Decode(&result)
		case a.Act == "flood":
			fmt.Print(strings.Repeat("\x1b[2J\x00\xff", 10_000), "last words")
			os.Exit(3)
		case a.Act == "hang":
			fmt.Println("soft lockup")
			_, _ = io.Copy(io.Discard, os.NewFile(4, "silent"))
		case a.Act == "answer twice":
			reply.ID += 100
		case a.Act == "huge frame":
			_, _ = unix.Write(3, slices.Repeat([]byte{0xff}, 12))
		case a.Act == "descriptor":
			reply.FDs = []int{1}
		default:
			result = a.make()
		}
		reply.Data = []byte(result)
		_ = conn.Send(reply)
	}
}

// supervise is a Mitten that waits to be killed.
func supervise(program, state string) {
	o := box.Options{Isolation: "microvm", State: state}
	o.MicroVM.Kernel, o.MicroVM.QEMU, o.MicroVM.Virtiofsd, o.MicroVM.Accel = os.Getenv("MITTEN_TEST_KERNEL"), program, program, "tcg"
	_, err := box.Start(context.Background(), policy.ForTools("."), o)
	fmt.Println("started:", err)
	time.Sleep(time.Hour)
}
