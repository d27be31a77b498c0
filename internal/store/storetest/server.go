package storetest

import (
	"crypto/rand"
	"fmt"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/store"
)

func tokens(t *testing.T, open Open) {
	db, ctx := open(), t.Context()
	first := store.Token{ID: "z", Hash: "1", User: "ada", Role: "admin", Created: now}
	second := store.Token{ID: "a", Hash: "2", User: "bob", Role: "agent", Created: now, Expires: now.Add(time.Hour)}
	must(t, db.AddToken(ctx, first))
	must(t, db.AddToken(ctx, second))
	if db.AddToken(ctx, store.Token{ID: "z", Hash: "3"}) == nil || db.AddToken(ctx, store.Token{ID: "y", Hash: "1"}) == nil {
		t.Error("a token took the id or the hash of another")
	}
	must(t, db.RevokeToken(ctx, "z"))
	first.Revoked = true
	expect(t, first)(db.TokenByHash(ctx, "1"))
	expect(t, second)(db.TokenByID(ctx, "a"))
	expect(t, []store.Token{first, second})(open().Tokens(ctx))
	if watched, err := db.TokensToWatch(ctx, []string{"bob", "bob"}); len(watched) != 2 || watched[0].Revoked == watched[1].Revoked {
		t.Errorf("of bob's token and ada's revoked one, got %v, %v", watched, err)
	}

	must(t, db.RemoveToken(ctx, "z"))
	must(t, db.RemoveToken(ctx, "z"))
	refused(t, db.RevokeToken(ctx, "z"), store.ErrNotFound)
	_, err := db.TokenByHash(ctx, "1")
	refused(t, err, store.ErrNotFound)
}

func sessions(t *testing.T, open Open) {
	db, ctx := open(), t.Context()
	plain := store.Session{ID: "z", User: "ann", Name: "work", Folder: "/srv", Policy: "{}", ReadOnly: true, Created: now}
	full := store.Session{
		ID: "a", User: "bob", Created: now, Image: "oci:/a", Workdir: "/testbed", FromCheckpoint: true, E2B: `{"a":1}`,
		Env: map[string]string{"A": "<é>\x00"}, Labels: map[string]string{"task": ""}, Expires: now.Add(time.Second),
	}
	must(t, db.AddSession(ctx, plain, 1))
	must(t, db.AddSession(ctx, full, 1))
	expect(t, []store.Session{plain, full})(db.Sessions(ctx, ""))
	expect(t, []store.Session{full})(db.Sessions(ctx, "bob"))
	expect(t, plain)(db.SessionByName(ctx, "ann", "work"))
	_, err := db.SessionByName(ctx, "bob", "work")
	refused(t, err, store.ErrNotFound)
	expect(t, []string{})(db.ExpiredSessions(ctx, full.Expires.Add(-time.Millisecond)))
	expect(t, []string{"a"})(db.ExpiredSessions(ctx, full.Expires))

	full.Image, full.Workdir, full.Expires, full.E2B = "oci:/b", "/w", time.Time{}, "{}"
	renamed := full
	renamed.Name, renamed.User = "other", "other"
	must(t, db.UpdateSession(ctx, renamed))
	expect(t, full)(db.SessionByID(ctx, "a"))

	must(t, db.RemoveSession(ctx, "a"))
	_, err = db.SessionByID(ctx, "a")
	refused(t, err, store.ErrNotFound)
}

func sessionNamesAndQuota(t *testing.T, open Open) {
	db, later := open(), now.Add(time.Hour)
	add := func(id, name string, created, expires time.Time) error {
		return db.AddSession(t.Context(), store.Session{ID: id, User: "ann", Name: name, Created: created, Expires: expires}, 3)
	}
	must(t, add("1", "work", now, later))
	must(t, add("2", "", now, time.Time{}))
	must(t, add("3", "", now, time.Time{}))
	refused(t, add("4", "work", now, time.Time{}), store.ErrNameTaken)
	refused(t, add("4", "play", now, time.Time{}), store.ErrTooManySessions)
	// The first has expired by then, and holds neither its place nor its name.
	must(t, add("4", "work", later, time.Time{}))
	newest, err := db.SessionByName(t.Context(), "ann", "work")
	expect(t, "4")(newest.ID, err)
}

func sessionsAtOnce(t *testing.T, open Open) {
	expect(t, 5)(race(t, open, func(db store.Store, _ int) (bool, error) {
		return winUnless(db.AddSession(t.Context(), store.Session{ID: rand.Text(), User: "ann", Created: now}, 5), store.ErrTooManySessions)
	}), nil)
	expect(t, 1)(race(t, open, func(db store.Store, _ int) (bool, error) {
		return winUnless(db.AddSession(t.Context(), store.Session{ID: rand.Text(), User: "bob", Name: "work", Created: now}, 99), store.ErrNameTaken)
	}), nil)
}

var unknown *store.Request

func callIDs(t *testing.T, open Open) {
	db, other, ctx := open(), open(), t.Context()
	r := store.Request{Session: "s", ID: "1", Hash: "first"}
	changed := store.Request{Session: "s", ID: "1", Hash: "second"}
	expect(t, unknown)(db.BeginRequest(ctx, r))
	expect(t, &r)(other.BeginRequest(ctx, changed))
	expect(t, &r)(db.BeginRequest(ctx, changed))
	expect(t, unknown)(db.BeginRequest(ctx, store.Request{Session: "another", ID: "1"}))

	must(t, db.ForgetRequest(ctx, "s", "1"))
	expect(t, unknown)(other.BeginRequest(ctx, changed))
	must(t, other.EndRequest(ctx, "s", "1", []byte("\x00\xff")))
	changed.Ended, changed.Reply = true, []byte("\x00\xff")
	expect(t, &changed)(db.BeginRequest(ctx, r))

	must(t, db.AddSession(ctx, store.Session{ID: "s", Created: now}, 1))
	must(t, db.RemoveSession(ctx, "s"))
	expect(t, unknown)(db.BeginRequest(ctx, r))
}

func oldRepliesGo(t *testing.T, open Open) {
	db, ctx := open(), t.Context()
	for i := range store.KeptReplies + 2 {
		expect(t, unknown)(db.BeginRequest(ctx, store.Request{Session: "s", ID: fmt.Sprint(i)}))
		if i > 0 {
			must(t, db.EndRequest(ctx, "s", fmt.Sprint(i), []byte("reply")))
		}
	}
	for id, want := range map[string]string{"0": "false ", "1": "true ", "2": "true reply"} {
		r, err := db.BeginRequest(ctx, store.Request{Session: "s", ID: id})
		must(t, err)
		expect(t, want)(fmt.Sprintf("%t %s", r.Ended, r.Reply), nil)
	}
}

func oneCallIDAtOnce(t *testing.T, open Open) {
	expect(t, 3)(race(t, open, func(db store.Store, i int) (bool, error) {
		earlier, err := db.BeginRequest(t.Context(), store.Request{Session: "s", ID: fmt.Sprint(i % 3)})
		return earlier == nil, err
	}), nil)
}

func hosts(t *testing.T, open Open) {
	db, ctx := open(), t.Context()
	var long string // longer than an index's entry, even when compressed
	for len(long) < 4000 {
		long += "/" + rand.Text()
	}
	a := store.Host{Host: "Z.test", User: "ann", Workspace: long, By: "bob", Given: now}
	b, others := a, a
	b.Host, others.User = "a.test", "bob"
	must(t, db.RememberHosts(ctx, []store.Host{others, b, a}))
	a.By = "eve"
	must(t, db.RememberHosts(ctx, []store.Host{a}))
	expect(t, []store.Host{a, b})(db.RememberedHosts(ctx, "ann", long))
	expect(t, []store.Host{})(db.RememberedHosts(ctx, "ann", "/elsewhere"))
	must(t, db.ForgetHost(ctx, a))
	expect(t, []store.Host{b, others})(db.RememberedHosts(ctx, "", ""))

	// Two lots fit, and nothing of the others is kept.
	const lot = store.MaxHosts/2 - 1
	expect(t, 2)(race(t, open, func(db store.Store, i int) (bool, error) {
		var many []store.Host
		for n := range lot {
			many = append(many, store.Host{Host: fmt.Sprint(i, ".", n), User: "ann", Workspace: "/w"})
		}
		return winUnless(db.RememberHosts(ctx, many), store.ErrTooManyHosts)
	}), nil)
	kept, err := db.RememberedHosts(ctx, "ann", "/w")
	expect(t, 2*lot)(len(kept), err)
}

func anyBytesComeBack(t *testing.T, open Open) {
	db, ctx := open(), t.Context()
	for _, odd := range []string{"a", "a\x00", "a\xff", "a\ufffd", "a\ufdd000", "a\ufdd0", `a\x00`, "a\xed\xa0\x80", `'";--{,}`, "NULL"} {
		s := store.Session{ID: odd, User: odd, Name: odd, Folder: odd, Policy: odd, Image: odd, Workdir: odd, E2B: odd, Created: now}
		must(t, db.AddSession(ctx, s, 1))
		expect(t, s)(db.SessionByName(ctx, odd, odd))
		_, err := db.TokenByID(ctx, odd)
		refused(t, err, store.ErrNotFound)

		r := store.Request{Session: "s", ID: odd, Hash: odd}
		expect(t, unknown)(db.BeginRequest(ctx, r))
		expect(t, &r)(db.BeginRequest(ctx, r))

		h := store.Host{Host: odd, User: odd, Workspace: odd, By: odd, Given: now}
		must(t, db.RememberHosts(ctx, []store.Host{h}))
		expect(t, []store.Host{h})(db.RememberedHosts(ctx, odd, odd))

		a := store.Approval{ID: odd, Binding: odd, Call: odd, User: odd, Session: odd, Request: []byte(odd), Content: []byte(odd), Expires: now.Add(time.Hour)}
		_, err = db.ClaimApproval(ctx, a, now)
		must(t, err)
		expect(t, a)(db.ApprovalByID(ctx, odd, now))

		var last store.Entry
		e := store.Entry{Kind: store.KindCall, User: odd, Tool: odd, Outcome: odd, Body: odd, Hash: odd}
		must(t, db.WriteChain(ctx, func(c store.Chain) error {
			c.Head().Seq++
			e.Seq = c.Head().Seq
			return c.Insert(e)
		}))
		must(t, db.ReadChains(ctx, func(c store.Chain) error { return c.Walk(func(e store.Entry) bool { last = e; return true }) }))
		expect(t, e)(last, nil)
	}
}
