//go:build linux

package e2e

import (
	"os"
	"strings"
	"syscall"
	"testing"
)

// releasedHost puts back a state folder that the release 0ec6775 wrote, with its
// config and MCP server. Homes, records and pins are named after paths, so it
// must lie where it was written, and test runs take turns there.
func releasedHost(t *testing.T) *approvalHost {
	const root = "/var/tmp/mitten-released"
	h := &mcpHost{T: t, home: root + "/home", workspace: root + "/project", state: root + "/state"}
	h.env = []string{"PATH=/usr/bin:/bin", "HOME=" + h.home}
	turn, err := os.Open("/var/tmp")
	h.check(err)
	h.check(syscall.Flock(int(turn.Fd()), syscall.LOCK_EX))
	t.Cleanup(func() {
		os.RemoveAll(root)
		turn.Close()
	})
	h.check(os.RemoveAll(root))
	h.check(os.CopyFS(root, os.DirFS("testdata/released-0ec6775")))
	h.write(h.home+"/.gitconfig", "[user]\nname = Ada\nemail = ada@example.com\n")
	h.write(h.workspace+"/.env", "KEY=canary\n")
	return &approvalHost{h, root + "/config.yaml"}
}

func (h *approvalHost) wantPrinted(want string, args ...string) {
	h.Helper()
	out, _ := h.command(binary, append(args, "--state", h.state)...).CombinedOutput() // a refusal may be what is wanted
	if !strings.Contains(string(out), want) {
		h.Errorf("mitten %q printed no %q:\n%s", args, want, out)
	}
}

func TestReleasedStateOpensWhole(t *testing.T) {
	const head = "43714b3a523edb22c8bf53c39b97a49aa106ea117b1d8cf0bf1ecdead56d7706"

	t.Run("audit trail", func(t *testing.T) {
		h := releasedHost(t)
		h.wantPrinted(`"head":"`+head+`","calls":9,"entries":14`, "audit", "verify", "--json")
		h.wantPrinted(`"arguments":{"text":"remembered"}`, "audit", "--json")
		h.try("", "fs:list_dir")
		h.wantPrinted(`"ok":true`, "audit", "verify", "--json", "--head", head)
	})

	t.Run("homes", func(t *testing.T) {
		h := releasedHost(t)
		h.wantInReply(h.try("", "system:shell", "command=cat ~/note").Stdout, "kept")
		h.wantInReply(h.try("", "notes:recall").whole, "remembered")
	})

	t.Run("pins", func(t *testing.T) {
		h := releasedHost(t)
		h.write(h.home+"/../server/description", "Changed since it was pinned.")
		h.wantPrinted("mitten tools accept", "call", "--config", h.config, "notes:note")
		h.try("", "notes:recall")
	})

	t.Run("workspace record", func(t *testing.T) {
		h := releasedHost(t)
		h.git("init", "-q")
		h.git("add", ".env") // tracked now, but hidden once
		h.git("commit", "-qm", "Track it")
		if reply := h.try("", "system:shell", "command=cat .env"); strings.Contains(reply.whole, "canary") {
			t.Errorf("a file that the record hides was read: %s", reply.whole)
		}
		h.check(os.RemoveAll(h.state + "/workspaces"))
		h.wantInReply(h.try("", "system:shell", "command=cat .env").Stdout, "canary")
	})

	t.Run("server", func(t *testing.T) {
		const (
			token   = "mitten_mseriniu_2MZSGTUPNOG2HJLX3RE3RJBZS7"
			revoked = "mitten_vn2znogh_BN2XN3EBZEXKIDL2NGEGZBSNJR"
			waiting = "2gzmgolyzfo7"
		)
		h := releasedHost(t)
		d := h.startDaemon(false, "--config", h.config, "--listen", "127.0.0.1:0")
		d.want(token, "GetIdentity", "{}", `"approver"`)
		d.want(revoked, "GetIdentity", "{}", "unauthenticated")
		d.want(token, "ListSessions", "{}", "APPVBQ6ZEM2J2NJBETL6PARNSB")
		d.want(token, "CallTool", `{"session":"work","id":"first","tool":"system:shell",
			"arguments":{"command":"echo once >> runs; echo kept > ~/note; touch a b c; echo first result"}}`, "XFR7OHV2CWB4RCUDKLUWBF2QBL")
		d.want(token, "CallTool", `{"session":"work","tool":"system:shell","arguments":{"command":"cat runs ~/note"}}`, `"once\nkept\n"`)
		d.want(token, "CallTool", `{"session":"work","tool":"greet"}`, `["hello"]`)
		d.want(token, "ListApprovals", "{}", waiting)
		h.wantInReply(h.approvals("approve", waiting), "approved "+waiting)
	})
}
