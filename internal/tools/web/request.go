package web

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

const (
	maxRequestHeaders = 64 << 10
	methods           = "GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS"
)

type fetchInput struct {
	URL     string            `json:"url" jsonschema:"An http or https URL."`
	Method  string            `json:"method,omitempty" jsonschema:"GET, HEAD, POST, PUT, PATCH, DELETE or OPTIONS. Default: GET, or POST with a body."`
	Headers map[string]string `json:"headers,omitempty" jsonschema:"Request headers. They do not follow a redirect to another origin."`
	Body    string            `json:"body,omitempty" jsonschema:"The request's body, at most 8 MiB."`
	Raw     bool              `json:"raw,omitempty" jsonschema:"Return the source of an HTML page, not its readable text."`
	Charset string            `json:"charset,omitempty" jsonschema:"The reply's charset, such as windows-1252, where it names none or a wrong one."`
}

func (in fetchInput) request(ctx context.Context) (*http.Request, error) {
	u, err := parseURL(in.URL)
	if err != nil {
		return nil, invalid("%v", err).WithHint("give a whole URL, such as https://example.com/page")
	}
	method := cmp.Or(strings.ToUpper(in.Method), http.MethodGet)
	if in.Method == "" && in.Body != "" {
		method = http.MethodPost
	}
	if !slices.Contains(strings.Split(methods, ", "), method) {
		return nil, invalid("the method %.40q is not supported", in.Method).WithHint("use one of %s", methods)
	}
	if in.Charset != "" && !isCharset(in.Charset) {
		return nil, invalid("%.60q is not a supported charset", in.Charset).WithHint("give a name such as windows-1252, Shift_JIS or GBK")
	}
	if len(in.Body) > maxBody {
		return nil, invalid("body has %d bytes, and the limit is %d", len(in.Body), maxBody).
			WithHint("send a file with curl, through system:shell")
	}
	request, err := http.NewRequestWithContext(ctx, method, u.String(), strings.NewReader(in.Body))
	if err != nil {
		return nil, invalid("the URL is malformed: %.200v", withoutURL(err))
	}
	request.Header.Set("User-Agent", userAgent)
	request.Header.Set("Accept", "*/*")
	request.Header.Set("Accept-Encoding", "gzip")
	if json.Valid([]byte(in.Body)) {
		request.Header.Set("Content-Type", "application/json")
	} else if in.Body != "" {
		request.Header.Set("Content-Type", "text/plain; charset=utf-8")
	}
	return request, setHeaders(request.Header, in.Headers)
}

func setHeaders(header http.Header, given map[string]string) error {
	size := 0
	for _, name := range slices.Sorted(maps.Keys(given)) {
		value := given[name]
		switch size += len(name) + len(value); {
		case size > maxRequestHeaders:
			return invalid("headers take more than %d bytes", maxRequestHeaders).WithHint("send long data as body")
		case !httpguts.ValidHeaderFieldName(name):
			return invalid("%.80q is not a header's name", name).WithHint("a name is letters, digits and hyphens, with no colon")
		case !httpguts.ValidHeaderFieldValue(value):
			return invalid("the header %.80s holds a line break or another control character", name).
				WithHint("give each header as an entry of its own, on one line")
		case framesRequest(name):
			return invalid("the header %.80s cannot be set", name).WithHint("leave it out: it follows from url and body")
		}
		header.Set(name, value)
	}
	return nil
}

// framesRequest reports whether a header decides where a request goes or where
// it ends. Setting one could reach a site that the policy does not name.
func framesRequest(name string) bool {
	return slices.Contains(strings.Fields("host content-length transfer-encoding trailer te connection upgrade proxy-authorization proxy-connection"), strings.ToLower(name))
}
