package session

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/mitten/mitten/internal/permit/rules"
	"github.com/mitten/mitten/internal/session/grant"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/tools/network"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

// vetoHost refuses a host that the server's policy or a deny rule keeps shut, whoever says yes.
func (s *Session) vetoHost(d policy.Destination) error {
	if ceiling := s.terms.Ceiling; ceiling != nil && !grant.Covers(*ceiling, d) {
		return tool.Errorf(tool.Denied, "the server's policy does not allow %v", d).WithHint("the operator can list it under policy.network")
	}
	// A rule may spell the host with its port or without.
	spellings := []string{d.String(), d.Host}
	if d.Port == policy.WebPorts {
		spellings = []string{d.Host, d.Host + ":80", d.Host + ":443"}
	}
	for _, host := range spellings {
		args, _ := json.Marshal(map[string][]string{"hosts": {host}}) // strings always encode
		if by := s.runtime.rules.Decide(rules.Call{Tool: network.Name, User: s.user, Workspace: s.Workspace(), Args: args}); by.Action == rules.Deny {
			return tool.Errorf(tool.Denied, "%s", strings.TrimSuffix(by.By+" denies "+d.String()+": "+by.Reason, ": ")).
				WithHint("the operator can change that under rules in the config")
		}
	}
	return nil
}

// offersHost reports whether asking for a host could open it.
func (s *Session) offersHost(d policy.Destination) bool {
	_, err := s.tools.Lookup(network.Name)
	return err == nil && s.vetoHost(d) == nil
}

// judgeRequest says why no request could open anything, if that is so.
func (s *Session) judgeRequest() string {
	own, ceiling := s.scope.Policy.Network, s.terms.Ceiling
	if ceiling != nil && (own.Full || !ceiling.Full) && !slices.ContainsFunc(ceiling.Allow, func(d policy.Destination) bool { return !grant.Covers(own, d) }) {
		return "the session has all the network that the server's policy allows"
	} else if own.Full {
		return "the policy allows every public host already"
	}
	return ""
}

// reach is the session's policy with the hosts that have been opened since.
func (s *Session) reach() policy.Policy {
	p := s.scope.Policy
	p.Network.Allow = slices.Concat(p.Network.Allow, s.access.Opened.List())
	return p
}

// Remembered returns the hosts that a person has allowed this user in this workspace, and that nothing forbids.
func (s *Session) Remembered(ctx context.Context) ([]policy.Destination, error) {
	err := s.recallHosts(ctx)
	return s.access.Remembered(), err
}

// recallHosts runs before each call, so that a revocation by another process takes effect.
func (s *Session) recallHosts(ctx context.Context) error {
	var found []store.Host
	state, err := s.runtime.state()
	if err == nil {
		found, err = state.db.RememberedHosts(ctx, s.user, s.hostsKey)
	}
	if err != nil {
		return tool.Errorf(tool.Unavailable, "cannot read the hosts that are remembered for this workspace: %v", err)
	}
	var hosts []policy.Destination
	for _, h := range found {
		if d, err := policy.ParseDestination(h.Host); err == nil && s.offersHost(d) {
			hosts = append(hosts, d)
		}
	}
	s.access.Recall(hosts)
	return nil
}

// rememberHosts makes a yes to network:request hold for the workspace.
func (c *call) rememberHosts(ctx context.Context, by string) error {
	hosts, err := network.Hosts(c.args)
	if err != nil {
		return err
	}
	s := c.session
	var list []store.Host
	for _, d := range hosts {
		list = append(list, store.Host{User: s.user, Workspace: s.hostsKey, Host: d.String(), By: cmp.Or(by, s.user), Given: time.Now()})
	}
	if err := c.state.db.RememberHosts(ctx, list); errors.Is(err, store.ErrTooManyHosts) {
		return tool.Errorf(tool.LimitExceeded, "%v", err).WithHint("a person must revoke some first: mitten hosts lists them")
	} else if err != nil {
		return c.queueFailure(ctx, err)
	}
	return s.recallHosts(ctx)
}
