//go:build amd64 || arm64

package box

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/mitten/mitten/policy"
)

// In each round, one new file starts a check, and a second appears in the midst of it.
func TestAPathThatAppearsDuringACheckIsPinned(t *testing.T) {
	const rounds = 12
	dir := t.TempDir()
	p := policy.ForTools(dir)
	for round := range rounds {
		p = p.Hide(fmt.Sprint("first-", round), fmt.Sprintf("second-%d/key", round))
	}
	b, err := Start(t.Context(), p, Options{State: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	if got := bash(t, b, "mkdir second-0 && mv second-0 free"); got != "" {
		t.Fatalf("control: %s", got)
	}
	for round := range rounds {
		folder, checked := fmt.Sprint("second-", round), make(chan error)
		if err := errors.Join(os.Mkdir(dir+"/"+folder, 0o755), os.WriteFile(fmt.Sprint(dir, "/first-", round), nil, 0o644)); err != nil {
			t.Fatal(err)
		}
		go func() { checked <- b.restore(false) }()
		for start := time.Now(); time.Since(start) < time.Duration(round)*100*time.Microsecond; { // a sleep is too coarse
		}
		if err := errors.Join(os.WriteFile(dir+"/"+folder+"/key", nil, 0o644), <-checked); err != nil {
			t.Fatal(err)
		}
		if got := bash(t, b, "mv "+folder+" moved-"+folder); !strings.Contains(got, "busy") {
			t.Errorf("%s was moved: %s", folder, got)
		}
	}
}

// No check follows a command that wrote nothing, so the one before the next must find what the host did meanwhile.
func TestASecretSavedDuringACommandIsHiddenFromTheNext(t *testing.T) {
	dir := t.TempDir()
	save := func(name string) {
		if err := errors.Join(os.WriteFile(dir+"/draft", []byte("KEY=canary-"+name+"\n"), 0o644), os.Rename(dir+"/draft", dir+"/"+name)); err != nil {
			t.Fatal(err)
		}
	}
	save(".env")
	b, err := Start(t.Context(), policy.ForTools(dir), Options{State: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	input, feed := io.Pipe()
	waiting, err := b.Spawn(t.Context(), Command{Args: []string{"cat"}, Stdin: input})
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{".env", ".env.local", "plain"} {
		save(name)
	}
	feed.Close()
	if _, err := waiting.Wait(); err != nil {
		t.Fatal(err)
	}
	if got := bash(t, b, "cat .env .env.local plain"); strings.TrimSpace(got) != "KEY=canary-plain" {
		t.Errorf("got %q, want only the plain file", got)
	}
}
