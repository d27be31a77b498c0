package mcp_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/mitten/mitten/tool"
)

func TestAServersFilesOutlastAChangeOfItsPolicy(t *testing.T) {
	for _, isolation := range []string{"namespaces", "landlock"} {
		h := newHost(t)
		open := func(servers string) { h.open("isolation: " + isolation + "\nmcp_servers: " + servers) }
		open("{s: {RUN}}")
		h.ok("s:write", `{"path": "notes.db"}`, "")
		h.check(h.Close())

		open("{s: {RUN, policy: {network: [api.test]}}, other: {RUN}}")
		h.ok("s:read", `{"path": "notes.db"}`, "#")
		h.ok("s:read", `{"path": "`+h.call("s:env", `{"name": "HOME"}`).Rendered+`/notes.db"}`, "#")
		h.fails("other:read", `{"path": "notes.db"}`, tool.Failed, "No such file")
		h.check(h.Close())

		// Another config's server of the same name is another program.
		h.check(os.Rename(h.root+"/config.yaml", h.root+"/second.yaml"))
		h.check(os.Symlink(filepath.Join(h.root, "second.yaml"), h.root+"/config.yaml"))
		open("{s: {RUN}}")
		h.fails("s:read", `{"path": "notes.db"}`, tool.Failed, "No such file")
	}
}
