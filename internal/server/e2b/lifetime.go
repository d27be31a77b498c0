package e2b

import (
	"context"
	"net/http"
	"time"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/store"
)

// pauseEvery is how soon a sandbox's processes end once its time is over. No request reaches them meanwhile.
const pauseEvery = 500 * time.Millisecond

var errMemory = unsupported("keeping a sandbox's memory, but only its files")

func (a *API) connect(r *http.Request, found record) (any, error) {
	asked := struct {
		Timeout seconds
		Memory  bool
	}{Timeout: defaultTimeout}
	if err := decode(r, &asked); err != nil {
		return nil, err
	} else if asked.Memory {
		return nil, errMemory
	}
	found, err := a.resume(r.Context(), found, max(asked.Timeout, 1))
	if err != nil {
		return nil, err
	}
	return a.handOver(r, found)
}

// resume lets a sandbox run for at least that long.
func (a *API) resume(ctx context.Context, found record, timeout seconds) (record, error) {
	if err := a.stopIfPaused(ctx, found.ID); err != nil {
		return found, err
	}
	return a.change(ctx, found.ID, func(r *record) error {
		if r.paused() || !r.end().IsZero() && time.Until(r.end()) < timeout.duration() {
			r.runFor(timeout)
		}
		return nil
	})
}

func errPaused(found record) error {
	return status(connect.CodeFailedPrecondition, "the sandbox %s is paused: connect to it first", sandboxID(found.ID))
}

func (a *API) setTimeout(r *http.Request, found record) (any, error) {
	var asked struct{ Timeout *seconds }
	if err := decode(r, &asked); err != nil {
		return nil, err
	} else if asked.Timeout == nil {
		return nil, status(connect.CodeInvalidArgument, "give the timeout, in seconds")
	}
	_, err := a.change(r.Context(), found.ID, func(r *record) error {
		if r.paused() {
			return errPaused(*r)
		}
		r.runFor(*asked.Timeout)
		return nil
	})
	return nil, err
}

func (a *API) pause(r *http.Request, found record) (any, error) {
	// No agent runs in the sandbox, so none can be unhealthy.
	var asked struct{ Memory, RequireHealthyGuest bool }
	if err := decode(r, &asked); err != nil {
		return nil, err
	} else if asked.Memory && !found.Older {
		return nil, errMemory
	}
	_, err := a.change(r.Context(), found.ID, func(r *record) error {
		if r.paused() {
			return status(connect.CodeAlreadyExists, "the sandbox is paused already")
		}
		r.pauseAt(time.Now())
		return nil
	})
	if err != nil {
		return nil, err
	}
	return nil, a.stopIfPaused(r.Context(), found.ID)
}

func (a *API) setRetention(r *http.Request, found record) (any, error) {
	var asked struct{ PausedRetentionSeconds *seconds }
	if err := decode(r, &asked); err != nil {
		return nil, err
	}
	_, err := a.change(r.Context(), found.ID, func(r *record) error {
		if r.Retention = asked.PausedRetentionSeconds; !r.PausesAt.IsZero() {
			r.pauseAt(r.PausesAt)
		}
		return nil
	})
	return nil, err
}

func (a *API) stopIfPaused(ctx context.Context, id string) error {
	return a.host.StopIf(ctx, id, func(s store.Session) bool {
		found, err := recordOf(s)
		return err == nil && found.paused()
	})
}

// stopWhenPaused also catches a sandbox that a request opened while another paused it.
func (a *API) stopWhenPaused(ctx context.Context, sb *sandbox) {
	for {
		select {
		case <-sb.session.Done():
			return
		case <-time.After(pauseEvery):
			_ = a.stopIfPaused(ctx, sessionID(sb.id)) // the server logs a failure
		}
	}
}
