package e2b

import (
	"context"
	"io"
	"path"
	"reflect"
	"strings"
	"sync"

	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/tool"
)

// What E2B's programs assume. home is the session's workspace.
const (
	defaultUser = "user"
	home        = "/home/user"
)

// A sandbox is the running session that a request is for.
type sandbox struct {
	id      string
	session *session.Session
	// options are for each call that the request makes.
	options session.CallOptions

	api *API
}

type sandboxKey struct{}

// sandboxOf returns the sandbox of a request to one of its ports.
func sandboxOf(ctx context.Context) *sandbox { return ctx.Value(sandboxKey{}).(*sandbox) }

// visits is what a running sandbox keeps about its callers.
type visits struct {
	watch sync.Once
	// signers holds a signer for each token that has been used for it.
	signers sync.Map
}

// open returns one of the caller's sandboxes, running.
func (a *API) open(ctx context.Context, t store.Token, found record) (sb *sandbox, err error) {
	sb = &sandbox{id: sandboxID(found.ID), api: a}
	if sb.session, sb.options, err = a.host.Open(ctx, found.ID); err != nil {
		return nil, err
	}
	v := stateOf[visits](sb)
	v.watch.Do(func() { go a.stopWhenPaused(context.WithoutCancel(ctx), sb) })
	v.signers.Store(t.ID, signerFor(t, found.ID))
	return sb, nil
}

// stateOf returns the sandbox's one T, which starts as its zero value and is dropped when the sandbox stops running.
func stateOf[T any](sb *sandbox) *T {
	states, known := sb.api.running.LoadOrStore(sb.session, new(sync.Map))
	if !known {
		go func() {
			<-sb.session.Done()
			sb.api.running.Delete(sb.session)
		}()
	}
	state, _ := states.(*sync.Map).LoadOrStore(reflect.TypeFor[T](), new(T))
	return state.(*T)
}

// resolve makes a request's path absolute. It leaves ".." for the sandbox to follow.
func resolve(name string) string {
	if name == "~" || strings.HasPrefix(name, "~/") {
		return home + name[1:]
	} else if path.IsAbs(name) {
		return name
	}
	return strings.TrimSuffix(home+"/"+name, "/")
}

// upload is [session.Session.Upload] within the user's disk quota.
func (sb *sandbox) upload(ctx context.Context, name string, content io.Reader) (tool.Result, error) {
	return sb.api.host.Upload(ctx, sessionID(sb.id), name, content, sb.options)
}

// A sandbox's id is its session's in lower case, as a host name has it.
func sandboxID(session string) string { return strings.ToLower(session) }
func sessionID(sandbox string) string { return strings.ToUpper(sandbox) }
