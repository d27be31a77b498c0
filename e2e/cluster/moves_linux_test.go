package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/cluster/clustertest"
	"github.com/mitten/mitten/internal/image/imagetest"
	"github.com/mitten/mitten/internal/server/api"
)

// awkwardTree makes what a careless copy would lose or follow, and listTree shows all of it.
const (
	awkwardTree = `mkdir tree && cd tree && echo one > file && ln file twin && ln -s /etc/passwd out && ln -s ../.. up && mkfifo pipe &&
		echo odd > "$(printf -- '-\377\n ')" && truncate -s 64M holes && touch -d @1000000000 file &&
		mkdir shut && echo inner > shut/file && chmod 0 shut/file && chmod 500 shut && echo home > ~/kept`
	listTree = `cd tree && stat -c '%N %A %h %Y' -- * shut/* && cat -- file -* ~/kept && stat -c '%s %b' holes`
)

func TestMoves(t *testing.T) {
	t.Parallel()
	image := imagetest.Tiny(t)
	bucket := clustertest.Objects(t)
	link := clustertest.NewLink(t, bucket)
	c := clustertest.Start(t, clustertest.Options{
		Replicas: 1, Objects: link.URL,
		Config: fmt.Sprintf("serve: {drain: 10m, e2b: true, images: [%q], quotas: {checkpoints: 4}}\npolicy: {timeout: 10m}\n", image),
	})
	first, second := c.Replicas[0], c.Add()
	ada, bob := c.Token(t, "ada", "approver"), c.Token(t, "bob", "agent")
	at := func(t *testing.T, r *clustertest.Replica) mover { return newMover(t, c, r, ada) }
	step := func(name string, run func(*testing.T)) {
		if !t.Run(name, run) {
			t.FailNow() // each goes on from the last
		}
	}

	step("a drain hands on files, history and hidden files, and lets a call finish", func(t *testing.T) {
		m := at(t, first)
		m.create(&api.CreateSessionRequest{Name: "plain"})
		m.create(&api.CreateSessionRequest{Name: "busy"})
		m.upload("plain", "deep/.env", "TOKEN=uploaded\n")
		m.want("plain", awkwardTree, "")
		tree := m.Shell(t, "plain", listTree).Stdout
		// History keeps no copy of a new file of this size, and knows it only by its inode.
		const edits = "echo before > edited && head -c 2000000 /dev/zero > large"
		for _, name := range []string{"image", "twin"} {
			m.create(&api.CreateSessionRequest{Name: name, Image: image})
			m.want(name, "rm /app/hello.txt && rm -r /home/user && mkdir /home/user && echo "+name+" > /etc/name", "")
		}
		for _, name := range []string{"plain", "image"} {
			m.want(name, edits, "")
			m.want(name, "echo after > edited && mv large moved", "")
		}
		const owners = "stat -c '%u:%g %a' /etc/name /etc/passwd /tmp"
		owned := m.Shell(t, "twin", "chown 1000:1000 /etc/name && "+owners).Stdout
		// The server's own files are the only way to a secret that no sandbox has seen.
		secret := filepath.Join(first.State, "users", "ada", m.id("plain"), ".env")
		if err := os.WriteFile(secret, []byte("TOKEN=hidden\n"), 0o644); err != nil {
			t.Fatal(err)
		}
		m.want("plain", "touch .env.empty; cat .env deep/.env", "TOKEN=uploaded\n")
		second.Start(t)

		var calls sync.WaitGroup
		busy := filepath.Join(first.State, "users", "ada", m.id("busy"))
		calls.Go(func() {
			m.want("busy", "touch began; until test -e go; do sleep 0.02; done; echo late > last; echo done", "done\n")
		})
		clustertest.Eventually(t, func() error { _, err := os.Stat(filepath.Join(busy, "began")); return err })
		first.Signal(syscall.SIGTERM)
		m.awaitOwners("busy replica-0")
		n := at(t, second)
		calls.Go(func() { n.wantNotice("busy", "cat last", "late\n", "moved between replicas") })
		if err := os.WriteFile(filepath.Join(busy, "go"), nil, 0o644); err != nil {
			t.Error(err)
		}
		calls.Wait()
		if err := first.Wait(t); err != nil {
			t.Fatal(err)
		}
		for _, glob := range []string{"users/*/*", "homes/*", "volumes/*", "history/users/*/*"} {
			if left, _ := filepath.Glob(filepath.Join(first.State, glob)); left != nil {
				t.Errorf("the drained volume still has %q", left)
			}
		}
		if got := m.query(`SELECT count(*) - count(DISTINCT layer), count(*) > 0 FROM objects WHERE layer <> ''`); got != "0|t" {
			t.Errorf("the image was not uploaded exactly once: %s", got)
		}

		// Its files arrive, and the replica crashes before any result.
		if loss, err := n.PreviewClose(t.Context(), &api.PreviewCloseRequest{Session: "plain"}); err != nil || !loss.History || loss.Workspace.GetFiles() == 0 {
			t.Errorf("a close would lose %v: %v", loss, err)
		}
		second.Kill(t)
		second.Start(t)
		n.wantNotice("plain", listTree, tree, "REPL state")
		n.wantNotice("plain", "cat .env deep/.env; echo x > .env.empty; cat .env.empty", "TOKEN=uploaded\nx\n", "")
		if text, err := os.ReadFile(filepath.Join(second.State, "users", "ada", n.id("plain"), ".env")); string(text) != "TOKEN=hidden\n" {
			t.Errorf("the hidden file holds %q: %v", text, err)
		}
		n.wantNotice("twin", "cat /etc/name; ls -A /app /home/user", "twin\n/app:\n\n/home/user:\n", "moved")
		n.want("twin", owners, owned)
		n.undo("plain", 2)
		for _, name := range []string{"plain", "image"} {
			n.undo(name, 1)
			n.want(name, "cat edited; wc -c < large", "before\n2000000\n")
			n.undo(name, 1)
			n.want(name, "test ! -e edited && test ! -e large", "")
		}
	})

	step("a checkpoint is its user's on every replica", func(t *testing.T) {
		n := at(t, second)
		n.want("image", "echo one > state", "")
		made := n.checkpoint("image", "one")
		n.want("image", "echo two > state", "")
		first.Start(t)
		m, other := at(t, first), newMover(t, c, first, bob)
		if list, err := m.ListCheckpoints(t.Context(), new(api.ListCheckpointsRequest)); err != nil || len(list.Checkpoints) != 1 || list.Checkpoints[0].Id != made.Id {
			t.Errorf("listed %v: %v", list, err)
		}
		file, err := m.export("one")
		if err != nil {
			t.Fatal(err)
		}
		m.create(&api.CreateSessionRequest{Name: "started", Checkpoint: "one"})
		m.want("started", "cat state /etc/name", "one\nimage\n")
		if _, err := m.RestoreSession(t.Context(), &api.RestoreSessionRequest{Session: "twin", Checkpoint: "one"}); err != nil {
			t.Fatal(err)
		}
		if _, err := m.ForkSession(t.Context(), &api.ForkSessionRequest{Session: "twin", Name: "fork"}); err != nil {
			t.Fatal(err)
		}
		m.want("fork", "cat state", "one\n")

		_, exported := other.export(made.Id)
		_, started := other.CreateSession(t.Context(), &api.CreateSessionRequest{Checkpoint: made.Id})
		_, deleted := other.DeleteCheckpoint(t.Context(), &api.DeleteCheckpointRequest{Checkpoint: made.Id})
		for _, err := range []error{exported, started, deleted} {
			if connect.CodeOf(err) != connect.CodeNotFound {
				t.Errorf("another user got %v", err)
			}
		}
		if err := n.importAs("one", file); connect.CodeOf(err) != connect.CodeAlreadyExists {
			t.Errorf("a name that is taken gives %v", err)
		}
		if err := m.importAs("imported", file); err != nil {
			t.Fatal(err)
		}
		if _, err := n.export("imported"); err != nil {
			t.Error(err)
		}

		// Two places are left, and both replicas try for them. An import that waits would hold up another on its connection.
		var all sync.WaitGroup
		var kept atomic.Int32
		for i, each := range []mover{m, n, at(t, first), at(t, second)} {
			all.Go(func() {
				if err := each.importAs(fmt.Sprint("racing", i), file); err == nil {
					kept.Add(1)
				} else if connect.CodeOf(err) != connect.CodeResourceExhausted {
					t.Error(err)
				}
			})
		}
		if all.Wait(); kept.Load() != 2 {
			t.Errorf("%d took the last 2 places", kept.Load())
		}
		n.deleteCheckpoints("one")
	})

	step("E2B's snapshots are such checkpoints", func(t *testing.T) {
		m, n := at(t, first), at(t, second)
		sandbox := m.e2b(ada, "POST /sandboxes", `{"templateID": "base", "timeout": 3600}`)["sandboxID"].(string)
		m.want(strings.ToUpper(sandbox), "echo snapped > state", "")
		n.e2b(ada, "POST /sandboxes/"+sandbox+"/snapshots", `{"name": "snap"}`)
		for _, each := range []mover{m, n} {
			twin := each.e2b(ada, "POST /sandboxes", `{"templateID": "snap", "timeout": 3600}`)["sandboxID"].(string)
			each.want(strings.ToUpper(twin), "cat state", "snapped\n")
		}
	})

	step("a stalled object store holds up no other session, and a crash during an upload or a download loses nothing", func(t *testing.T) {
		first.Drain(t)
		n := at(t, second)
		stalled := func() error {
			if link.Held() == 0 {
				return errors.New("nothing waits for the object store")
			}
			return nil
		}
		n.want("plain", "echo unsent > unsent", "")
		n.want("fork", "echo forked > state", "")
		link.Stall()
		var waiting sync.WaitGroup
		waiting.Go(func() {
			if _, err := n.CreateCheckpoint(t.Context(), &api.CreateCheckpointRequest{Session: "fork", Name: "cut"}); err == nil {
				t.Error("a checkpoint that is not in the object store was acknowledged")
			}
		})
		clustertest.Eventually(t, stalled)
		n.want("fork", "cat state", "forked\n")
		second.Kill(t)
		waiting.Wait()
		link.Resume()
		second.Start(t)
		if listed := n.query(`SELECT name FROM checkpoints WHERE name = 'cut'`); listed != "" {
			t.Error("the checkpoint that was cut short is listed")
		}

		second.Drain(t)
		second.Start(t)
		link.Stall()
		waiting.Go(func() { _, _ = n.PreviewClose(t.Context(), &api.PreviewCloseRequest{Session: "fork"}) })
		clustertest.Eventually(t, func() error {
			_, err := os.Stat(filepath.Join(second.State, "users", "ada", n.id("fork")))
			return errors.Join(err, stalled())
		})
		second.Kill(t)
		waiting.Wait()
		link.Resume()
		second.Start(t)
		n.wantNotice("fork", "cat state", "forked\n", "moved")
		n.want("plain", "cat unsent", "unsent\n")
	})

	step("without the object store calls go on, and a drain keeps what it cannot upload", func(t *testing.T) {
		// The drain is to give up soon.
		config, err := os.ReadFile(c.Config)
		if err = errors.Join(err, os.WriteFile(c.Config, []byte(strings.Replace(string(config), "drain: 10m", "drain: 100ms", 1)), 0o644)); err != nil {
			t.Fatal(err)
		}
		second.Kill(t)
		second.Start(t)
		n := at(t, second)
		link.Cut()
		n.want("plain", "echo still > unsent", "")
		_, made := n.CreateCheckpoint(t.Context(), &api.CreateCheckpointRequest{Session: "plain"})
		if connect.CodeOf(made) != connect.CodeUnavailable || !strings.Contains(made.Error(), "cluster.objects") {
			t.Errorf("a checkpoint gives %v", made)
		}
		second.Signal(syscall.SIGTERM)
		if err := second.Wait(t); err == nil || !strings.Contains(second.Log(), "sessions stay on this volume") {
			t.Errorf("it exited with %v, or did not say that sessions stay", err)
		}
		second.Start(t)
		n.want("plain", "cat unsent", "still\n")
		link.Resume()
		second.Drain(t)
		link.Cut()
		first.Start(t)
		m := at(t, first)
		if _, err := m.Call(t.Context(), clustertest.Request("plain", "system:shell", map[string]any{"command": "true"})); connect.CodeOf(err) != connect.CodeUnavailable {
			t.Errorf("a session at rest gives %v", err)
		}
		link.Resume()
		m.wantNotice("plain", "cat unsent", "still\n", "moved")
	})

	step("a session whose volume is gone goes back to its newest copy", func(t *testing.T) {
		m := at(t, first)
		m.want("image", "echo three > state", "")
		made := m.checkpoint("image", "three")
		m.create(&api.CreateSessionRequest{Name: "new"})
		m.create(&api.CreateSessionRequest{Name: "child", Checkpoint: "one"})
		for _, name := range []string{"plain", "image", "new", "child"} {
			m.want(name, "echo lost > lost", "")
		}
		old := first.Wipe(t)
		endLease(t, c, first)
		first.Start(t)
		const gone = "test ! -e lost && "
		m.wantNotice("plain", gone+"cat unsent", "still\n", "went back to the copy made when it last moved or rested, at 20")
		m.wantNotice("image", gone+"cat state", "three\n", "went back to checkpoint "+made.Id+" (three) of "+made.Created.AsTime().Format("2006-01-02T15:04:05Z"))
		m.wantNotice("child", gone+"cat state", "one\n", "(one)")
		m.wantNotice("new", gone+"ls -A", "", "no checkpoint or other copy of it, so it starts empty")
		for _, notice := range []string{"said again: the volume", "said again: the volume", ""} {
			m.wantNotice("new", "true", "", notice)
		}

		// The old volume turns up, under another name.
		third := c.Add()
		if err := os.Rename(old, third.State); err != nil {
			t.Fatal(err)
		}
		third.Start(t)
		at(t, third).want("new", "ls -A", "")
		if kept, _ := filepath.Glob(filepath.Join(third.State, "users", "ada", m.id("new")+".kept-*", "lost")); len(kept) != 1 {
			t.Errorf("the old files were not kept aside: %q", kept)
		}
	})

	step("closing sessions and deleting checkpoints leaves no object", func(t *testing.T) {
		m := at(t, first)
		if m.objects(bucket) == 0 {
			t.Fatal("there was none before")
		}
		m.deleteCheckpoints("")
		for id := range strings.FieldsSeq(m.query(`SELECT id FROM sessions WHERE username = 'ada'`)) {
			if _, err := m.CloseSession(t.Context(), &api.CloseSessionRequest{Session: id}); err != nil {
				t.Fatal(err)
			}
		}
		// The imports that lost their race would otherwise be given a day to be used.
		m.query(`UPDATE leftovers SET due = now()`)
		clustertest.Eventually(t, func() error {
			if n, rows := m.objects(bucket), m.query(`SELECT count(*) FROM objects`); n > 0 || rows != "0" {
				return fmt.Errorf("%d objects and %s rows are left", n, rows)
			}
			return nil
		})
	})
}

func TestIdleSessionsRestUnderLandlock(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t, clustertest.Options{Replicas: 1, Settings: []string{"rest_after: 1s"}, Config: "isolation: landlock\nserve: {drain: 100ms}\n"})
	ada := c.Token(t, "ada", "approver")
	m := newMover(t, c, c.Replicas[0], ada)
	// Each first call is what keeps its session from resting.
	m.create(&api.CreateSessionRequest{Name: "process"})
	m.call("process", "process:start", map[string]any{"command": "sleep 1000"})
	m.create(&api.CreateSessionRequest{Name: "repl"})
	m.call("repl", "repl:run", map[string]any{"language": "python", "code": "kept = 6 * 7"})
	m.create(&api.CreateSessionRequest{Name: "idle"})
	tree := m.Shell(t, "idle", "("+awkwardTree+") && "+listTree).Stdout
	m.want("idle", "rm tree/file", "")
	m.awaitOwners("process replica-0", "repl replica-0")
	if got := m.call("repl", "repl:run", map[string]any{"language": "python", "code": "kept"}); !strings.Contains(got.Text, "42") || got.Notice != "" {
		t.Errorf("the REPL gives %q, with the notice %q", got.Text, got.Notice)
	}

	second := c.Add()
	second.Start(t)
	// A call that outlasts serve.drain is ended, and what it wrote moves: more than one part of an upload.
	var endless sync.WaitGroup
	endless.Go(func() {
		const command = "head -c 20000000 /dev/urandom > large && sha256sum large > sum && touch began && sleep 1000"
		if _, err := m.Call(t.Context(), clustertest.Request("process", "system:shell", map[string]any{"command": command})); err == nil {
			t.Error("a call that was ended succeeded")
		}
	})
	began := filepath.Join(c.Replicas[0].State, "users", "ada", m.id("process"), "began")
	clustertest.Eventually(t, func() error { _, err := os.Stat(began); return err })
	c.Replicas[0].Drain(t)
	endless.Wait()
	n := newMover(t, c, second, ada)
	n.wantNotice("process", "sha256sum -c sum", "large: OK\n", "processes")
	n.undo("idle", 1)
	n.want("idle", listTree, tree)
}
