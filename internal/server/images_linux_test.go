package server

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/mitten/mitten/internal/image/imagetest"
	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/token"
)

func allowing(image string) string { return anyCommand + fmt.Sprintf("serve: {images: [%q]}\n", image) }

func (c *client) checkpoint(session, name string) (*api.CreateCheckpointResponse, error) {
	return c.CreateCheckpoint(c.t.Context(), &api.CreateCheckpointRequest{Session: session, Name: name})
}

func (c *client) export(ref string) (file []byte, err error) {
	stream := must(c.ExportCheckpoint(c.t.Context(), &api.ExportCheckpointRequest{Checkpoint: ref}))
	defer stream.Close()
	for stream.Receive() {
		file = append(file, stream.Msg().Data...)
	}
	return file, stream.Err()
}

func (c *client) importAs(name string, file []byte) (*api.ImportCheckpointResponse, error) {
	stream := must(c.ImportCheckpoint(c.t.Context()))
	_ = stream.Send(&api.ImportCheckpointRequest{Name: name})
	for piece := range slices.Chunk(file, 1<<20) {
		_ = stream.Send(&api.ImportCheckpointRequest{Data: piece}) // the reply says why
	}
	return stream.CloseAndReceive()
}

func (c *client) want(session, line, want string) {
	c.t.Helper()
	if got := c.sh(session, line); got != want {
		c.t.Errorf("in %s, %s gives %q, want %q", session, line, got, want)
	}
}

func (c *client) closeSession(ref string) {
	must(c.CloseSession(c.t.Context(), &api.CloseSessionRequest{Session: ref}))
}

// filesOfSessions lists the volumes, the workspaces, and the layers that are no image's.
func filesOfSessions(state string) (files []string) {
	for _, glob := range []string{"volumes/*", "users/*/*", "homes/*", "layers/own-*"} {
		files = append(files, must(filepath.Glob(filepath.Join(state, glob)))...)
	}
	return files
}

func TestAnImageSessionKeepsItsFilesAcrossARestart(t *testing.T) {
	t.Parallel()
	tiny := imagetest.Tiny(t)
	r := start(t, allowing(tiny))
	c := r.as("ann", token.Approver)
	if made := c.open(&api.CreateSessionRequest{Name: "a", Image: tiny}); made.Workspace != "/app" || made.Image != tiny {
		t.Errorf("the session is %v", made)
	}
	if made := c.open(&api.CreateSessionRequest{Name: "b", Image: tiny, Workdir: "/testbed/", Env: pairs{"IMAGE": "mine"}}); made.Workspace != "/testbed" {
		t.Errorf("the session is %v", made)
	}
	c.want("b", "pwd; ls; echo $IMAGE", "/testbed\nmine\n")
	c.sh("a", "echo kept > /usr/note; echo changed > hello.txt")
	r.stop()

	r = startIn(t, r.State, anyCommand)
	c = r.with(c.token)
	wantStatus(t, errorOf(c.CallTool(t.Context(), shell("a", "true"))), connect.CodePermissionDenied, "serve.images")
	wantStatus(t, errorOf(c.CreateSession(t.Context(), &api.CreateSessionRequest{Image: tiny})), connect.CodePermissionDenied, "serve.images")
	r.stop()

	// The config's own image needs no entry, and is the default.
	r = startIn(t, r.State, anyCommand+"image: "+tiny)
	c = r.with(c.token)
	c.want("", "pwd; echo $IMAGE", "/app\ntiny\n")
	if loss := must(c.PreviewClose(t.Context(), &api.PreviewCloseRequest{Session: "a"})); loss.Workspace.Files != 1 || !loss.History {
		t.Errorf("a close would lose %v", loss)
	}
	if diff := must(c.GetDiff(t.Context(), &api.GetDiffRequest{Session: "a", Paths: []string{"hello.txt"}})).Diff; !strings.Contains(diff, "-hello\n+changed") {
		t.Errorf("the diff is %q", diff)
	}
	if undone := must(c.Undo(t.Context(), &api.UndoRequest{Session: "a", Paths: []string{"hello.txt"}})).Result; !undone.Ok {
		t.Error(undone.Text)
	}
	c.want("a", "cat /usr/note hello.txt", "kept\nhello\n")
	for _, name := range c.names(nil) {
		c.closeSession(name)
	}
	if left := filesOfSessions(r.State); len(left) > 0 {
		t.Errorf("%q stay", left)
	}
}

func TestCheckpointsAndForksKeepFilesApart(t *testing.T) {
	t.Parallel()
	tiny := imagetest.Tiny(t)
	for name, image := range (pairs{"on an image": tiny, "on the host's system": ""}) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t, allowing(tiny))
			c := r.as("ann", token.Agent)
			c.open(&api.CreateSessionRequest{Name: "a", Image: image, Env: pairs{"A": "1", "B": "1"}, Labels: pairs{"task": "17"}})
			c.sh("a", "echo one | tee note ~/note")
			must(c.checkpoint("a", "ready"))
			wantStatus(t, errorOf(c.checkpoint("a", "ready")), connect.CodeAlreadyExists, "ready")
			c.sh("a", "echo two | tee note ~/note")
			twin := must(c.ForkSession(t.Context(), &api.ForkSessionRequest{Session: "a", Name: "twin", Labels: pairs{"try": "2"}})).Session
			restored := must(c.RestoreSession(t.Context(), &api.RestoreSessionRequest{Session: "a", Checkpoint: "ready"})).Session
			c.open(&api.CreateSessionRequest{Name: "later", Checkpoint: "ready", Env: pairs{"B": "2"}})
			must(c.DeleteCheckpoint(t.Context(), &api.DeleteCheckpointRequest{Checkpoint: "ready"}))
			if len(twin.Labels) != 2 || twin.Image != image {
				t.Errorf("the fork is %v", twin)
			}
			r.stop()

			r = startIn(t, r.State, allowing(tiny))
			c = r.with(c.token)
			c.want("a", "cat note ~/note; pwd", "one\none\n"+restored.Workspace+"\n")
			c.want("twin", "cat note ~/note; echo $A$B; pwd", "two\ntwo\n11\n"+twin.Workspace+"\n")
			c.want("later", "cat note ~/note; echo $A$B", "one\none\n12\n")
			for _, name := range c.names(nil) {
				c.closeSession(name)
			}
			r.stop() // which frees layers at once
			if left := filesOfSessions(r.State); len(left) > 0 {
				t.Errorf("%q stay", left)
			}
		})
	}
}

func TestAnImportIsBoundByTheListOfImages(t *testing.T) {
	t.Parallel()
	tiny := imagetest.Tiny(t)
	r := start(t, allowing(tiny))
	c := r.as("ann", token.Agent)
	c.open(&api.CreateSessionRequest{Name: "a", Image: tiny})
	c.sh("a", "echo moved > /usr/note")
	file, plain := must(c.export(must(c.checkpoint("a", "ready")).Checkpoint.Id)), must(c.export(must(c.checkpoint("", "")).Checkpoint.Id))

	far := start(t, allowing(tiny)).as("bob", token.Agent)
	wantStatus(t, errorOf(far.importAs("", file[:len(file)-9])), connect.CodeInvalidArgument, "not a valid checkpoint")
	must(far.importAs("", file))
	far.open(&api.CreateSessionRequest{Name: "b", Checkpoint: "ready"})
	far.want("b", "cat /usr/note", "moved\n")
	if records := far.records("checkpoint:*"); len(records) != 2 || len(c.records("checkpoint:export")) != 2 {
		t.Errorf("the trail has %v", records)
	}

	r.stop()
	c = startIn(t, r.State, "image: "+imagetest.Bare(t)).with(c.token)
	wantStatus(t, errorOf(c.importAs("again", file)), connect.CodePermissionDenied, "serve.images")
	wantStatus(t, errorOf(c.importAs("plain", plain)), connect.CodePermissionDenied, "host's system")
	wantStatus(t, errorOf(c.CreateSession(t.Context(), &api.CreateSessionRequest{Checkpoint: "ready"})), connect.CodePermissionDenied, "serve.images")
	must(far.importAs("plain", plain))
}

func TestExportAndImportAreNoWayRoundARule(t *testing.T) {
	t.Parallel()
	r := start(t, `rules: [{tool: "fs:read_file", user: bob, args: {path: "answers/**"}, action: deny}, {writes: "tests/**", user: eve, action: ask}]`)
	ann, bob, eve := r.as("ann", token.Agent), r.as("bob", token.Agent), r.as("eve", token.Agent)
	file := must(ann.export(must(ann.checkpoint("", "")).Checkpoint.Id))
	wantStatus(t, errorOf(bob.export(must(bob.checkpoint("", "")).Checkpoint.Id)), connect.CodePermissionDenied, "restricts fs:read_file")
	must(bob.importAs("", file))
	wantStatus(t, errorOf(eve.importAs("", file)), connect.CodePermissionDenied, "restricts fs:write_file")

	ann = start(t, `enabled_tools: ["system:shell"]`).as("ann", token.Agent)
	wantStatus(t, errorOf(ann.export(must(ann.checkpoint("", "")).Checkpoint.Id)), connect.CodePermissionDenied, "enabled_tools")
}

func TestAToolsOwnImageCountsTowardTheQuota(t *testing.T) {
	t.Parallel()
	r := start(t, "image: "+imagetest.Tiny(t))
	c := r.as("ann", token.Admin)
	create := request("", "tools:create", object{
		"name": "fill", "description": "d", "language": "shell", "source": "head -c 3145728 /dev/urandom > /usr/data; echo '{}'", "parameters": object{"type": "object"},
	})
	must(c.SettleApproval(t.Context(), &api.SettleApprovalRequest{Id: c.call(create).Error.ApprovalId, Approve: true}))
	c.output(create)
	before := r.user("ann").measureDisk()
	c.output(request("", "fill", object{}))
	if grown := r.user("ann").measureDisk() - before; grown>>20 != 3 {
		t.Errorf("%d more bytes count, want 3 MiB", grown)
	}
}

func TestVolumesAndCheckpointsCountTowardTheQuota(t *testing.T) {
	t.Parallel()
	tiny := imagetest.Tiny(t, imagetest.File("large", strings.Repeat("x", 12<<20), 0o644))
	r := start(t, anyCommand+"image: "+tiny+"\nserve: {quotas: {disk: 10MiB, checkpoints: 3}}")
	c, u := r.as("ann", token.Agent), r.user("ann")
	wantUse := func(mib int64) {
		t.Helper()
		if used := u.measureDisk(); used>>20 != mib {
			t.Errorf("%d bytes count, want about %d MiB", used, mib)
		}
	}
	c.open(&api.CreateSessionRequest{Name: "a"})
	c.sh("a", "mkdir -m 700 /opt; head -c 4194304 /dev/urandom > /opt/data; chown -R 1000 /opt")
	wantUse(4)
	for _, name := range []string{"one", "two", "three"} {
		must(c.checkpoint("a", name))
	}
	wantStatus(t, errorOf(c.checkpoint("a", "four")), connect.CodeResourceExhausted, "quotas.checkpoints")
	file := must(c.export("one"))
	wantStatus(t, errorOf(c.importAs("copy", file)), connect.CodeResourceExhausted, "quotas.checkpoints")
	c.open(&api.CreateSessionRequest{Name: "b", Checkpoint: "one"})
	for _, name := range []string{"one", "two", "three"} {
		wantUse(8)
		must(c.DeleteCheckpoint(t.Context(), &api.DeleteCheckpointRequest{Checkpoint: name}))
	}
	wantStatus(t, errorOf(c.importAs("copy", file)), connect.CodeResourceExhausted, "no room")
	c.closeSession("a")
	wantUse(4) // a session still uses the layer
	must(c.checkpoint("b", "small"))

	wantFailure(t, c.call(shell("b", "for n in $(seq 16); do head -c 1048576 /dev/urandom > /usr/$n; done; sleep 30")), "limit_exceeded", "disk quota")
	wantStatus(t, errorOf(c.checkpoint("b", "")), connect.CodeResourceExhausted, "disk quota")
	must(c.RestoreSession(t.Context(), &api.RestoreSessionRequest{Session: "b", Checkpoint: "small"}))
	c.sh("b", "head -c 4194304 /dev/urandom > /usr/more")
	if _, err := c.checkpoint("b", "large"); err == nil || len(must(c.ListCheckpoints(t.Context(), &api.ListCheckpointsRequest{})).Checkpoints) != 1 {
		t.Errorf("a checkpoint beyond the quota gives %v", err)
	}
}

func TestBadImagesMakeNoSession(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	succeed(t, os.WriteFile(folder+"/text.tar", []byte("text"), 0o644))
	r := start(t, allowing("docker-archive:"+folder+"/*"))
	c := r.as("ann", token.Agent)
	for bad, code := range map[*api.CreateSessionRequest]connect.Code{
		{Image: "docker-archive:" + folder + "/text.tar"}:    connect.CodeFailedPrecondition,
		{Image: "docker-archive:" + folder + "/../text.tar"}: connect.CodePermissionDenied,
		{Image: "two words"}:                   connect.CodeInvalidArgument,
		{Image: "oci:/a", Checkpoint: "ready"}: connect.CodeInvalidArgument,
		{Workdir: "/proc/1"}:                   connect.CodeInvalidArgument,
		{Checkpoint: "ready"}:                  connect.CodeNotFound,
	} {
		wantStatus(t, errorOf(c.CreateSession(t.Context(), bad)), code, "")
	}
	if names, files := c.names(nil), filesOfSessions(r.State); len(names)+len(files) > 0 {
		t.Errorf("%q and %q are left", names, files)
	}
}

func TestALongPullTakesNoTimeFromTheSession(t *testing.T) {
	t.Parallel()
	const readTimeout = time.Second
	var pulled atomic.Int64
	var pushed atomic.Bool
	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	slow := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if pushed.Load() && strings.Contains(r.URL.Path, "/manifests/") {
			time.Sleep(4 * readTimeout) // longer than the server waits for a client to send or to read
			pulled.Store(time.Now().UnixNano())
		}
		images.ServeHTTP(w, r)
	}))
	defer slow.Close()
	ref := slow.Listener.Addr().String() + "/team/bare:1"
	archive := must(tarball.ImageFromPath(strings.TrimPrefix(imagetest.Bare(t), "docker-archive:"), nil))
	succeed(t, remote.Write(must(name.ParseReference(ref)), archive))
	pushed.Store(true)

	c := start(t, allowing("127.0.0.1:*/team/*"), func(s *Server) { s.readTimeout = readTimeout }).as("ann", token.Agent)
	made := c.open(&api.CreateSessionRequest{Image: ref, Ttl: durationpb.New(time.Hour)})
	if began := made.Expires.AsTime().Add(-time.Hour); pulled.Load() == 0 || began.UnixNano() < pulled.Load() {
		t.Errorf("its time to live began at %v, before the pull ended", began)
	}
	if got := c.call(request(made.Id, "fs:read_file", object{"path": "/hello.txt"})); !got.Ok {
		t.Error(got.Text)
	}
}
