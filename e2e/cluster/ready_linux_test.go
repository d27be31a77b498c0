package cluster

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/mitten/mitten/internal/cluster/clustertest"
)

func TestAReplicaIsReadyWithoutItsStoresButNotWhileLeaving(t *testing.T) {
	database, objects := clustertest.NewLink(t, clustertest.Database(t)), clustertest.NewLink(t, clustertest.Objects(t))
	c := clustertest.Start(t, clustertest.Options{Replicas: 1, Database: database.URL, Objects: objects.URL, Settings: []string{"lease: 3s"}})
	replica := c.Replicas[0]
	answers := func(path string, want int) {
		t.Helper()
		clustertest.Eventually(t, func() error {
			reply, err := http.Get(replica.URL + path)
			if err != nil {
				return err
			}
			defer reply.Body.Close()
			if reply.StatusCode != want {
				return fmt.Errorf("%s: got %s, want %d", path, reply.Status, want)
			}
			return nil
		})
	}
	if list := c.Run(t, "token", "list"); strings.Contains(list, "admin") {
		t.Errorf("a replica made a token at its first start, for its log:\n%s", list)
	}
	ada := replica.Client(c.Token(t, "ada", "agent"))
	writes := func() error {
		_, err := ada.Call(t.Context(), clustertest.Request("", "system:shell", map[string]any{"command": "touch file"}))
		return err
	}
	clustertest.Eventually(t, writes)

	database.Cut()
	objects.Stall()
	clustertest.Eventually(t, func() error {
		if log := replica.Log(); strings.LastIndex(log, "lost the lease") < strings.LastIndex(log, "took the lease") {
			return errors.New("the replica has its lease")
		}
		return nil
	})
	answers("/readyz", http.StatusOK)
	answers("/healthz", http.StatusOK)

	database.Resume()
	clustertest.Eventually(t, writes)
	replica.Signal(syscall.SIGTERM)
	answers("/readyz", http.StatusServiceUnavailable)
	answers("/healthz", http.StatusOK)
}
