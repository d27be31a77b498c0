package main

import (
	"archive/tar"
	"bytes"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

// rootWith returns a base whose one file is a program.
func rootWith(t *testing.T, name string) string {
	var packed bytes.Buffer
	archive, file := tar.NewWriter(&packed), filepath.Join(t.TempDir(), "root.tar")
	for _, err := range []error{archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755}), archive.Close()} {
		if err != nil {
			t.Fatal(err)
		}
	}
	if err := os.WriteFile(file, packed.Bytes(), 0o644); err != nil {
		t.Fatal(err)
	}
	return "root:" + file
}

func TestPack(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	pushed, archive := server.Listener.Addr().String()+"/mitten:1", filepath.Join(t.TempDir(), "image.tar")

	for _, o := range []options{
		{tag: pushed, base: rootWith(t, "./usr/bin/dumb-init")},
		{tag: "mitten:2", base: pushed, output: archive},
	} {
		o.program, o.arch = "main.go", "amd64"
		if err := run(o); err != nil {
			t.Fatal(err)
		}
	}
	image, err := openBase("docker-archive:"+archive, "amd64")
	if err != nil {
		t.Fatal(err)
	}
	if err := validate.Image(image); err != nil {
		t.Fatal(err)
	}
	if file, _ := image.ConfigFile(); !slices.Equal(file.Config.Entrypoint, []string{"/usr/bin/dumb-init", "--", program}) || file.Config.User != "1000:1000" {
		t.Errorf("got %+v", file.Config)
	}

	for want, o := range map[string]options{
		"install tini":       {tag: pushed, base: rootWith(t, "./usr/bin/bash"), arch: "amd64"},
		"--arch is arm64":    {tag: pushed, base: "docker-archive:" + archive, arch: "arm64"},
		"names its registry": {tag: "team/mitten:1", check: true},
		"--output":           {tag: pushed, output: filepath.Join(archive+".missing", "image.tar"), check: true},
	} {
		if err := run(o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", o, err, want)
		}
	}
}
