package guardrail

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"
)

// service is a guardrail behind a URL. The operator chose it, so it is reached
// directly, and not under the policy's network list.
type service struct {
	url    string
	client *http.Client
}

func newService(address string) *service {
	return &service{url: address, client: &http.Client{
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, IdleConnTimeout: time.Minute},
		// A redirect would hand the call's arguments, and the decision, to another party.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

func (s *service) ask(ctx context.Context, request []byte) ([]byte, error) {
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url, bytes.NewReader(request))
	if err != nil {
		return nil, unreachable(err)
	}
	post.Header.Set("Content-Type", "application/json")
	// Asking twice does no harm. This key, which is not sent, lets net/http try
	// again when the server has just closed an idle connection.
	post.Header["Idempotency-Key"] = nil
	response, err := s.client.Do(post)
	if err != nil {
		return nil, unreachable(err)
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return nil, fmt.Errorf("the guardrail answered with status %d; guardrail.url must answer a POST with 200, and no redirect is followed", response.StatusCode)
	}
	answer, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer+1))
	if err != nil {
		return nil, unreachable(err)
	}
	if len(answer) > maxAnswer {
		return nil, errOversize
	}
	return answer, nil
}

// unreachable leaves out the URL, which may hold a key.
func unreachable(err error) error {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	return fmt.Errorf("the guardrail cannot be reached: %w; check guardrail.url, and that the service runs", err)
}

func (s *service) close() error {
	s.client.CloseIdleConnections()
	return nil
}
