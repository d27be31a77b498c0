package config

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/hostfs"
)

func TestImagePathsStartAtTheConfigAndAreProtected(t *testing.T) {
	t.Setenv("HOME", "/home/me")
	c := load(t, `{image: "oci:images/base", serve: {images: ["docker-archive:~/a.tar", "oci:more/*", "example.com/team/*"]}}`)
	dir := filepath.Dir(c.Path)
	if want := "oci:" + dir + "/images/base"; c.Image != want {
		t.Errorf("image is %q, want %q", c.Image, want)
	}
	if want := []string{"docker-archive:/home/me/a.tar", "oci:" + dir + "/more/*", "example.com/team/*"}; !slices.Equal(c.Serve.Images, want) {
		t.Errorf("serve.images is %q, want %q", c.Serve.Images, want)
	}
	protected := Protected(new(hostfs.Reader), c)
	if !slices.Contains(protected, dir+"/images/base") || !slices.Contains(protected, "/home/me/a.tar") || slices.Contains(protected, dir+"/more/*") {
		t.Errorf("protected: %q", protected)
	}
}

func TestBadImages(t *testing.T) {
	for text, want := range map[string]string{
		`image: "oci:"`:                               "is not an image",
		`image: ./debian.tar`:                         "docker-archive:FILE",
		`image: debian 12`:                            "is not an image",
		`serve: {images: ["a["]}`:                     "serve.images",
		`tools: [{name: a, use: "a:b", image: "-x"}]`: "is not an image",
		`mcp_servers: {a: {image: a, url: "https://example.com"}}`: "runs elsewhere",
		`mcp_servers: {a: {image: a, cwd: src}}`:                   "whole path",
	} {
		if _, err := Load(write(t, text)); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "line 1") {
			t.Errorf("%s: %v, want %q and its line", text, err, want)
		}
	}
	if c := load(t, `mcp_servers: {a: {image: "example.com/a:1"}}`); c.MCPServers["a"].Image != "example.com/a:1" {
		t.Errorf("a server with an image alone: %+v", c.MCPServers)
	}
}
