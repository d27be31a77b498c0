package e2b

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/mitten/mitten/internal/image/checkpoint"
	"github.com/mitten/mitten/internal/server/api"
)

const maxForks = 100

// A snapshot is a checkpoint.
type snapshot struct {
	SnapshotID string   `json:"snapshotID"`
	Names      []string `json:"names"`
}

func snapshotOf(id, name string) snapshot { return snapshot{id, strings.Fields(name)} }

func isSnapshot(c checkpoint.Checkpoint, ref string) bool {
	return ref != "" && (ref == c.ID || ref == c.Name)
}

func (a *API) snapshot(r *http.Request, found record) (any, error) {
	var asked struct {
		Name   string
		Memory bool
	}
	switch err := decode(r, &asked); {
	case err != nil:
		return nil, err
	case asked.Memory:
		return nil, errMemory
	case asked.Name == "base":
		return nil, status(connect.CodeAlreadyExists, "base is the name of the server's own template")
	case found.paused():
		return nil, errPaused(found)
	}
	made, err := a.host.CreateCheckpoint(r.Context(), &api.CreateCheckpointRequest{Session: found.ID, Name: asked.Name})
	if err != nil {
		return nil, err
	}
	return snapshotOf(made.Checkpoint.Id, made.Checkpoint.Name), nil
}

func (a *API) listSnapshots(w http.ResponseWriter, r *http.Request) (any, error) {
	query, err := queryOf(r, "sandboxID", "name", "limit", "nextToken")
	if err != nil {
		return nil, err
	}
	all, err := a.host.Checkpoints(r.Context())
	if err != nil {
		return nil, err
	}
	all = slices.DeleteFunc(all, func(c checkpoint.Checkpoint) bool {
		return cmp.Or(sessionID(query.Get("sandboxID")), c.Session) != c.Session || !isSnapshot(c, cmp.Or(query.Get("name"), c.ID))
	})
	all, err = page(w, query, all, func(c checkpoint.Checkpoint) (time.Time, string) { return c.Created, c.ID })
	list := []snapshot{}
	for _, c := range all {
		list = append(list, snapshotOf(c.ID, c.Name))
	}
	return list, err
}

func (a *API) deleteSnapshot(_ http.ResponseWriter, r *http.Request) (any, error) {
	_, err := a.host.DeleteCheckpoint(r.Context(), &api.DeleteCheckpointRequest{Checkpoint: r.PathValue("id")})
	return nil, err
}

// fork copies the sandbox once, and then that copy, in which nothing runs. So all forks start with the same files.
func (a *API) fork(r *http.Request, found record) (any, error) {
	asked := struct {
		Timeout seconds
		Count   int
	}{defaultTimeout, 1}
	switch err := decode(r, &asked); {
	case err != nil:
		return nil, err
	case asked.Count < 1 || asked.Count > maxForks || asked.Timeout == 0:
		return nil, status(connect.CodeInvalidArgument, "ask for 1 to %d forks, with a timeout of at least 1 second", maxForks)
	case found.paused():
		return nil, errPaused(found)
	}
	type outcome struct {
		Sandbox *description `json:"sandbox,omitempty"`
		Error   *problem     `json:"error,omitempty"`
	}
	outcomes, from := make([]outcome, asked.Count), found.ID
	for i := range outcomes {
		var d description
		twin, err := a.host.ForkSession(r.Context(), &api.ForkSessionRequest{Session: from, Ttl: durationpb.New(asked.Timeout.duration())})
		if err == nil {
			d, err = a.begin(r, twin.Session.Id, asked.Timeout)
		}
		switch {
		case err == nil:
			outcomes[i].Sandbox, from = &d, twin.Session.Id
		case i == 0:
			return nil, err
		default:
			outcomes[i].Error = new(problemOf(err))
		}
	}
	return outcomes, nil
}
