package server

import (
	"archive/tar"
	"bytes"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/token"
)

// overHTTP1 is the same caller with neither HTTP/2 nor gRPC, and follows no redirect.
func (r *rig) overHTTP1(c *client) *client {
	transport := new(http.Transport)
	r.t.Cleanup(transport.CloseIdleConnections)
	web := &http.Client{Transport: bearer{c.token, transport}, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return &client{r.t, api.NewMittenServiceClient(web, r.url, connect.WithProtoJSON()), web, c.token}
}

// spawn returns once a program runs.
func (c *client) spawn(r *api.ExecRequest) (id string, stream *connect.ServerStreamForClient[api.ExecResponse]) {
	c.t.Helper()
	if stream = must(c.Exec(c.t.Context(), r)); !stream.Receive() || stream.Msg().GetStarted() == "" {
		c.t.Fatalf("it did not start: %v %v", stream.Msg(), stream.Err())
	}
	return stream.Msg().GetStarted(), stream
}

func TestExecOverHTTP1(t *testing.T) {
	t.Parallel()
	r := start(t, "")
	c, ctx := r.overHTTP1(r.as("bot", token.Agent)), t.Context()
	id, stream := c.spawn(&api.ExecRequest{Argv: []string{"sh", "-c", "cat; sleep 300"}, Stdin: []byte("\xff"), OpenStdin: true})
	must(c.WriteStdin(ctx, &api.WriteStdinRequest{Exec: id, Data: []byte("\x00"), Close: true}))
	for got := ""; got != "\xff\x00"; got += string(stream.Msg().GetStdout()) {
		if !stream.Receive() {
			t.Fatalf("it printed %q: %v", got, stream.Err())
		}
	}
	wantStatus(t, errorOf(c.WriteStdin(ctx, &api.WriteStdinRequest{Exec: id, Data: []byte("x")})), connect.CodeFailedPrecondition, "closed")
	wantStatus(t, errorOf(c.SignalExec(ctx, &api.SignalExecRequest{Exec: id, Signal: "9"})), connect.CodeInvalidArgument, "SIGTERM")
	wantStatus(t, errorOf(r.as("other", token.Admin).SignalExec(ctx, &api.SignalExecRequest{Exec: id, Signal: "SIGKILL"})), connect.CodeNotFound, "")
	must(c.SignalExec(ctx, &api.SignalExecRequest{Exec: id, Signal: "SIGTERM"}))
	if !stream.Receive() || !strings.Contains(stream.Msg().GetResult().GetOutputJson(), `"exit_code":143`) {
		t.Errorf("it ended with %v", stream.Msg())
	}
	wantStatus(t, errorOf(c.SignalExec(ctx, &api.SignalExecRequest{Exec: id, Signal: "SIGTERM"})), connect.CodeNotFound, "ended")
	last := func() *api.AuditRecord {
		return must(c.ListAuditRecords(ctx, &api.ListAuditRecordsRequest{})).Records[0]
	}
	if record := last(); record.Tool != "system:exec" || record.GetExitCode() != 143 || !strings.Contains(record.ArgumentsJson, "sleep 300") {
		t.Errorf("its record is %v", record)
	}

	_, stream = c.spawn(&api.ExecRequest{Argv: []string{"sleep", "300"}})
	_ = stream.Close()
	eventually(t, "a program ends with its request", func() bool { return strings.Contains(last().Error, "cancelled") })
}

func archiveOf(headers ...tar.Header) string {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for _, h := range headers {
		_ = archive.WriteHeader(&h)
	}
	_ = archive.Close()
	return out.String()
}

func TestFilesOverPlainHTTP(t *testing.T) {
	t.Parallel()
	r := start(t, `
serve: {quotas: {disk: 40MiB}}
policy: {limits: {file_size: 10MiB}}
rules: [{tool: "fs:read_file", args: {path: "private/**"}, action: deny}, {tool: "fs:write_file", args: {path: "docs/**"}, action: ask}]`)
	c := r.overHTTP1(r.as("bot", token.Agent))
	s := c.open(&api.CreateSessionRequest{Name: "work"})
	base, page := r.url+"/files/work/", "<html><script>alert(1)</script>"+strings.Repeat("\xff", 9<<20)
	for _, c2 := range []struct {
		method, path, body string
		status             int
		words              string
	}{
		{"PUT", "a%20b/page.html", page, 200, `"path":"a b/page.html"`},
		{"GET", s.Workspace + "/a%20b/page.html", "", 200, page},
		{"GET", "x/../a%20b//page.html", "", 200, page},
		{"PUT", "/tmp/absolute", "in tmp", 200, `"path":"/tmp/absolute"`},
		{"GET", "%2Ftmp/absolute", "", 200, "in tmp"},
		{"GET", "tmp/absolute", "", 404, `"errno":"ENOENT"`},
		{"PUT", "empty", "", 200, `"size":0`},
		{"GET", "empty", "", 200, ""},
		{"GET", "a%20b", "", 409, "EISDIR"},
		{"GET", "private/a", "", 403, "rule 1"},
		{"PUT", "docs/a", "x", 403, "approval_id"},
		{"PUT", "../outside", "x", 403, "denied"},
		{"PUT", "", "x", 400, "EINVAL"},
		{"PUT", "big", strings.Repeat("x", 10<<20+1), 413, "file_size"},
		{"DELETE", "empty", "", 405, ""},
		{"PUT", "t?folder=true", archiveOf(tar.Header{Name: "./", Typeflag: tar.TypeDir}, tar.Header{Name: "./deep/inner", Mode: 0o644}), 200, ""},
		{"GET", "t?folder=true", "", 200, "deep/inner"},
		{"PUT", "t?folder=true", strings.Repeat("junk", 200), 400, "tar archive"},
		{"PUT", "t?folder=true", archiveOf(tar.Header{Name: "../escaped"}), 400, "not beneath"},
		{"PUT", "t?folder=true", archiveOf(tar.Header{Name: "fifo", Typeflag: tar.TypeFifo}), 400, "not a plain file"},
		{"PUT", "t?folder=true", archiveOf(tar.Header{Name: "up", Typeflag: tar.TypeSymlink, Linkname: ".."}, tar.Header{Name: "up/escaped"}), 403, "now leads to"},
		{"PUT", "t?folder=true", archiveOf(tar.Header{Name: "l", Typeflag: tar.TypeSymlink, Linkname: strings.Repeat("x", 5000)}), 400, "4095 bytes"},
		{"GET", "escaped", "", 404, ""},
	} {
		if status, body := c.fetch(c2.method, base+c2.path, c2.body); status != c2.status || !strings.Contains(body, c2.words) {
			t.Errorf("%s %s gave %d %.300q", c2.method, c2.path, status, body)
		}
	}
	reply, err := c.web.Get(base + "a%20b/page.html")
	succeed(t, err)
	defer reply.Body.Close()
	for name, want := range map[string]string{
		"Content-Type": "application/octet-stream", "Content-Disposition": "attachment", "X-Content-Type-Options": "nosniff", "Content-Security-Policy": "sandbox",
	} {
		if !strings.HasPrefix(reply.Header.Get(name), want) {
			t.Errorf("%s is %q", name, reply.Header.Get(name))
		}
	}
	must(io.Copy(io.Discard, reply.Body))
	for secret, want := range map[string]int{"": 401, r.as("other", token.Agent).token: 404} {
		for _, method := range []string{"GET", "PUT"} {
			if status, _ := r.with(secret).fetch(method, r.url+"/files/"+s.Id+"/empty", "x"); status != want {
				t.Errorf("a stranger's %s gave %d", method, status)
			}
		}
	}
	if status, body := r.with(c.token).fetch("PUT", base+"huge", strings.Repeat("x", 41<<20)); status != 429 || !strings.Contains(body, "quotas.disk") {
		t.Errorf("an upload over the quota gave %d %s", status, body)
	}
}

func TestAFileThatChangesBreaksItsDownload(t *testing.T) {
	t.Parallel()
	r := start(t, "")
	c := r.overHTTP1(r.as("bot", token.Agent))
	s := c.open(&api.CreateSessionRequest{})
	succeed(t, os.WriteFile(s.Workspace+"/file", nil, 0o644))
	succeed(t, os.Truncate(s.Workspace+"/file", 1<<30))
	reply, err := c.web.Get(r.url + "/files/" + s.Id + "/file")
	succeed(t, err)
	defer reply.Body.Close()
	succeed(t, os.Truncate(s.Workspace+"/file", 1<<29))
	if size, err := io.Copy(io.Discard, reply.Body); err == nil {
		t.Errorf("%d bytes looked like the whole", size)
	}
}
