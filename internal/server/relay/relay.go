// Package relay has what a server needs to pass a request on to another replica
// of its cluster: the channel's interface, and a body that can be read again.
package relay

import (
	"context"
	"fmt"
	"net/http"
)

// Peers is the channel to the other replicas, which it knows by name.
type Peers interface {
	// Name is this replica's.
	Name() string
	// Others lists those that hold a lease. Unless fresh is set, the list may be an old one.
	Others(ctx context.Context, fresh bool) ([]string, error)
	// Forward lets a replica answer a client's request. With an error, which is
	// a [*Moved] or an [*Unreachable], it has written nothing.
	Forward(w http.ResponseWriter, r *http.Request, to string, hop Hop) error
	// Client makes requests of a replica on behalf of the client that sent r.
	Client(r *http.Request, to string, hop Hop) *http.Client
	// Serve hands over the requests of other replicas, each as its client sent it, until Shutdown.
	// A handler that returns a Moved has written nothing.
	Serve(handle func(http.ResponseWriter, *http.Request, Hop) *Moved) error
	// Shutdown waits for those requests until ctx ends, and then cuts them off.
	Shutdown(ctx context.Context)
}

// A Hop is what the replicas that a request has passed tell the next one.
type Hop struct {
	// Counted says that the request has been counted against its user's rate.
	Counted bool `json:"counted,omitempty"`
	// Placed says that a replica chose this one, so a session that the request makes stays here.
	Placed bool `json:"placed,omitempty"`
	// Missed names the replicas that did not answer it, whose leases may hold for a while yet.
	Missed []string `json:"missed,omitempty"`
}

// Moved is the answer of a replica that has done nothing with a request.
type Moved struct {
	// To is the replica to ask next, or empty if this one cannot tell.
	To string `json:"to"`
	Hop
}

func (m *Moved) Error() string { return fmt.Sprintf("the request is for the replica %q", m.To) }

// Unreachable is the failure of a replica to answer. Its text is for clients, and so leaves out the cause.
type Unreachable struct {
	Replica string
	// Sent says that the replica may have the request.
	Sent  bool
	Cause error
}

func (u *Unreachable) Error() string {
	if u.Sent {
		return fmt.Sprintf("the replica %s has stopped answering, and the request may have run: check before you repeat it, unless it is a call with an id", u.Replica)
	}
	return fmt.Sprintf("the replica %s does not answer, and the request did not run: try again when it is back", u.Replica)
}
