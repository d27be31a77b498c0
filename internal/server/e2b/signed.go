package e2b

import (
	"cmp"
	"context"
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

// serveSigned is given the sandbox's id only if the host name has it.
func (a *API) serveSigned(w http.ResponseWriter, r *http.Request, id string) {
	s, err := a.signerOf(r, id)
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

var errSignature = status(connect.CodeUnauthenticated, "the signature is not one for this file of a running sandbox")

// signerOf tries those of every running sandbox, since on a single address the URL does not name one.
func (a *API) signerOf(r *http.Request, id string) (found signer, err error) {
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
	// A colon in the user would let the same text stand for another path.
	if strings.Contains(query.Get("username"), ":") {
		return found, errSignature
	}
	given := []byte(query.Get("signature"))
	signed := func(s signer) bool {
		sum := sha256.Sum256([]byte(before + s.accessToken + after))
		return hmac.Equal(given, []byte("v1_"+base64.RawStdEncoding.EncodeToString(sum[:])))
	}
	for _, states := range a.running.Range {
		v, ok := states.(*sync.Map).Load(reflect.TypeFor[visits]())
		if !ok {
			continue
		}
		for _, s := range v.(*visits).signers.Range {
			if signed(s.(signer)) {
				return s.(signer), nil
			}
		}
	}
	return a.signerElsewhere(r.Context(), id, signed)
}

// signerElsewhere is for a sandbox that runs on another replica of a cluster, or did.
func (a *API) signerElsewhere(ctx context.Context, id string, signed func(signer) bool) (signer, error) {
	if id == "" {
		return signer{}, cmp.Or(a.host.Seek(ctx), errSignature)
	}
	found, err := a.load(ctx, id)
	if connect.CodeOf(err) == connect.CodeNotFound {
		return signer{}, errSignature
	} else if err != nil {
		return signer{}, err
	}
	tokens, err := a.host.Signers(ctx, found.Session)
	for _, t := range tokens {
		if s := signerFor(t, found.ID); signed(s) {
			return s, nil
		}
	}
	return signer{}, cmp.Or(err, errSignature)
}

func signerFor(t store.Token, session string) signer {
	return signer{session, t.ID, credential(t, session, accessHeader)}
}
