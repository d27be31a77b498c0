//go:build amd64 || arm64

package box

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/box/plan/gitmeta"
	"github.com/mitten/mitten/internal/box/plan/toolchain"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/hostfs/shortagetest"
	"github.com/mitten/mitten/policy"
)

func TestRunningSandboxesKeepTheLastDescriptors(t *testing.T) {
	defer shortagetest.Limit(t, 128)()
	p, o := policy.ForTools(t.TempDir()), Options{State: t.TempDir()}
	var boxes []*Box
	b, err := Start(t.Context(), p, o)
	for ; err == nil; b, err = Start(t.Context(), p, o) {
		defer b.Close()
		boxes = append(boxes, b)
	}
	if len(boxes) == 0 || !strings.Contains(err.Error(), "limit of 128 open files") {
		t.Fatalf("after %d sandboxes: %v", len(boxes), err)
	}
	command, err := boxes[0].Spawn(t.Context(), Command{Args: []string{"true"}, Stdout: io.Discard})
	if err != nil {
		t.Fatal(err)
	}
	if exit, err := command.Wait(); err != nil || exit.Code != 0 {
		t.Fatal(exit, err)
	}
	_ = boxes[0].Close()
	// The goroutines that read its pipes and sockets close them a moment later, and one descriptor can decide.
	b, err = Start(t.Context(), p, o)
	for deadline := time.Now().Add(30 * time.Second); err != nil && time.Now().Before(deadline); b, err = Start(t.Context(), p, o) {
		time.Sleep(10 * time.Millisecond)
	}
	if err != nil {
		t.Fatalf("after one was closed: %v", err)
	}
	_ = b.Close()
}

func TestStartsAtOnceShareTheLastDescriptors(t *testing.T) {
	p, o := policy.ForTools(t.TempDir()), Options{State: t.TempDir()}
	defer shortagetest.Limit(t, 384)()
	boxes := make([]*Box, 40)
	var starts sync.WaitGroup
	for i := range boxes {
		starts.Go(func() {
			var err error
			if boxes[i], err = Start(t.Context(), p, o); err != nil && !strings.Contains(err.Error(), "limit of 384 open files") {
				t.Error(err)
			}
		})
	}
	starts.Wait()
	started := slices.DeleteFunc(boxes, func(b *Box) bool { return b == nil })
	if len(started) == 0 || len(started) == 40 {
		t.Errorf("%d started", len(started))
	}
	for _, b := range started {
		if got := bash(t, b, "echo works"); got != "works" {
			t.Error(got)
		}
		_ = b.Close()
	}
}

func TestALackOfDescriptorsChangesNoUser(t *testing.T) {
	p, o := policy.ForTools(t.TempDir()), Options{State: t.TempDir()}
	for range 150 {
		p = p.AllowRead(t.TempDir())
	}
	userMap := func() (string, error) {
		b, err := Start(t.Context(), p, o)
		if err != nil {
			return "", err
		}
		defer b.Close()
		return bash(t, b, "cat /proc/self/uid_map"), nil
	}
	want, err := userMap()
	if err != nil {
		t.Fatal(err)
	}
	defer shortagetest.Limit(t, 150)()
	if got, err := userMap(); err == nil && got != want || err != nil && !strings.Contains(hint.Text(err), "ulimit -n") {
		t.Errorf("got %q and %v, want %q", got, err, want)
	}
}

func TestALackOfDescriptorsDropsNoGuard(t *testing.T) {
	keys := t.TempDir()
	p := policy.ForTools(keys).AllowRead(keys)
	p.Workspace, p.WritePaths = "", nil // or the search for .env files would fail first
	p.HiddenPaths = []policy.Path{{Path: keys, NonRecursive: true}}
	b, err := Start(t.Context(), p, Options{State: t.TempDir()})
	if err == nil {
		defer b.Close()
		err = exec.Command("git", "init", "-q", keys+"/repo").Run()
	}
	if err != nil {
		t.Fatal(err)
	}
	search := func(look func(*hostfs.Reader)) func() error {
		return func() error { return hostfs.Search(func(host *hostfs.Reader) error { look(host); return nil }) }
	}
	for name, look := range map[string]func() error{
		"a repository": search(func(host *hostfs.Reader) { gitmeta.Inspect(host, keys+"/repo", nil) }),
		"hidden files": func() error { _, err := b.plan.Guards(); return err },
		"root's files": b.plan.HidePrivileged,
		"a toolchain's credentials": search(func(host *hostfs.Reader) {
			env := map[string]string{"PATH": keys + "/repo"}
			toolchain.Discover(host, keys, func(name string) string { return env[name] }, func(path string) (string, bool) { return path, true })
		}),
	} {
		shortagetest.During(t, func() { err = look() })
		if err == nil {
			t.Errorf("%s: the shortage went unnoticed", name)
		}
	}
	if err := errors.Join(os.WriteFile(keys+"/key", nil, 0o644), b.restore(false)); err != nil {
		t.Errorf("control: %v", err)
	}
	restore := shortagetest.Limit(t, 0)
	err = b.restore(false)
	if restore(); err == nil {
		t.Error("the sandbox goes on without knowing what to hide")
	}
}

func TestALackOfDescriptorsHidesNoProcess(t *testing.T) {
	p := policy.ForTools(t.TempDir())
	p.Workspace, p.WritePaths = "", nil // or the search for .env files could fail first
	b, err := Start(t.Context(), p, Options{State: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	command, err := b.Spawn(t.Context(), Command{Args: []string{"sh", "-c", "sleep 600 >/dev/null 2>&1 &"}})
	if err == nil {
		_, err = command.Wait()
	}
	if b.look(); err != nil || b.Idle() {
		t.Fatalf("control: the process is not watched: %v", err)
	}
	restore := shortagetest.Limit(t, 0)
	b.look()
	restore()
	select {
	case <-b.Done():
	default:
		t.Errorf("the sandbox goes on with its process unseen, and idle is %v", b.Idle())
	}
}
