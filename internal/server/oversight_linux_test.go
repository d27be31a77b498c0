package server

import (
	"net/http"
	"slices"
	"testing"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/token"
)

func TestASearchOfTheTrailStaysWithItsUser(t *testing.T) {
	r := start(t, anyCommand)
	ada, bob, admin := r.as("ada", token.Agent), r.as("bob", token.Agent), r.as("operator", token.Admin)
	adas := ada.open(&api.CreateSessionRequest{Name: "work"}).Id
	bob.open(&api.CreateSessionRequest{Name: "work"})
	for _, c := range []*client{ada, bob} {
		c.sh("work", "echo needle; exit 2")
	}
	for _, c := range []struct {
		asker   *client
		request *api.ListAuditRecordsRequest
		want    []string
	}{
		{ada, &api.ListAuditRecordsRequest{Session: adas}, []string{"ada"}},
		{bob, &api.ListAuditRecordsRequest{Session: adas}, nil},
		{bob, &api.ListAuditRecordsRequest{Session: "work"}, []string{"bob"}},
		{bob, &api.ListAuditRecordsRequest{Search: "needle", Outcome: "nonzero_exit"}, []string{"bob"}},
		{admin, &api.ListAuditRecordsRequest{Session: "work"}, []string{"bob", "ada"}},
		{admin, &api.ListAuditRecordsRequest{Session: "work", User: "ada"}, []string{"ada"}},
	} {
		var got []string
		for _, record := range must(c.asker.ListAuditRecords(t.Context(), c.request)).Records {
			got = append(got, record.User)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%v gives the calls of %q, want %q", c.request, got, c.want)
		}
	}
}

func TestACallThatReachesNoSessionIsRecorded(t *testing.T) {
	r := start(t, "")
	c := r.as("ada", token.Agent)
	wantStatus(t, errorOf(c.CallTool(t.Context(), shell("gone", "true"))), connect.CodeNotFound, "no session")
	w := r.wire(c, "", "2026-07-28").with("Mitten-Session", "gone")
	w.sh("true").want(http.StatusNotFound, "no session")
	w.list().want(http.StatusNotFound, "no session")
	records := must(c.ListAuditRecords(t.Context(), &api.ListAuditRecordsRequest{Outcome: "not_found"})).Records
	if len(records) != 2 {
		t.Errorf("want one record for each of the two calls, got %v", records)
	}
}
