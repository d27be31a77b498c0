//go:build linux

package e2e

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"testing/fstest"
)

// The two tiny servers give one answer that serves as the result of any request.
const (
	tinyAnswer = `{"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "tiny", "version": "1"},
		"tools": [{"name": "greet", "inputSchema": {"type": "object"}}], "content": [{"type": "text", "text": "hello from the package"}]}`
	tinyNodeServer = `#!/usr/bin/env node
require("readline").createInterface({input: process.stdin}).on("line", line => {
	const {id, method} = JSON.parse(line);
	const known = ["initialize", "tools/list", "tools/call"].includes(method);
	const answer = known ? {result: ` + tinyAnswer + `} : {error: {code: -32601, message: "unknown method"}};
	if (id !== undefined) console.log(JSON.stringify({jsonrpc: "2.0", id, ...answer}));
});
`
	tinyPythonServer = `import json, sys
def main():
    for request in map(json.loads, sys.stdin):
        known = request["method"] in ("initialize", "tools/list", "tools/call")
        answer = {"result": ` + tinyAnswer + `} if known else {"error": {"code": -32601, "message": "unknown method"}}
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
`
)

// installsServer starts a server that has to fetch itself from an index: first
// without the network setting, since an install would fill its cache.
func (h *networkHost) installsServer(index *networkServer, command string, env map[string]any) {
	h.Helper()
	policy := map[string]any{"hosts": map[string]any{"svc.test": "127.0.0.1"}}
	server := map[string]any{"command": command, "args": []string{"tiny-server@1.0.0"}, "env": env, "policy": policy}
	refusal := h.callReal(h.withRealServer(server), false, "greet", map[string]any{})
	h.wantInReply(refusal, "blocked a connection to svc.test", "mcp_servers.real.policy.network")
	if len(index.received()) > 0 {
		h.Error("the index was reached without the network setting")
	}

	policy["network"] = h.allowed
	h.wantInReply(h.callReal(h.withRealServer(server), true, "greet", map[string]any{}), "hello from the package")
	if len(index.received()) < 2 {
		h.Error("the index was not used")
	}
}

func TestNpxServerInstallsItself(t *testing.T) {
	h := newNetworkHost(t, "node", "npx")
	const manifest = `"name": "tiny-server", "version": "1.0.0", "bin": {"tiny-server": "index.js"}`
	var tarball bytes.Buffer
	compressed := gzip.NewWriter(&tarball)
	archive := tar.NewWriter(compressed)
	h.check(errors.Join(archive.AddFS(fstest.MapFS{
		"package/package.json": {Data: []byte("{" + manifest + "}"), Mode: 0o644},
		"package/index.js":     {Data: []byte(tinyNodeServer), Mode: 0o755},
	}), archive.Close(), compressed.Close()))

	registry := http.NewServeMux()
	registry.HandleFunc("/tiny-server", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"name": "tiny-server", "dist-tags": {"latest": "1.0.0"},
			"versions": {"1.0.0": {%s, "dist": {"tarball": "https://%s/tiny.tgz"}}}}`, manifest, r.Host)
	})
	registry.HandleFunc("/tiny.tgz", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(tarball.Bytes()) })
	index := h.serve("svc.test", registry)
	h.installsServer(index, "npx", map[string]any{
		"npm_config_registry": index.url, "npm_config_yes": "true", "npm_config_fetch_retries": "0",
		"npm_config_audit": "false", "npm_config_update_notifier": "false",
	})
}

func TestUvxServerInstallsItself(t *testing.T) {
	h := newNetworkHost(t, "python3", "uvx")
	const info = "tiny_server-1.0.0.dist-info/"
	var wheel bytes.Buffer
	archive := zip.NewWriter(&wheel)
	h.check(errors.Join(archive.AddFS(fstest.MapFS{
		"tiny_server.py":          {Data: []byte(tinyPythonServer), Mode: 0o644},
		info + "METADATA":         {Data: []byte("Metadata-Version: 2.1\nName: tiny-server\nVersion: 1.0.0\n"), Mode: 0o644},
		info + "WHEEL":            {Data: []byte("Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"), Mode: 0o644},
		info + "entry_points.txt": {Data: []byte("[console_scripts]\ntiny-server = tiny_server:main\n"), Mode: 0o644},
		info + "RECORD":           {Mode: 0o644},
	}), archive.Close()))

	const name = "tiny_server-1.0.0-py3-none-any.whl"
	files := http.NewServeMux()
	files.HandleFunc("/simple/tiny-server/", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!DOCTYPE html><a href="/%s">%[1]s</a>`, name)
	})
	files.HandleFunc("/"+name, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(wheel.Bytes()) })
	index := h.serve("svc.test", files)
	// The host's own uv.toml may name further indexes.
	h.installsServer(index, "uvx", map[string]any{
		"UV_DEFAULT_INDEX": index.url + "/simple", "UV_NO_CONFIG": "1", "UV_PYTHON_DOWNLOADS": "never", "UV_HTTP_RETRIES": "0",
	})
}
