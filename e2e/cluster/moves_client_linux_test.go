package cluster

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/cluster/clustertest"
	"github.com/mitten/mitten/internal/server/api"
)

// A mover is one user at one replica, in a test of moves.
type mover struct {
	*clustertest.Client
	t       *testing.T
	cluster *clustertest.Cluster
	url     string
}

func newMover(t *testing.T, c *clustertest.Cluster, r *clustertest.Replica, token string) mover {
	return mover{r.Client(token), t, c, r.URL}
}

func (m mover) query(sql string) string { return clustertest.Query(m.t, m.cluster.Database, sql) }

func (m mover) id(name string) string {
	return m.query(`SELECT id FROM sessions WHERE name = '` + name + `'`)
}

// awaitOwners waits until just these sessions, each as "NAME REPLICA", have an owner.
func (m mover) awaitOwners(want ...string) {
	m.t.Helper()
	clustertest.Eventually(m.t, func() error {
		if got := m.query(`SELECT name || ' ' || owner FROM sessions WHERE owner IS NOT NULL ORDER BY name`); got != strings.Join(want, "\n") {
			return fmt.Errorf("the owners are %q", got)
		}
		return nil
	})
}

func (m mover) create(r *api.CreateSessionRequest) {
	m.t.Helper()
	if _, err := m.CreateSession(m.t.Context(), r); err != nil {
		m.t.Fatal(err)
	}
}

func (m mover) call(session, tool string, arguments map[string]any) *api.Result {
	m.t.Helper()
	reply, err := m.CallTool(m.t.Context(), clustertest.Request(session, tool, arguments))
	if !reply.GetResult().GetOk() {
		m.t.Fatalf("%s: %v: %v", tool, reply, err)
	}
	return reply.Result
}

// want returns the result's notice.
func (m mover) want(session, command, stdout string) string {
	m.t.Helper()
	out, err := m.Call(m.t.Context(), clustertest.Request(session, "system:shell", map[string]any{"command": command}))
	if err != nil || out.Stdout != stdout {
		m.t.Errorf("in %s, %s gives %q, want %q: %v", session, command, out.Stdout, stdout, err)
	}
	return out.Result.GetNotice()
}

// wantNotice takes a part of the notice, or "" for none.
func (m mover) wantNotice(session, command, stdout, notice string) {
	m.t.Helper()
	if got := m.want(session, command, stdout); !strings.Contains(got, notice) || notice == "" && got != "" {
		m.t.Errorf("in %s, the notice is %q, want %q", session, got, notice)
	}
}

func (m mover) undo(session string, calls int) {
	m.t.Helper()
	for range calls {
		if reply, err := m.Undo(m.t.Context(), &api.UndoRequest{Session: session}); !reply.GetResult().GetOk() {
			m.t.Fatalf("undo in %s: %v: %v", session, reply, err)
		}
	}
}

func (m mover) upload(session, path, text string) {
	m.t.Helper()
	stream, err := m.UploadFile(m.t.Context())
	if err != nil {
		m.t.Fatal(err)
	}
	_ = stream.Send(&api.UploadFileRequest{Session: session, Path: path, Data: []byte(text)}) // the reply says why
	if reply, err := stream.CloseAndReceive(); !reply.GetResult().GetOk() {
		m.t.Fatalf("upload: %v: %v", reply, err)
	}
}

func (m mover) checkpoint(session, name string) *api.Checkpoint {
	m.t.Helper()
	reply, err := m.CreateCheckpoint(m.t.Context(), &api.CreateCheckpointRequest{Session: session, Name: name})
	if err != nil {
		m.t.Fatal(err)
	}
	return reply.Checkpoint
}

// deleteCheckpoints deletes all but the one of that name.
func (m mover) deleteCheckpoints(but string) {
	m.t.Helper()
	for name := range strings.FieldsSeq(m.query(`SELECT name FROM checkpoints WHERE name <> '` + but + `'`)) {
		if _, err := m.DeleteCheckpoint(m.t.Context(), &api.DeleteCheckpointRequest{Checkpoint: name}); err != nil {
			m.t.Fatal(err)
		}
	}
}

func (m mover) export(ref string) (file []byte, err error) {
	stream, err := m.ExportCheckpoint(m.t.Context(), &api.ExportCheckpointRequest{Checkpoint: ref})
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	for stream.Receive() {
		file = append(file, stream.Msg().Data...)
	}
	return file, stream.Err()
}

func (m mover) importAs(name string, file []byte) error {
	stream, err := m.ImportCheckpoint(m.t.Context())
	if err != nil {
		return err
	}
	for piece := range slices.Chunk(file, 1<<20) {
		_ = stream.Send(&api.ImportCheckpointRequest{Name: name, Data: piece}) // the reply says why
	}
	_, err = stream.CloseAndReceive()
	return err
}

// e2b sends a request, such as "POST /sandboxes", to E2B's API.
func (m mover) e2b(key, request, body string) (reply map[string]any) {
	m.t.Helper()
	method, path, _ := strings.Cut(request, " ")
	r, _ := http.NewRequestWithContext(m.t.Context(), method, m.url+path, strings.NewReader(body))
	r.Header.Set("X-Api-Key", key)
	answer, err := http.DefaultClient.Do(r)
	if err != nil {
		m.t.Fatal(err)
	}
	defer answer.Body.Close()
	if err := json.NewDecoder(answer.Body).Decode(&reply); err != nil || answer.StatusCode >= 300 {
		m.t.Fatalf("%s gives %s, %v: %v", request, answer.Status, reply, err)
	}
	return reply
}

// objects counts those in a bucket, as the store itself lists them.
func (m mover) objects(bucket string) int {
	m.t.Helper()
	u, _ := url.Parse(bucket)
	login := u.User.Username() + ":" + clustertest.ObjectsSecret
	out, err := exec.Command("curl", "-fsS", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:s3", "--user", login, "http://"+u.Host+u.Path).Output()
	if err != nil {
		m.t.Fatal(err)
	}
	return strings.Count(string(out), "<Key>")
}
