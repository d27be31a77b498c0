package storetest

import (
	"fmt"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/store"
)

var (
	yes           = store.Verdict{Answer: []byte("yes"), Approve: true}
	yesForSession = store.Verdict{Answer: []byte("always"), Approve: true, ForSession: true}
	no            = store.Verdict{Answer: []byte("no")}
)

// request has the id as its binding and its call, and a scope for each key.
func request(id string, keys ...string) store.Approval {
	a := store.Approval{
		ID: id, Binding: id, Call: id, User: "ann", Session: "s", Request: []byte("request"), Content: []byte("content"),
		Expires: now.Add(time.Hour), Scopes: map[string]string{},
	}
	for _, key := range keys {
		a.Scopes[key] = "scope " + key
	}
	return a
}

// claim returns the id and the answer of what it found.
func claim(t *testing.T, db store.Store, a store.Approval, at time.Time) (string, error) {
	found, err := db.ClaimApproval(t.Context(), a, at)
	return found.ID + ":" + string(found.Answer), err
}

func ask(t *testing.T, db store.Store, requests ...store.Approval) {
	t.Helper()
	for _, a := range requests {
		expect(t, a.ID+":")(claim(t, db, a, now))
	}
}

// look claims without asking.
func look(binding string) store.Approval { return store.Approval{Binding: binding, Session: "s"} }

// state returns how an approval ended, its answer and its content.
func state(t *testing.T, db store.Store, id string) (string, error) {
	a, err := db.ApprovalByID(t.Context(), id, now)
	return fmt.Sprintf("%s:%s:%s", a.Ended, a.Answer, a.Content), err
}

func approvalFromAskedToUsed(t *testing.T, open Open) {
	db, person, ctx := open(), open(), t.Context()
	expect(t, ":")(claim(t, db, look("z"), now))
	bobs, again := request("a"), request("z")
	bobs.User, again.ID, again.Session = "bob", "again", "later"
	ask(t, db, request("z"), bobs)
	expect(t, "z:")(claim(t, db, again, now))
	moved, err := person.ApprovalByID(ctx, "z", now)
	expect(t, "later")(moved.Session, err)
	expect(t, []string{"z", "a"})(person.PendingIDs(ctx, "", now))
	expect(t, []string{"a"})(person.PendingIDs(ctx, "bob", now))

	must(t, person.SettleApproval(ctx, "z", yes, now))
	refused(t, person.SettleApproval(ctx, "z", no, now), store.ErrNotPending)
	refused(t, person.SettleApproval(ctx, "none", yes, now), store.ErrNotPending)
	expect(t, []string{})(person.PendingIDs(ctx, "ann", now))
	expect(t, ":yes:content")(state(t, db, "z"))

	expect(t, "z:yes")(claim(t, db, again, now))
	expect(t, "used:yes:")(state(t, db, "z"))
	expect(t, ":")(claim(t, db, look("z"), now))
	expect(t, "again:")(claim(t, db, again, now))
	_, err = db.ApprovalByID(ctx, "none", now)
	refused(t, err, store.ErrNotFound)
}

func anUnusedYesExpires(t *testing.T, open Open) {
	db, ctx := open(), t.Context()
	ask(t, db, request("used"), request("unused"), request("late"))
	// An answer holds for as long as the request did.
	answered := now.Add(time.Minute)
	must(t, db.SettleApproval(ctx, "used", yes, answered))
	must(t, db.SettleApproval(ctx, "unused", yes, answered))
	refused(t, db.SettleApproval(ctx, "late", yes, now.Add(time.Hour)), store.ErrNotPending)
	expect(t, []string{})(db.PendingIDs(ctx, "", now.Add(time.Hour)))
	late, err := db.ApprovalByID(ctx, "late", now.Add(time.Hour))
	expect(t, store.Expired)(late.Ended, err)

	end := answered.Add(time.Hour)
	expect(t, "used:yes")(claim(t, db, look("used"), end.Add(-time.Millisecond)))
	expect(t, ":")(claim(t, db, look("unused"), end))
	again := request("unused")
	again.ID, again.Expires = "again", end.Add(time.Hour)
	expect(t, "again:")(claim(t, db, again, end))
	expect(t, "expired:yes:")(state(t, db, "unused"))
}

func howApprovalsEnd(t *testing.T, open Open) {
	db, ctx := open(), t.Context()
	awaited, others := request("awaited"), request("others")
	awaited.Awaited, others.Session = true, "another"
	ask(t, db, request("ended"), request("kept"), request("given up"), request("answered"), request("open"), awaited, others)
	must(t, db.SettleApproval(ctx, "answered", no, now))
	must(t, db.SettleApproval(ctx, "kept", yes, now))
	must(t, db.EndApproval(ctx, "ended", store.Used, []byte("new"), now))
	must(t, db.EndApproval(ctx, "ended", store.Withdrawn, []byte("newer"), now))
	must(t, db.EndApproval(ctx, "kept", store.Withdrawn, nil, now))
	must(t, db.GiveUpApproval(ctx, "given up", []byte("note"), now))
	must(t, db.GiveUpApproval(ctx, "answered", []byte("note"), now))
	for _, use := range []struct {
		call     string
		answered bool
		want     int
	}{{"answered", false, 0}, {"answered", true, 1}, {"answered", true, 0}, {"open", false, 1}, {"awaited", true, 0}} {
		used, err := db.UseApprovals(ctx, use.call, use.answered, now)
		expect(t, use.want)(len(used), err)
	}
	must(t, db.WithdrawApprovals(ctx, "s", now))
	for id, want := range map[string]string{
		"ended": "used:new:", "kept": "withdrawn:yes:", "given up": "unanswered:note:", "answered": "used:no:",
		"open": "used::", "awaited": "withdrawn::", "others": "::content",
	} {
		expect(t, want)(state(t, db, id))
	}
}

func approvalsAreBounded(t *testing.T, open Open) {
	db, ctx := open(), t.Context()
	for i := range store.MaxPending - 3 {
		ask(t, db, request(fmt.Sprint(i)))
	}
	expect(t, 3)(race(t, open, func(db store.Store, i int) (bool, error) {
		_, err := db.ClaimApproval(ctx, request(fmt.Sprint("more", i)), now)
		return winUnless(err, store.ErrTooManyPending)
	}), nil)
	bobs := request("bobs")
	bobs.User = "bob"
	ask(t, db, request("0"), bobs)

	// The oldest that has ended makes room, and one that waits never does.
	must(t, db.EndApproval(ctx, "1", store.Used, nil, now))
	for i := range store.KeptApprovals - store.MaxPending + 2 {
		if i == store.KeptApprovals-store.MaxPending {
			expect(t, "used::")(state(t, db, "1"))
		}
		ask(t, db, request(fmt.Sprint("brief", i)))
		must(t, db.EndApproval(ctx, fmt.Sprint("brief", i), store.Used, nil, now))
	}
	_, err := db.ApprovalByID(ctx, "1", now)
	refused(t, err, store.ErrNotFound)
	expect(t, "::content")(state(t, db, "0"))
}

func oneAnswerClaimedOnce(t *testing.T, open Open) {
	ask(t, open(), request("a"))
	expect(t, 1)(race(t, open, func(db store.Store, _ int) (bool, error) {
		return winUnless(db.SettleApproval(t.Context(), "a", yes, now), store.ErrNotPending)
	}), nil)
	expect(t, 1)(race(t, open, func(db store.Store, i int) (bool, error) {
		a := request("a")
		if a.ID = ""; i%2 == 0 {
			a.ID = fmt.Sprint(i)
		}
		found, err := db.ClaimApproval(t.Context(), a, now)
		if a.ID != "" && found.ID == "" {
			t.Error("a request was neither answered nor left waiting")
		}
		return found.Answer != nil, err
	}), nil)
}

func aYesForTheSession(t *testing.T, open Open) {
	db, ctx := open(), t.Context()
	others := request("others", "x")
	others.Session = "another"
	ask(t, db, request("first", "x", "y"), request("covered", "x"), request("refused", "y"), request("stolen", "x"),
		request("wider", "x", "z"), request("once"), others)
	must(t, db.SettleApproval(ctx, "first", yesForSession, now))
	expect(t, []string{"wider", "once", "others"})(db.PendingIDs(ctx, "", now))
	expect(t, "covered:always")(claim(t, db, look("covered"), now))
	expect(t, "later:always")(claim(t, db, request("later", "y"), now))

	// A no replaces a yes that was only implied, and no other session can use one.
	refused(t, db.SettleApproval(ctx, "refused", yes, now), store.ErrNotPending)
	must(t, db.SettleApproval(ctx, "refused", no, now))
	expect(t, "refused:no")(claim(t, db, look("refused"), now))
	expect(t, ":")(claim(t, db, store.Approval{Binding: "stolen", Session: "another"}, now))
	expect(t, "withdrawn:always:")(state(t, db, "stolen"))

	must(t, db.AddGrants(ctx, "s", map[string]string{"z": "scope z"}, []byte("newest"), now.Add(time.Second)))
	expect(t, "wider:newest")(claim(t, db, look("wider"), now))
	expect(t, []string{"once", "others"})(db.PendingIDs(ctx, "", now))
}

func grantsBelongToOneRun(t *testing.T, open Open) {
	db, ctx := open(), t.Context()
	grant := func(session string, at time.Time) {
		must(t, db.AddGrants(ctx, session, map[string]string{"1": "a", "2": "Z"}, []byte("yes"), at))
	}
	both := func(run string) []store.Grant {
		return []store.Grant{{Key: "2", Scope: "Z", Answer: []byte("yes"), Run: run}, {Key: "1", Scope: "a", Answer: []byte("yes"), Run: run}}
	}
	grant("s", now)
	expect(t, both(""))(db.Grants(ctx, "s", "first"))
	expect(t, both("first"))(db.Grants(ctx, "s", "first"))
	expect(t, []store.Grant{})(db.Grants(ctx, "s", "second"))
	expect(t, []store.Grant{})(db.Grants(ctx, "s", "first"))

	grant("old", now)
	grant("dropped", now.Add(time.Hour))
	grant("kept", now.Add(time.Hour))
	grant("s", now.Add(store.MaxGrantAge+time.Second))
	must(t, db.DropGrants(ctx, "dropped"))
	for session, want := range map[string][]store.Grant{"old": nil, "dropped": nil, "kept": both("")} {
		expect(t, want)(db.Grants(ctx, session, "first"))
	}
}
