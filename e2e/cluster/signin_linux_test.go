package cluster

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/cluster/clustertest"
	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/token"
)

const signInConfig = `
shell: {unlisted: allow}
policy: {env_passthrough: ["OIDC_*"]}
serve:
  url: %s
  oidc:
    issuer: %s
    client_id: mitten
    client_secret_env: OIDC_SECRET
    lifetime: 1h
    admins: {groups: [operators]}
    approvers: {users: [ada@example.com], groups: [staff]}
    accounts: {bot-keeper: bot}
`

// A signInRig is two replicas behind a proxy, which sends the end of each sign-in to the second and all else to the first.
type signInRig struct {
	*clustertest.Cluster
	url      string
	provider *identityProvider
}

func startSignInRig(t *testing.T) *signInRig {
	s := &signInRig{provider: newIdentityProvider(t)}
	front := httptest.NewServer(withWholeBodies(&httputil.ReverseProxy{FlushInterval: -1, Rewrite: func(r *httputil.ProxyRequest) {
		if shown := r.In.RequestURI + r.In.Referer() + r.In.Header.Get("Cookie"); strings.Contains(shown, token.Prefix) {
			t.Errorf("a proxy could log a token in %s", shown)
		}
		to, _ := url.Parse(s.Replicas[0].URL)
		if r.In.URL.Path == "/sign-in/finish" {
			to, _ = url.Parse(s.Replicas[1].URL)
		}
		r.SetURL(to)
		r.Out.Host = r.In.Host
	}}))
	t.Cleanup(front.Close)
	s.url, s.Cluster = front.URL, clustertest.New(t, clustertest.Options{Config: fmt.Sprintf(signInConfig, front.URL, s.provider.url)})
	s.provider.down.Store(true)
	for range 2 {
		r := s.Add()
		r.Env = []string{"OIDC_SECRET=" + oidcClientSecret, "OIDC_OTHER=passed-in"}
		r.Start(t)
	}
	return s
}

// post returns the reply's fields, or an error's code and message.
func (s *signInRig) post(t *testing.T, path string, request map[string]string, headers ...string) (reply map[string]string) {
	t.Helper()
	body, _ := json.Marshal(request)
	r, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, s.url+path, bytes.NewReader(body))
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(r)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if err := json.NewDecoder(response.Body).Decode(&reply); err != nil {
		t.Fatalf("%s gave %s: %v", path, response.Status, err)
	}
	return reply
}

// begin does what a tab and the provider do, and returns the request that would finish.
func (s *signInRig) begin(t *testing.T, g codeGrant) map[string]string {
	t.Helper()
	secret := rand.Text() + rand.Text()
	begun := s.post(t, "/sign-in/begin", map[string]string{"secret": secret})
	to, _ := url.Parse(begun["url"])
	if to.Query().Get("redirect_uri") != s.url+"/" || to.Query().Get("scope") != "openid email profile" || strings.Contains(begun["url"], secret) {
		t.Fatalf("the sign-in began with %v", begun)
	}
	return map[string]string{"secret": secret, "state": to.Query().Get("state"), "code": s.provider.grant(to.Query(), g)}
}

func (s *signInRig) signIn(t *testing.T, g codeGrant) (secret string, who *api.GetIdentityResponse) {
	t.Helper()
	reply := s.post(t, "/sign-in/finish", s.begin(t, g))
	who, err := s.Replicas[0].Client(reply["token"]).GetIdentity(t.Context(), new(api.GetIdentityRequest))
	if err != nil {
		t.Fatalf("signing in gave %v: %v", reply, err)
	}
	return reply["token"], who
}

func (s *signInRig) refused(t *testing.T, request map[string]string, want string, headers ...string) {
	t.Helper()
	if reply := s.post(t, "/sign-in/finish", request, headers...); reply["token"] != "" || !strings.Contains(reply["message"], want) {
		t.Errorf("got %v, want a refusal with %q", reply, want)
	}
}

func TestSignIn(t *testing.T) {
	s := startSignInRig(t)
	bot, admin := s.Replicas[0].Client(s.Token(t, "bot", "agent")), s.Replicas[0].Client(s.Token(t, "root", "admin"))
	ada := verifiedPerson("ada-1", "ada@example.com")
	adaWith := func(changes claims) claims {
		changed := maps.Clone(ada)
		maps.Copy(changed, changes)
		return changed
	}
	newest := func(t *testing.T, tool string) *api.AuditRecord {
		t.Helper()
		list, err := admin.ListAuditRecords(t.Context(), &api.ListAuditRecordsRequest{Tool: tool, Limit: 1})
		if err != nil || len(list.Records) != 1 {
			t.Fatalf("the trail has %v: %v", list, err)
		}
		return list.Records[0]
	}

	t.Run("tokens work while the provider is down", func(t *testing.T) {
		defer s.provider.down.Store(false)
		bot.Shell(t, "", "true")
		if reply := s.post(t, "/sign-in/begin", map[string]string{"secret": strings.Repeat("x", 43)}); reply["code"] != "unavailable" || strings.Contains(reply["message"], s.provider.url) {
			t.Errorf("got %v", reply)
		}
	})

	t.Run("users and roles", func(t *testing.T) {
		users := map[string]bool{}
		for _, c := range []struct {
			grant        codeGrant
			prefix, role string
		}{
			{codeGrant{idToken: ada}, "ada@example.com_", "approver"},
			// The same address on another account, as when it is handed on.
			{codeGrant{idToken: adaWith(claims{"sub": "ada-2"})}, "ada@example.com_", "approver"},
			{codeGrant{idToken: verifiedPerson("olga-1", "Olga+x@example.com", "staff", "operators")}, "olga-x@example.com_", "admin"},
			{codeGrant{idToken: verifiedPerson("eve-1", "bot", "staff")}, "bot_", "approver"},
			{codeGrant{idToken: verifiedPerson("bot-keeper", "kim@example.com", "staff")}, "bot", "approver"},
			{codeGrant{idToken: claims{"sub": "uma-1"}, userInfo: verifiedPerson("uma-1", "uma@example.com", "staff")}, "uma@example.com_", "approver"},
		} {
			secret, who := s.signIn(t, c.grant)
			if !strings.HasPrefix(who.User, c.prefix) || who.Role != c.role || users[who.User] {
				t.Errorf("%v became %s, as %s", c.grant, who.User, who.Role)
			}
			users[who.User] = true
			r := newest(t, "token:sign_in")
			if r.User != who.User || r.Outcome != "ok" || !strings.Contains(r.ArgumentsJson, token.ID(secret)) ||
				!strings.Contains(r.ArgumentsJson, c.grant.idToken["sub"].(string)) || strings.Contains(r.String(), secret) {
				t.Errorf("the record of %s is %v", who.User, r)
			}
		}
		if _, again := s.signIn(t, codeGrant{idToken: ada}); !users[again.User] || !users["bot"] {
			t.Errorf("the users are %v, and then %s", users, again.User)
		}
	})

	// Each differs in one thing from a sign-in that succeeds above.
	t.Run("answers that let nobody in", func(t *testing.T) {
		for name, c := range map[string]struct {
			grant codeGrant
			want  string
		}{
			"unlisted":               {codeGrant{idToken: adaWith(claims{"email": "eve@example.com"})}, "serve.oidc.approvers"},
			"another case":           {codeGrant{idToken: adaWith(claims{"email": "Ada@example.com"})}, "may not sign in"},
			"another group":          {codeGrant{idToken: verifiedPerson("olga-1", "olga@example.com", "Staff", "staff,operators")}, "may not sign in"},
			"an account but no role": {codeGrant{idToken: verifiedPerson("bot-keeper", "kim@example.com")}, "may not sign in"},
			"unverified":             {codeGrant{idToken: adaWith(claims{"email_verified": false, "groups": []string{"staff"}})}, "has not verified"},
			"silent on verifying":    {codeGrant{idToken: adaWith(claims{"email_verified": nil})}, "has not verified"},
			"another one verified":   {codeGrant{idToken: claims{"sub": "ada-1", "email": "ada@example.com"}, userInfo: adaWith(claims{"email": "eve@example.com"})}, "has not verified"},
			"no name":                {codeGrant{idToken: adaWith(claims{"email": []string{"ada@example.com"}})}, "serve.oidc.user_claim"},
			"no subject":             {codeGrant{idToken: adaWith(claims{"sub": ""})}, "not for this sign-in"},
			"another nonce":          {codeGrant{idToken: adaWith(claims{"nonce": "other"})}, "not for this sign-in"},
			"another client":         {codeGrant{idToken: adaWith(claims{"aud": "other"})}, "does not verify"},
			"another issuer":         {codeGrant{idToken: adaWith(claims{"iss": s.url})}, "does not verify"},
			"expired":                {codeGrant{idToken: adaWith(claims{"exp": time.Now().Add(-time.Hour).Unix()})}, "does not verify"},
			"another key":            {codeGrant{idToken: ada, key: newRSAKey(t)}, "does not verify"},
		} {
			t.Run(name, func(t *testing.T) {
				s.refused(t, s.begin(t, c.grant), c.want)
				if r := newest(t, "token:sign_in"); r.Decision != "deny" || token.IsName(r.User) || !strings.Contains(r.Error, c.want) {
					t.Errorf("the record is %v", r)
				}
			})
		}
		s.refused(t, s.begin(t, codeGrant{idToken: claims{"sub": "eve-1"}, userInfo: ada}), "cannot be used now")
	})

	t.Run("only the tab that began can finish, and once", func(t *testing.T) {
		own, other := s.begin(t, codeGrant{idToken: ada}), s.begin(t, codeGrant{idToken: ada})
		s.refused(t, map[string]string{"secret": own["secret"], "state": other["state"], "code": own["code"]}, "not the answer to this sign-in")
		s.refused(t, map[string]string{"secret": own["secret"], "state": own["state"], "code": other["code"]}, "does not take this code")
		s.refused(t, map[string]string{"secret": "short", "state": own["state"], "code": own["code"]}, "at least 43")
		s.refused(t, own, "another site", "Origin", s.provider.url)
		if reply := s.post(t, "/sign-in/finish", own, "Origin", s.url); reply["token"] == "" {
			t.Errorf("the control gave %v", reply)
		}
		s.refused(t, own, "does not take this code")
	})

	t.Run("signing out revokes", func(t *testing.T) {
		secret, who := s.signIn(t, codeGrant{idToken: ada})
		s.post(t, "/sign-out", nil, "Authorization", "Bearer "+secret)
		if _, err := s.Replicas[1].Client(secret).GetIdentity(t.Context(), new(api.GetIdentityRequest)); connect.CodeOf(err) != connect.CodeUnauthenticated {
			t.Errorf("after signing out: %v", err)
		}
		if r := newest(t, "token:sign_out"); r.User != who.User || r.Outcome != "ok" {
			t.Errorf("the record is %v", r)
		}
		if reply := s.post(t, "/sign-out", nil, "Authorization", "Bearer "+s.Token(t, "kim", "approver")); reply["code"] != "failed_precondition" {
			t.Errorf("an operator's token gave %v", reply)
		}
	})

	t.Run("the client secret reaches no sandbox or log", func(t *testing.T) {
		shown := bot.Shell(t, "", "env; cat /proc/[0-9]*/environ 2>/dev/null; true").Stdout + s.Replicas[0].Log() + s.Replicas[1].Log()
		if !strings.Contains(shown, "OIDC_OTHER=passed-in") || strings.Contains(shown, oidcClientSecret) {
			t.Errorf("they show %s", shown)
		}
	})

	t.Run("in Chromium", func(t *testing.T) {
		chromium, err := exec.LookPath("chromium")
		if os.Getenv("MITTEN_TEST_PLAYWRIGHT") == "" {
			t.Skip("MITTEN_TEST_PLAYWRIGHT is not set; scripts/test installs playwright-core and sets it")
		} else if err != nil {
			t.Skip("chromium is not on PATH")
		}
		node := exec.CommandContext(t.Context(), "node", "../console/signin.mjs")
		node.Env = append(os.Environ(), "MITTEN_TEST_CHROMIUM="+chromium, "CONSOLE_URL="+s.url, "REPLICA_URL="+s.Replicas[0].URL)
		if out, err := node.CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, out)
		}
	})

	t.Run("the end of a sign-in spares a user whose agent has a token", func(t *testing.T) {
		alone, _ := s.signIn(t, codeGrant{idToken: verifiedPerson("lone-1", "lone@example.com", "staff")})
		keeper, _ := s.signIn(t, codeGrant{idToken: verifiedPerson("bot-keeper", "kim@example.com", "staff")})
		for _, secret := range []string{keeper, alone} {
			if _, err := s.Replicas[0].Client(secret).Call(t.Context(), clustertest.Request("", "process:start", map[string]any{"command": "sleep 600"})); err != nil {
				t.Fatal(err)
			}
		}
		// The bot's person signed in above too.
		tokens, err := admin.ListTokens(t.Context(), new(api.ListTokensRequest))
		if err != nil {
			t.Fatal(err)
		}
		for _, one := range tokens.Tokens {
			if left := time.Until(one.Expires.AsTime()); token.IsSignIn(one.Id) && (left < 0 || left > time.Hour) {
				t.Errorf("%v does not last as serve.oidc.lifetime says", one)
			}
			if token.IsSignIn(one.Id) && one.User == "bot" {
				s.Run(t, "token", "revoke", one.Id)
			}
		}
		s.post(t, "/sign-out", nil, "Authorization", "Bearer "+alone)
		const ending = `who has no token left","user":"`
		clustertest.Eventually(t, func() error {
			if !strings.Contains(s.Replicas[0].Log()+s.Replicas[1].Log(), ending+"lone@") {
				return errors.New("the processes of the control still run")
			}
			return nil
		})
		bot.Shell(t, "", `cat /proc/[0-9]*/cmdline | tr '\0' ' ' | grep -q 'sleep 60[0]'`)
	})
}
