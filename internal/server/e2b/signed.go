package e2b

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/store"
)

// A signer is an access token, with which an SDK signs the URL of one file.
type signer struct{ session, tokenID, accessToken string }

func isSigned(r *http.Request) bool { return r.URL.Path == "/files" && r.URL.Query().Has("signature") }

func (a *API) serveSigned(w http.ResponseWriter, r *http.Request) {
	s, err := a.signerOf(r)
	var t store.Token
	if err == nil {
		t, err = a.host.VerifyID(r.Context(), s.tokenID)
	}
	var found record
	if err == nil {
		found, err = a.load(r.Context(), s.session)
	}
	if err != nil {
		a.refuse(w, r, err)
		return
	}
	a.serveOwner(w, r, t, found, envdPort)
}

// signerOf tries those of every running sandbox, since on a single address the URL does not name one.
func (a *API) signerOf(r *http.Request) (found signer, err error) {
	query, operation := r.URL.Query(), "write"
	if r.Method == http.MethodGet || r.Method == http.MethodHead {
		operation = "read"
	}
	before, after := query.Get("path")+":"+operation+":"+query.Get("username")+":", ""
	if expires := query.Get("signature_expiration"); expires != "" {
		if at, err := strconv.ParseInt(expires, 10, 64); err != nil || at < time.Now().Unix() {
			return found, status(connect.CodeUnauthenticated, "the signature has expired")
		}
		after = ":" + expires
	}
	given := []byte(query.Get("signature"))
	for _, states := range a.running.Range {
		v, ok := states.(*sync.Map).Load(reflect.TypeFor[visits]())
		if !ok {
			continue
		}
		for _, s := range v.(*visits).signers.Range {
			sum := sha256.Sum256([]byte(before + s.(signer).accessToken + after))
			// A colon in the user would let the same text stand for another path.
			if hmac.Equal(given, []byte("v1_"+base64.RawStdEncoding.EncodeToString(sum[:]))) && !strings.Contains(query.Get("username"), ":") {
				return s.(signer), nil
			}
		}
	}
	return found, status(connect.CodeUnauthenticated, "the signature is not one for this file of a running sandbox")
}
