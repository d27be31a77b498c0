package web

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"

	"github.com/mitten/mitten/internal/secrets/redact"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/tool"
)

const maxServiceReply = 2 << 20

// endpoint is one URL of a service that answers in JSON.
type endpoint struct {
	url url.URL
	// setting is the config key that names the URL.
	setting string
}

type reply struct {
	status int
	header http.Header
	body   []byte
}

// get never follows a redirect, which would take a key along, nor asks a
// listener inside the sandbox, which would learn it.
func (e endpoint) get(ctx context.Context, call *scope.Call, parameters url.Values, header http.Header) (reply, error) {
	transport, err := outside(call)
	if err != nil {
		return reply{}, err
	}
	u, query := e.url, e.url.Query()
	maps.Copy(query, parameters)
	u.RawQuery = query.Encode()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return reply{}, failure(ctx, u.Host, err)
	}
	request.Header = http.Header{"Accept": {"application/json"}, "Accept-Encoding": {"gzip"}, "User-Agent": {userAgent}}
	maps.Copy(request.Header, header)
	client := http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	response, err := client.Do(request)
	if err != nil {
		return reply{}, failure(ctx, u.Host, err)
	}
	defer response.Body.Close()
	if response.StatusCode/100 == 3 {
		return reply{}, tool.Errorf(tool.Failed, "%s answered with a redirect, which is not followed", u.Host).
			WithHint("set %s to the service's final URL", e.setting)
	}
	body, more, err := readBody(response, maxServiceReply)
	if err != nil {
		return reply{}, failure(ctx, u.Host, err)
	}
	if more {
		return reply{}, e.malformed("is over 2 MiB")
	}
	return reply{response.StatusCode, response.Header, body}, nil
}

func (e endpoint) decode(r reply, into any) error {
	if !bytes.HasPrefix(bytes.TrimSpace(r.body), []byte("{")) || json.Unmarshal(r.body, into) != nil {
		return e.malformed("is not the expected JSON")
	}
	return nil
}

func (e endpoint) malformed(how string) error {
	return tool.Errorf(tool.Failed, "the reply from %s %s", e.url.Host, how).WithHint("check %s", e.setting)
}

// refused words a status other than 200, with the service's own reason.
func (e endpoint) refused(status int, reason string) *tool.Error {
	err := tool.Errorf(tool.Failed, "%s answered %d: %.300s", e.url.Host, status, cmp.Or(reason, http.StatusText(status)))
	if status >= 500 {
		return err.WithHint("the fault is the service's: try again later")
	}
	return err.WithHint("check the arguments, and %s", e.setting)
}

// conceal removes a key that a service has echoed.
func conceal(text, key string) string {
	return redact.New(redact.Pair{Value: key, With: "[redacted]"}).String(text)
}
