package session

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/image/imagetest"
	"github.com/mitten/mitten/tool"
)

func openUnder(t *testing.T, configText string, terms Terms) *Session {
	t.Helper()
	file := filepath.Join(t.TempDir(), "config.yaml")
	if err := os.WriteFile(file, []byte(configText), 0o644); err != nil {
		t.Fatal(err)
	}
	return must(asking(t, Options{State: t.TempDir(), Config: must(config.Load(file))}).Open(terms))
}

func printed(t *testing.T, s *Session, c Command) (string, tool.Result) {
	var out bytes.Buffer
	c.Stdout, c.Stderr = &out, &out
	result := s.Exec(t.Context(), c, CallOptions{})
	return out.String(), result
}

func TestProgramsNeedNoShellInTheImage(t *testing.T) {
	t.Parallel()
	image := imagetest.Bare(t)
	for _, isolation := range kinds("namespaces", "gvisor") {
		configText := fmt.Sprintf("{isolation: %s, gvisor: {path: %q}, microvm: {accel: tcg, kernel: %q, virtiofsd: %q}}",
			isolation, os.Getenv("MITTEN_TEST_RUNSC"), os.Getenv("MITTEN_TEST_KERNEL"), os.Getenv("MITTEN_TEST_VIRTIOFSD"))
		s := openUnder(t, configText, Terms{Image: image, Own: true})
		archive := imagetest.Layer(t, imagetest.Dir("d", 0o750), imagetest.File("d/file", "\xff", 0o640), imagetest.Symlink("link", "d/file"))
		var back bytes.Buffer
		for _, r := range []tool.Result{
			s.UploadFolder(t.Context(), "/opt/new", io.NewSectionReader(bytes.NewReader(archive), 0, int64(len(archive))), CallOptions{}),
			s.Move(t.Context(), "/opt/new", "/opt/moved", CallOptions{}),
			s.Upload(t.Context(), "note", strings.NewReader("!"), CallOptions{}),
			s.DownloadFolder(t.Context(), "/opt/moved", &back, CallOptions{}),
		} {
			if !r.OK {
				t.Fatalf("with %q: %s", configText, r.Text())
			}
		}
		if out, r := printed(t, s, Command{Args: []string{"/cat", "/opt/moved/link", "-", "note"}, Input: []byte{0}}); out != "\xff\x00!" {
			t.Errorf("with %q it printed %q: %s", configText, out, r.Text())
		}
		var got []string
		for reader := tar.NewReader(&back); len(got) < 3; {
			h := must(reader.Next())
			got = append(got, h.Name+" "+h.FileInfo().Mode().String())
		}
		if want := "d/ drwxr-x---,d/file -rw-r-----,link Lrwxrwxrwx"; strings.Join(got, ",") != want {
			t.Errorf("with %q the folder came back as %q", configText, got)
		}
	}
}

func TestAnImageWithItsOwnWorkspaceAsksAboutNoProgram(t *testing.T) {
	t.Parallel()
	image := imagetest.Tiny(t, imagetest.File("usr/bin/unlisted", "#!/bin/sh\n", 0o755), imagetest.File("tmp/built", "#!/bin/sh\n", 0o755))
	for name, c := range map[string]struct {
		config string
		terms  Terms
		asks   bool
	}{
		"its own":       {"", Terms{Image: image, Own: true}, false},
		"a host folder": {"", Terms{Image: image, Workspace: t.TempDir()}, true},
		"unlisted: ask": {"shell: {unlisted: ask}", Terms{Image: image, Own: true}, true},
	} {
		s := openUnder(t, c.config, c.terms)
		_, direct := printed(t, s, Command{Args: []string{"unlisted"}})
		for _, r := range []tool.Result{direct, s.Call(t.Context(), "system:shell", []byte(`{"command": "unlisted"}`), CallOptions{})} {
			if r.OK == c.asks || c.asks && r.Error.Code != tool.ApprovalRequired {
				t.Errorf("with %s, %s gave %s", name, r.Tool, r.Text())
			}
		}
		if _, r := printed(t, s, Command{Args: []string{"git", "push"}}); r.OK || r.Error.Code != tool.ApprovalRequired {
			t.Errorf("with %s, a push gave %s", name, r.Text())
		}
		if r := s.Call(t.Context(), "system:shell", []byte(`{"command": "/tmp/built"}`), CallOptions{}); c.config == "" && !r.OK {
			t.Errorf("with %s, a program in /tmp gave %s", name, r.Text())
		}
		// The host has this program, and the image does not.
		if _, r := printed(t, s, Command{Args: []string{"/usr/bin/apt-mark"}}); c.config == "" && (r.OK || r.Error.Code != tool.NotFound) {
			t.Errorf("with %s, a missing program gave %s", name, r.Text())
		}
	}
}

func TestExecTakesAUser(t *testing.T) {
	t.Parallel()
	s := openUnder(t, "", Terms{Image: imagetest.Tiny(t), Own: true})
	if out, r := printed(t, s, Command{Args: []string{"id", "-u"}, User: "root"}); out != "0\n" {
		t.Errorf("root printed %q: %s", out, r.Text())
	}
	// Where the host lends no ids, there is only root.
	if out, r := printed(t, s, Command{Args: []string{"id", "-u"}, User: "user"}); out != "1000\n" && (os.Geteuid() == 0 || r.OK) {
		t.Errorf("user printed %q: %s", out, r.Text())
	}
	for _, s := range []*Session{s, openUnder(t, "", Terms{Workspace: t.TempDir()})} {
		if _, r := printed(t, s, Command{Args: []string{"true"}, User: "absent"}); r.OK || r.Error.Code != tool.InvalidArguments || !strings.Contains(r.Text(), "absent") {
			t.Errorf("a missing user gave %s", r.Text())
		}
	}
}

func TestASpoolLeavesNoNameAndRemovesOneThatAKillLeft(t *testing.T) {
	s := openUnder(t, "", Terms{Workspace: t.TempDir()})
	left := filepath.Join(s.scope.State(), "upload-1")
	if err := errors.Join(os.MkdirAll(s.scope.State(), 0o700), os.WriteFile(left, nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	spool, err := s.Spool()
	if err != nil {
		t.Fatal(err)
	}
	defer spool.Close()
	for _, name := range []string{left, spool.Name()} {
		if _, err := os.Stat(name); !errors.Is(err, os.ErrNotExist) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
