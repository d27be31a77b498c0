package cluster

import (
	"errors"
	"testing"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/cluster/clustertest"
)

func TestALeaseThatEndsDuringAWakeAsksForARetry(t *testing.T) {
	t.Parallel()
	c := clustertest.New(t, clustertest.Options{Settings: []string{"lease: 3s", "rest_after: 1s"}})
	r, database, objects := c.Add(), clustertest.NewLink(t, c.Database), clustertest.NewLink(t, c.Objects)
	r.Env = []string{"DATABASE=" + database.URL, "OBJECTS=" + objects.URL}
	r.Start(t)
	client := r.Client(c.Token(t, "ada", "agent"))
	shell := func(command string) error {
		_, err := client.Call(t.Context(), clustertest.Request("", "system:shell", map[string]any{"command": command}))
		return err
	}
	clustertest.Eventually(t, func() error { return shell("touch kept") })
	clustertest.Eventually(t, func() error {
		if clustertest.Query(t, c.Database, "SELECT owner FROM sessions") != "" {
			return errors.New("the session does not rest")
		}
		return nil
	})

	objects.Stall()
	refusal := make(chan error, 1)
	go func() { refusal <- shell("rm kept") }()
	clustertest.Eventually(t, func() error {
		if len(refusal) == 0 && (objects.Held() == 0 || clustertest.Query(t, c.Database, "SELECT owner FROM sessions") == "") {
			return errors.New("no download waits")
		}
		return nil
	})
	database.Cut()
	if err := <-refusal; connect.CodeOf(err) != connect.CodeUnavailable {
		t.Errorf("got %v", err)
	}
	database.Resume()
	objects.Resume()
	clustertest.Eventually(t, func() error { return shell("test -e kept") })
}
