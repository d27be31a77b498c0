package server

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/relay"
	"github.com/mitten/mitten/internal/store"
)

// This file finds what only another replica's memory holds: links, the signers of E2B's URLs, and processes.

// listTimeout bounds the wait for each replica's processes.
const listTimeout = 5 * time.Second

// tagOf is a replica's name as a link or a host name can hold it.
func tagOf(replica string) string {
	sum := sha256.Sum256([]byte(replica))
	return "-" + hex.EncodeToString(sum[:8])
}

// tag ends the keys and labels of this replica's ports. They end with its processes, so they never move.
func (s *Server) tag() string {
	if s.Peers == nil {
		return ""
	}
	return tagOf(s.Peers.Name())
}

// seekPort says which other replica made a link's key or a port's label. It returns nil if none did.
func (s *Server) seekPort(ctx context.Context, key string) error {
	if strings.HasSuffix(key, s.tag()) || !strings.Contains(key, "-") {
		return nil
	}
	for _, fresh := range []bool{false, true} {
		others, err := s.Peers.Others(ctx, fresh)
		for _, name := range others {
			if strings.HasSuffix(key, tagOf(name)) {
				return s.elsewhere(ctx, store.Replica{Name: name})
			}
		}
		if err != nil {
			return s.failure(err)
		}
	}
	return nil
}

// Seek takes a request to each other replica in turn, and returns nil when all have been asked.
func (h e2bHost) Seek(ctx context.Context) error {
	t := tripOf(ctx)
	if t == nil {
		return nil
	} else if t.fromPeer {
		return h.elsewhere(ctx, store.Replica{})
	}
	others, err := h.Peers.Others(ctx, !t.sent)
	for _, name := range others {
		if t.visits[name] == 0 {
			return h.elsewhere(ctx, store.Replica{Name: name})
		}
	}
	if t.missed != nil { // it may have been that one's
		return status(connect.CodeUnavailable, "%v", t.missed)
	}
	return h.failure(err)
}

// Signers leaves a session that runs elsewhere to its owner, which is likely to know the signer with no query.
func (h e2bHost) Signers(ctx context.Context, r store.Session) ([]store.Token, error) {
	if h.Peers == nil {
		return nil, nil
	} else if r.Owner != "" && r.Owner != h.Peers.Name() {
		return nil, h.elsewhere(ctx, store.Replica{Name: r.Owner})
	}
	h.signing.Lock()
	defer h.signing.Unlock()
	tokens, err := h.Own.TokensToWatch(ctx, []string{r.User})
	return slices.DeleteFunc(tokens, func(t store.Token) bool { return t.User != r.User }), h.failure(err)
}

// ownProcesses is ListSessions for another replica, which has the records already.
func (s *Server) ownProcesses(ctx context.Context) *api.ListSessionsResponse {
	c, list := callerOf(ctx), new(api.ListSessionsResponse)
	for _, one := range s.inUse(func(one *userSession) bool { return c.oversees(one.record.User) }) {
		if processes := s.describe(ctx, one.stored()).Processes; len(processes) > 0 {
			list.Sessions = append(list.Sessions, &api.Session{Id: one.record.ID, Processes: processes})
		}
	}
	return list
}

// addProcesses asks for those of other replicas' sessions, which are listed by their owners' names.
func (s *Server) addProcesses(ctx context.Context, owned map[string][]*api.Session) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	var asking sync.WaitGroup
	for owner, sessions := range owned {
		if s.Peers == nil || owner == "" || owner == s.Peers.Name() {
			continue
		}
		asking.Go(func() {
			processes, ok := s.processesAt(ctx, owner)
			for _, one := range sessions {
				if one.Processes = processes[one.Id]; !ok {
					one.Unavailable = "the replica " + owner + ", which has this session, does not answer"
				}
			}
		})
	}
	asking.Wait()
}

// processesAt asks with the caller's own token, so that the other replica decides what they may see.
func (s *Server) processesAt(ctx context.Context, replica string) (bySession map[string][]*api.Process, ok bool) {
	if peer, err := s.Ownership.Peer(ctx, replica); err != nil || !peer.Live {
		return nil, false
	}
	r := tripOf(ctx).request
	client := connect.NewClient[api.ListSessionsRequest, api.ListSessionsResponse](
		s.Peers.Client(r, replica, relay.Hop{Counted: true}), "https://localhost"+api.MittenServiceListSessionsProcedure)
	request := connect.NewRequest(new(api.ListSessionsRequest))
	request.Header().Set("Authorization", r.Header.Get("Authorization"))
	reply, err := client.CallUnary(ctx, request)
	if err != nil {
		return nil, false
	}
	bySession = map[string][]*api.Process{}
	for _, one := range reply.Msg.Sessions {
		bySession[one.Id] = one.Processes
	}
	return bySession, true
}
