package gateway

import (
	"encoding/base64"
	"errors"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/mitten/mitten/internal/secrets/redact"
	"github.com/mitten/mitten/policy"
)

// Secret is a value that a sandbox may use and never see.
type Secret struct {
	Name, Value, Placeholder string
	// Hosts get the value in place of the placeholder. The network policy must
	// allow them too. Here, [policy.WebPorts] means any port.
	Hosts []policy.Destination
	// ReadOnly keeps it out of every request but those that fetch, so that a mirror's token cannot publish.
	ReadOnly bool
}

type secret struct {
	name, value, placeholder string
	hosts                    rules
	readOnly                 bool
	after                    string
}

func newSecret(s Secret) (secret, error) {
	switch {
	case len(s.Hosts) == 0:
		return secret{}, errors.New("it has no hosts; list those that may receive it")
	case s.Value == "" || s.Placeholder == "":
		return secret{}, errors.New("it needs a value and a placeholder")
	case !httpguts.ValidHeaderFieldValue(s.Value):
		return secret{}, errors.New("its value holds a line break or a control character, which no HTTP header can carry")
	}
	hosts, err := newRules(s.Hosts)
	for i := range hosts {
		if hosts[i].Port == policy.WebPorts {
			hosts[i].Port = policy.AnyPort
		}
	}
	return secret{name: s.Name, value: s.Value, placeholder: s.Placeholder, hosts: hosts, readOnly: s.ReadOnly}, err
}

func (g *Gateway) secretsFor(t Target) []secret {
	return slices.DeleteFunc(slices.Clone(g.secrets), func(s secret) bool { return !s.hosts.cover(t) })
}

// pairs covers every secret, since one host may know another's.
func (g *Gateway) pairs() []redact.Pair {
	var pairs []redact.Pair
	for _, s := range g.secrets {
		pairs = append(pairs, redact.Pair{Value: s.value, With: s.placeholder})
	}
	return pairs
}

// basicCredentials decodes a header value of the Basic scheme.
func basicCredentials(value string) (encoded, plain string, ok bool) {
	scheme, encoded, _ := strings.Cut(value, " ")
	if !strings.EqualFold(scheme, "Basic") {
		return "", "", false
	}
	encoded = strings.TrimSpace(encoded)
	decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "="))
	return encoded, string(decoded), err == nil
}

// substitute puts the real values into header. It returns each Basic
// credential that it made, paired with the one that the client sent.
func substitute(header http.Header, secrets []secret) (made []redact.Pair) {
	var swaps []string
	for _, s := range secrets {
		if s.after == "" {
			swaps = append(swaps, s.placeholder, s.value)
		}
	}
	replacer := strings.NewReplacer(swaps...)
	for _, values := range header {
		for i, value := range values {
			values[i] = replacer.Replace(value)
			sent, plain, ok := basicCredentials(value)
			if filled := replacer.Replace(plain); ok && filled != plain {
				encoded := base64.StdEncoding.EncodeToString([]byte(filled))
				values[i] = "Basic " + encoded
				// Each pair costs memory, and the sandbox chooses how many and how long.
				// Without one, the value inside the credential is redacted all the same.
				if len(made) < 2 && len(encoded) <= 4096 {
					made = append(made, redact.Pair{Value: encoded, With: sent})
				}
			}
		}
	}
	return made
}

// substitutePath puts each real value at its own place alone. Elsewhere a server could take it for a name, and reply with it respelt.
func substitutePath(u *url.URL, secrets []secret) {
	for _, s := range secrets {
		if rest, found := strings.CutPrefix(u.EscapedPath(), s.after+s.placeholder); s.after != "" && found && (rest == "" || rest[0] == '/') {
			u.RawPath = s.after + s.value + rest
			u.Path, _ = url.PathUnescape(u.RawPath) // each piece comes from an escaped path
		}
	}
}

// inClear explains why a placeholder in a plain HTTP request is not replaced.
func inClear(t Target, secrets []secret, header http.Header) *Refusal {
	for _, s := range secrets {
		for _, values := range header {
			for _, value := range values {
				if _, plain, _ := basicCredentials(value); strings.Contains(value, s.placeholder) || strings.Contains(plain, s.placeholder) {
					return &Refusal{
						Target: t.String(), Reason: "the secret " + s.name + " is never sent over plain HTTP",
						Hint: "use an https URL; secrets." + s.name + " applies to TLS connections alone",
					}
				}
			}
		}
	}
	return nil
}

// fetches reports whether a request only reads. Git fetches with a POST, and some servers let a header replace the method.
func fetches(req *http.Request) bool {
	for name := range req.Header {
		if strings.Contains(strings.ToLower(name), "method") {
			return false
		}
	}
	return req.Method == http.MethodGet || req.Method == http.MethodHead || req.Method == http.MethodPost && strings.HasSuffix(req.URL.Path, "/git-upload-pack")
}

// exchange makes one HTTPS request to t with the real values, and returns a
// reply or an error that holds none.
func (g *Gateway) exchange(via http.RoundTripper, req *http.Request, t Target, secrets []secret) (*http.Response, error) {
	redactor := g.redactor()
	// This hook runs before the caller's, which sees the same header.
	out := req.Clone(httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{
		Got1xxResponse: func(_ int, header textproto.MIMEHeader) error {
			redactHeader(redactor, http.Header(header))
			return nil
		},
	}))
	out.Trailer = req.Trailer // filled in only once the body has been read
	if out.Header == nil {
		out.Header = http.Header{}
	}
	askForReadable(out.Header)
	if !fetches(out) {
		secrets = slices.DeleteFunc(slices.Clone(secrets), func(s secret) bool { return s.readOnly })
	}
	substitutePath(out.URL, secrets)
	if made := substitute(out.Header, secrets); made != nil {
		redactor = redact.New(append(made, g.pairs()...)...)
	}
	reply, err := via.RoundTrip(out)
	if err != nil {
		return nil, redactError(redactor, unverified(t, err))
	}
	clean, err := redactReply(redactor, t, reply)
	if err != nil {
		reply.Body.Close()
		return nil, redactError(redactor, err)
	}
	clean.Request = req
	return clean, nil
}
