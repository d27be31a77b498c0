//go:build linux

package e2e

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/fstest"
)

// installs runs a script against a private index, which demands the token, and
// against a public one, whose TLS the gateway leaves alone.
func (h *networkHost) installs(index http.Handler, script string) {
	h.Helper()
	servers := []*networkServer{h.serve("svc.test", h.guarded(index)), h.serve("other.test", index)}
	a := h.connect(h.configure(true)...)
	for _, server := range servers {
		got := a.succeeds("cd $(mktemp -d); HOST=" + strings.TrimPrefix(server.url, "https://") + "\n" + script)
		if got != "hello" || len(server.received()) < 2 {
			h.Errorf("from %s: got %q, or the index was not used", server.url, got)
		}
	}
}

// pipIndex holds one package, greeting.
func (h *networkHost) pipIndex() http.Handler {
	var wheel bytes.Buffer
	archive := zip.NewWriter(&wheel)
	h.check(errors.Join(archive.AddFS(fstest.MapFS{
		"greeting.py":                     {Data: []byte("print('hello')\n"), Mode: 0o644},
		"greeting-1.0.dist-info/METADATA": {Data: []byte("Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n"), Mode: 0o644},
		"greeting-1.0.dist-info/WHEEL":    {Data: []byte("Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"), Mode: 0o644},
		"greeting-1.0.dist-info/RECORD":   {Mode: 0o644},
	}), archive.Close()))

	const name = "greeting-1.0-py3-none-any.whl"
	index := http.NewServeMux()
	index.HandleFunc("/simple/greeting/", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!DOCTYPE html><a href="/%s#sha512=%x">%[1]s</a>`, name, sha512.Sum512(wheel.Bytes()))
	})
	index.HandleFunc("/"+name, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(wheel.Bytes()) })
	return index
}

func TestPipInstallsFromAnIndex(t *testing.T) {
	h := newNetworkHost(t, "python3")
	// The host's own pip.conf may name further indexes.
	h.installs(h.pipIndex(), `export PIP_CONFIG_FILE=/dev/null
		test -d ~/venv || python3 -m venv ~/venv
		~/venv/bin/pip install -q --disable-pip-version-check --force-reinstall --index-url "https://me:$API_TOKEN@$HOST/simple" greeting
		~/venv/bin/python -m greeting`)
}

func TestNpmInstallsFromARegistry(t *testing.T) {
	h := newNetworkHost(t, "node", "npm")
	var tarball bytes.Buffer
	compressed := gzip.NewWriter(&tarball)
	archive := tar.NewWriter(compressed)
	h.check(errors.Join(archive.AddFS(fstest.MapFS{
		"package/package.json": {Data: []byte(`{"name": "greeting", "version": "1.0.0"}`), Mode: 0o644},
		"package/index.js":     {Data: []byte("console.log('hello')\n"), Mode: 0o644},
	}), archive.Close(), compressed.Close()))

	sum := sha512.Sum512(tarball.Bytes())
	registry := http.NewServeMux()
	registry.HandleFunc("/greeting", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"name": "greeting", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {"name": "greeting", "version": "1.0.0",
			"dist": {"tarball": "https://%s/greeting.tgz", "integrity": "sha512-%s"}}}}`, r.Host, base64.StdEncoding.EncodeToString(sum[:]))
	})
	registry.HandleFunc("/greeting.tgz", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(tarball.Bytes()) })
	h.installs(registry, `echo {} >package.json; echo "//$HOST/:_authToken=$API_TOKEN" >.npmrc
		npm install --fetch-retries 0 --no-audit --no-fund --no-update-notifier \
			--cache cache --registry "https://$HOST" greeting >&2
		node -e 'require("greeting")'`)
}
