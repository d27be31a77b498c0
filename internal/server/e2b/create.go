package e2b

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/mitten/mitten/internal/image/checkpoint"
	"github.com/mitten/mitten/internal/server/api"
)

// newSandbox has the options that Mitten supports, or must tell from their defaults.
type newSandbox struct {
	TemplateID             string
	Timeout                seconds
	Metadata, EnvVars      map[string]string
	CPUCount, MemoryMB     uint32
	Secure                 bool
	AutoPause              bool
	AutoPauseMemory        bool
	AutoResume             struct{ Enabled bool }
	PausedRetentionSeconds *seconds
	Internet               *bool `json:"allow_internet_access"`
	Network                network
}

func (a *API) create(_ http.ResponseWriter, r *http.Request) (any, error) {
	ctx, older := r.Context(), !strings.HasPrefix(r.URL.Path, "/v2/")
	asked := newSandbox{Timeout: defaultTimeout, Secure: true}
	switch err := decode(r, &asked); {
	case err != nil:
		return nil, err
	case asked.Timeout == 0:
		return nil, status(connect.CodeInvalidArgument, "a sandbox's timeout is at least 1 second")
	case !asked.Secure:
		return nil, unsupported("a sandbox with no access token (secure: false)")
	case asked.AutoPauseMemory && !older:
		return nil, errMemory
	}
	request, err := a.sessionFor(ctx, asked)
	if err != nil {
		return nil, err
	}
	s := state{
		Template: asked.TemplateID, AutoPause: asked.AutoPause, AutoResume: asked.AutoResume.Enabled, Retention: asked.PausedRetentionSeconds,
		Internet: asked.Internet, Network: asked.Network, Older: older,
	}
	// A user has one session of a name, so a request that is repeated finds the first one's.
	if key := r.Header.Get("Idempotency-Key"); key != "" {
		request.Name, s.Request = "e2b-"+hashOf(key), hashOf(asked)
	}
	made, err := a.host.Create(ctx, request, s.encode())
	if connect.CodeOf(err) == connect.CodeAlreadyExists {
		return a.createdBefore(r, request.Name, s.Request)
	} else if err != nil {
		return nil, err
	}
	return a.begin(r, made.ID, asked.Timeout)
}

// begin starts the time of a session that has just been made, and hands it over or removes it.
func (a *API) begin(r *http.Request, id string, timeout seconds) (d description, err error) {
	made, err := a.change(r.Context(), id, func(made *record) error {
		made.runFor(timeout)
		return nil
	})
	if err == nil {
		d, err = a.handOver(r, made)
	}
	if err != nil {
		return d, errors.Join(err, a.remove(r.Context(), id))
	}
	return d, nil
}

func hashOf(value any) string {
	text, _ := json.Marshal(value) // it came as JSON
	return fmt.Sprintf("%.20x", sha256.Sum256(text))
}

func (a *API) createdBefore(r *http.Request, name, request string) (any, error) {
	named, err := a.host.GetSession(r.Context(), &api.GetSessionRequest{Session: name})
	if err != nil {
		return nil, err
	}
	found, err := a.load(r.Context(), named.Session.Id)
	if err != nil {
		return nil, err
	} else if found.Request != request {
		return nil, status(connect.CodeAlreadyExists, "this idempotency key has made a sandbox with other options")
	}
	return a.withTokens(r, found), nil
}

// sessionFor words a sandbox as a session, which the server then judges as it does any other.
func (a *API) sessionFor(ctx context.Context, asked newSandbox) (*api.CreateSessionRequest, error) {
	request := &api.CreateSessionRequest{
		Workdir: home, Env: map[string]string{"HOME": home}, Labels: asked.Metadata, Ttl: durationpb.New(asked.Timeout.duration()),
	}
	image := a.Image
	switch template := asked.TemplateID; {
	case template == "base":
	case strings.ContainsAny(template, ":/@"): // a misspelt name must not become a pull of a stranger's image
		request.Image, image = template, template
	default:
		all, err := a.host.Checkpoints(ctx)
		if err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(all, func(c checkpoint.Checkpoint) bool { return isSnapshot(c, template) }); i >= 0 {
			request.Checkpoint, image = all[i].ID, all[i].Base.Image
		} else if template != "code-interpreter-v1" {
			return nil, status(connect.CodeNotFound, "there is no template %.80q: name base, a snapshot, or an image with its tag", template)
		}
	}
	if image == "" { // an image has accounts of its own
		request.Env["USER"], request.Env["LOGNAME"] = defaultUser, defaultUser
	}
	// E2B's programs install with a bare pip, which Debian's refuses. It can reach only the sandbox's own files.
	request.Env["PIP_BREAK_SYSTEM_PACKAGES"] = "1"
	maps.Copy(request.Env, asked.EnvVars)

	narrowed, limits := map[string]any{}, map[string]any{}
	if asked.CPUCount > 0 {
		limits["cpus"], narrowed["limits"] = asked.CPUCount, limits
	}
	if asked.MemoryMB > 0 {
		limits["memory"], narrowed["limits"] = fmt.Sprintf("%dMiB", asked.MemoryMB), limits
	}
	network, err := a.narrowNetwork(asked.Internet, asked.Network)
	if err != nil {
		return nil, err
	} else if network != nil {
		narrowed["network"] = network
	}
	request.Policy, err = structpb.NewStruct(narrowed)
	return request, err
}
