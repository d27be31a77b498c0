package server

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/token"
)

type pairs = map[string]string

func (c *client) names(labels pairs) (names []string) {
	for _, session := range must(c.ListSessions(c.t.Context(), &api.ListSessionsRequest{Labels: labels})).Sessions {
		names = append(names, session.Name)
	}
	return names
}

func (c *client) records(tool string) []*api.AuditRecord {
	return must(c.ListAuditRecords(c.t.Context(), &api.ListAuditRecordsRequest{Tool: tool})).Records
}

func TestVariablesAndLabelsOutlastARestart(t *testing.T) {
	t.Parallel()
	r := start(t, anyCommand)
	c := r.as("ann", token.Agent)
	c.open(&api.CreateSessionRequest{Name: "a", Env: pairs{"WORD": canary + " é\n$x"}, Labels: pairs{"task": "17", "run": ""}})
	c.open(&api.CreateSessionRequest{Name: "b", Workdir: "/testbed", Labels: pairs{"task": "17"}})
	r.stop()
	r = startIn(t, r.State, anyCommand)
	c = r.with(c.token)

	for labels, want := range map[*pairs][]string{{}: {"a", "b"}, {"task": "17"}: {"a", "b"}, {"task": "17", "run": ""}: {"a"}, {"task": "1"}: nil} {
		if got := c.names(*labels); !slices.Equal(got, want) {
			t.Errorf("%v picks %q", labels, got)
		}
	}
	if mine, other := c.sh("a", `echo "$WORD"`), c.sh("b", `echo "$WORD$PWD"`); mine != canary+" é\n$x\n" || other != "/testbed\n" {
		t.Errorf("its session sees %q, and another %q", mine, other)
	}
	if got := c.call(request("a", "repl:run", object{"language": "python", "code": "import os; print(os.environ['WORD'])"})).Text; !strings.Contains(got, canary) {
		t.Errorf("a REPL sees %q", got)
	}
	c.output(request("a", "process:start", object{"command": `echo "$WORD" > seen`}))
	eventually(t, "a process sees it", func() bool { return strings.Contains(c.sh("a", "cat seen"), canary) })

	admin := r.as("operator", token.Admin)
	if shown := fmt.Sprint(must(admin.ListSessions(t.Context(), &api.ListSessionsRequest{})), admin.records("")); strings.Contains(shown, canary) || !strings.Contains(shown, "$WORD") {
		t.Errorf("an admin sees %s", shown)
	}
}

func TestBadTermsMakeNoSession(t *testing.T) {
	t.Parallel()
	c := start(t, "shell: {unlisted: deny, allow: [PATH=]}").as("ann", token.Agent)
	many := pairs{}
	for i := range maxVariables + 1 {
		many[fmt.Sprint("V", i)] = ""
	}
	for words, bad := range map[string]*api.CreateSessionRequest{
		`starts "A" may`: {Env: pairs{"A=" + canary: ""}}, "NUL": {Env: pairs{"A": "\x00"}}, "256 variables": {Env: many},
		"128 KiB": {Env: pairs{"A": strings.Repeat("x", maxEnv)}}, "64 labels": {Labels: many}, "needs a key": {Labels: pairs{"": "x"}},
		"above zero": {Ttl: durationpb.New(0)}, "365 days": {Ttl: &durationpb.Duration{Seconds: 1 << 60}},
	} {
		wantStatus(t, errorOf(c.CreateSession(t.Context(), bad)), connect.CodeInvalidArgument, words)
	}
	wantStatus(t, errorOf(c.CreateSession(t.Context(), &api.CreateSessionRequest{Env: pairs{"BASH_ENV": "x"}})), connect.CodePermissionDenied, "BASH_ENV= to shell.allow")
	c.open(&api.CreateSessionRequest{Name: "good", Env: pairs{"PATH": "/usr/bin"}})
	if got := c.names(nil); !slices.Equal(got, []string{"good"}) {
		t.Errorf("the sessions are %q", got)
	}
}

func TestATimeToLiveDeletesTheSession(t *testing.T) {
	t.Parallel()
	r := start(t, anyCommand)
	c, hour := r.as("ann", token.Agent), durationpb.New(time.Hour)
	sessions := map[string]*api.Session{}
	for _, name := range []string{"running", "stopped", "kept", "endless"} {
		sessions[name] = c.open(&api.CreateSessionRequest{Name: name, Ttl: hour})
	}
	renew := func(name string, ttl *durationpb.Duration) (*api.RenewSessionResponse, error) {
		return c.RenewSession(t.Context(), &api.RenewSessionRequest{Session: name, Ttl: ttl})
	}
	gone := func(name string) func() bool {
		return func() bool { return !exists(sessions[name].Workspace)() }
	}
	must(renew("endless", nil))
	ended := make(chan *api.Result)
	go func() { ended <- must(c.CallTool(t.Context(), shell("running", gated))).Result }()
	eventually(t, "it runs", ran(sessions["running"].Workspace))
	must(renew("running", durationpb.New(1)))
	wantStatus(t, errorOf(renew("running", hour)), connect.CodeNotFound, "no session")
	c.open(&api.CreateSessionRequest{Name: "running"}) // the name is free at once
	wantFailure(t, <-ended, "unavailable", "closed")
	eventually(t, "its files are gone", gone("running"))

	// This one's time runs out while no server runs.
	record := must(r.Own.SessionByID(t.Context(), sessions["stopped"].Id))
	r.stop()
	r = startIn(t, r.State, anyCommand, func(s *Server) {
		record.Expires = time.Now()
		succeed(t, s.Own.UpdateSession(t.Context(), record))
	})
	c = r.with(c.token)
	eventually(t, "both ends are on record", func() bool { return len(c.records("session:close")) == 2 })
	if last := c.records("session:close")[0]; !gone("stopped")() || last.Session != record.ID || !strings.Contains(last.ArgumentsJson, "time to live") {
		t.Errorf("the record is %v", last)
	}
	left := must(c.ListSessions(t.Context(), &api.ListSessionsRequest{})).Sessions
	if len(left) != 3 || left[0].Expires.GetSeconds() != sessions["kept"].Expires.Seconds || left[1].Expires != nil || gone("kept")() {
		t.Errorf("what is left is %v", left)
	}
}

func TestOnlyAnAdminManagesTokens(t *testing.T) {
	t.Parallel()
	r := start(t, "")
	admin, approver := r.as("operator", token.Admin), r.as("ann", token.Approver)
	wanted := &api.CreateTokenRequest{User: "bot", Role: token.Agent, Ttl: durationpb.New(time.Hour)}
	made := must(admin.CreateToken(t.Context(), wanted))
	bot := r.with(made.Secret)
	for _, err := range []error{
		errorOf(approver.CreateToken(t.Context(), wanted)), errorOf(approver.ListTokens(t.Context(), &api.ListTokensRequest{})),
		errorOf(approver.RevokeToken(t.Context(), &api.RevokeTokenRequest{Id: made.Token.Id})),
	} {
		wantStatus(t, err, connect.CodePermissionDenied, "role admin")
	}
	if who := must(bot.GetIdentity(t.Context(), &api.GetIdentityRequest{})); who.User != "bot" || who.Role != token.Agent {
		t.Errorf("the token is %v", who)
	}
	wantStatus(t, errorOf(admin.CreateToken(t.Context(), &api.CreateTokenRequest{User: "../x", Role: token.Agent})), connect.CodeInvalidArgument, "cannot name a user")
	wantStatus(t, errorOf(admin.RevokeToken(t.Context(), &api.RevokeTokenRequest{Id: made.Token.Id + "x"})), connect.CodeNotFound, "no token")
	must(admin.RevokeToken(t.Context(), &api.RevokeTokenRequest{Id: made.Secret}))
	wantStatus(t, errorOf(bot.GetIdentity(t.Context(), &api.GetIdentityRequest{})), connect.CodeUnauthenticated, "revoked")

	tokens, records := must(admin.ListTokens(t.Context(), &api.ListTokensRequest{})).Tokens, admin.records("token:*")
	if len(tokens) != 3 || !tokens[2].Revoked || tokens[2].Expires == nil || tokens[0].Revoked {
		t.Errorf("the tokens are %v", tokens)
	}
	var got []string
	for _, record := range records {
		got = append(got, fmt.Sprint(record.User, " ", record.Tool, " ", record.Outcome, " ", strings.Contains(record.ArgumentsJson, made.Token.Id)))
	}
	want := []string{"operator token:revoke ok true", "ann token:revoke denied true", "ann token:create denied false", "operator token:create ok true"}
	if !slices.Equal(got, want) || strings.Contains(fmt.Sprint(tokens, records), made.Secret[len(made.Secret)-20:]) {
		t.Errorf("the trail has %v", records)
	}
}
