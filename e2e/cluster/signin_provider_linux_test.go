package cluster

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"html"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const oidcClientSecret = "client-secret-canary-3f9d"

type claims = map[string]any

// An identityProvider speaks OpenID Connect on loopback. Unlike a real one, it can be told to answer wrongly.
type identityProvider struct {
	url  string
	key  *rsa.PrivateKey
	down atomic.Bool
	// codes holds each unused *codeGrant, and accessTokens each used one.
	codes, accessTokens sync.Map
}

// A codeGrant is what the provider gives for one code.
type codeGrant struct {
	// idToken is laid over the usual claims.
	idToken, userInfo claims
	// key, if set, signs in place of the published one.
	key *rsa.PrivateKey

	request url.Values
}

func verifiedPerson(subject, email string, groups ...string) claims {
	return claims{"sub": subject, "email": email, "email_verified": true, "groups": append([]string{}, groups...)}
}

func newRSAKey(t *testing.T) *rsa.PrivateKey {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		t.Fatal(err)
	}
	return key
}

func newIdentityProvider(t *testing.T) *identityProvider {
	p := &identityProvider{key: newRSAKey(t)}
	mux := http.NewServeMux()
	answer := func(pattern string, reply func(*http.Request) claims) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if p.down.Load() {
				panic(http.ErrAbortHandler)
			}
			body := reply(r)
			w.Header().Set("Content-Type", "application/json")
			if body["error"] != nil {
				w.WriteHeader(http.StatusBadRequest)
			}
			_ = json.NewEncoder(w).Encode(body)
		})
	}
	answer("GET /.well-known/openid-configuration", func(*http.Request) claims {
		return claims{"issuer": p.url, "authorization_endpoint": p.url + "/authorize", "token_endpoint": p.url + "/token", "jwks_uri": p.url + "/keys", "userinfo_endpoint": p.url + "/userinfo"}
	})
	answer("GET /keys", func(*http.Request) claims {
		return claims{"keys": []claims{{"kty": "RSA", "e": "AQAB", "n": base64.RawURLEncoding.EncodeToString(p.key.N.Bytes())}}}
	})
	answer("POST /token", p.redeem)
	answer("GET /userinfo", func(r *http.Request) claims {
		if g, ok := p.accessTokens.Load(r.Header.Get("Authorization")); ok {
			return g.(*codeGrant).userInfo
		}
		return claims{"error": "invalid_token"}
	})
	mux.HandleFunc("GET /authorize", p.ask)
	web := httptest.NewServer(mux)
	t.Cleanup(web.Close)
	p.url = web.URL
	return p
}

// ask shows a browser a link for each answer.
func (p *identityProvider) ask(w http.ResponseWriter, r *http.Request) {
	request := r.URL.Query()
	w.Header().Set("Content-Type", "text/html")
	for label, answer := range map[string]url.Values{
		"Ada":    {"code": {p.grant(request, codeGrant{idToken: verifiedPerson("ada-1", "ada@example.com")})}},
		"Eve":    {"code": {p.grant(request, codeGrant{idToken: verifiedPerson("eve-1", "<b>eve</b>@example.com")})}},
		"Cancel": {"error": {"access_denied"}},
	} {
		answer.Set("state", request.Get("state"))
		fmt.Fprintf(w, `<p><a href="%s">%s</a>`, html.EscapeString(request.Get("redirect_uri")+"?"+answer.Encode()), label)
	}
}

func (p *identityProvider) grant(request url.Values, g codeGrant) (code string) {
	code, g.request = rand.Text(), request
	p.codes.Store(code, &g)
	return code
}

func (p *identityProvider) redeem(r *http.Request) claims {
	if id, secret, _ := r.BasicAuth(); id != "mitten" || secret != oidcClientSecret {
		// Mitten tries once more with the secret in the body, and reports only that answer.
		if r.FormValue("client_id") != "mitten" || r.FormValue("client_secret") != oidcClientSecret {
			return claims{"error": "invalid_client"}
		}
	}
	found, _ := p.codes.LoadAndDelete(r.FormValue("code"))
	g, ok := found.(*codeGrant)
	challenge := sha256.Sum256([]byte(r.FormValue("code_verifier")))
	if !ok || r.FormValue("redirect_uri") != g.request.Get("redirect_uri") || g.request.Get("code_challenge_method") != "S256" ||
		g.request.Get("code_challenge") != base64.RawURLEncoding.EncodeToString(challenge[:]) {
		return claims{"error": "invalid_grant"}
	}
	all := claims{"iss": p.url, "aud": g.request.Get("client_id"), "nonce": g.request.Get("nonce"), "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(all, g.idToken)
	payload, _ := json.Marshal(all)
	signed := base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"RS256"}`)) + "." + base64.RawURLEncoding.EncodeToString(payload)
	digest, key := sha256.Sum256([]byte(signed)), p.key
	if g.key != nil {
		key = g.key
	}
	signature, _ := rsa.SignPKCS1v15(nil, key, crypto.SHA256, digest[:])
	access := rand.Text()
	p.accessTokens.Store("Bearer "+access, g)
	return claims{"token_type": "Bearer", "access_token": access, "id_token": signed + "." + base64.RawURLEncoding.EncodeToString(signature)}
}
