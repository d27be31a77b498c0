package e2b

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"strings"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/store"
)

// The headers of a sandbox's two credentials: one for its commands and files, and one for its ports.
const accessHeader, trafficHeader = "X-Access-Token", "E2b-Traffic-Access-Token"

func (a *API) checkKey(r *http.Request) (store.Token, error) {
	key := r.Header.Get("X-Api-Key")
	if key == "" {
		return store.Token{}, status(connect.CodeUnauthenticated, "send a Mitten token as X-API-Key; the operator makes one with mitten token create")
	}
	return a.host.Verify(r.Context(), key)
}

// credential derives one of a sandbox's from the token that asked for it. So it needs no storage, and ends with that token.
func credential(t store.Token, session, header string) string {
	mac := hmac.New(sha256.New, []byte(t.Hash))
	mac.Write([]byte(header + " " + session))
	return t.ID + "_" + hex.EncodeToString(mac.Sum(nil))
}

// checkAccess returns the token from which a request's credential for a sandbox's port comes.
func (a *API) checkAccess(r *http.Request, found record, port int) (store.Token, error) {
	header := accessHeader
	// The SDKs send only the traffic token with their requests about contexts.
	if port != envdPort && (port != interpreterPort || r.Header.Get(accessHeader) == "" && strings.HasPrefix(r.URL.Path, "/contexts")) {
		header = trafficHeader
	}
	given := r.Header.Get(header)
	id, _, _ := strings.Cut(given, "_")
	t, err := a.host.VerifyID(r.Context(), id)
	if err != nil && connect.CodeOf(err) != connect.CodeUnauthenticated {
		return t, err
	} else if t.User != found.User || !hmac.Equal([]byte(given), []byte(credential(t, found.ID, header))) {
		return t, status(connect.CodeUnauthenticated, "send this sandbox's token in the header %s", header)
	}
	return t, err
}
