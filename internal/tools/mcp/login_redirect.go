package mcp

import (
	"bufio"
	"cmp"
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"

	"github.com/mitten/mitten/internal/display"
)

// consentTimeout is how long a person has to finish in the browser.
const consentTimeout = 10 * time.Minute

// Person is whoever logs in: they read Out, and may paste lines into In.
type Person struct {
	In  io.Reader
	Out io.Writer
}

// redirect is where the browser brings the code, on the loopback.
type redirect struct {
	net.Listener
	url *url.URL
}

// listenForRedirect takes a free port, unless the config gave an address.
func listenForRedirect(given string) (*redirect, error) {
	u, _ := url.Parse(cmp.Or(given, "http://127.0.0.1:0/callback")) // Check has parsed it
	listener, err := net.Listen("tcp", strings.Replace(u.Host, "localhost", "127.0.0.1", 1))
	if err != nil {
		return nil, fmt.Errorf("cannot wait for the browser: %w", err)
	}
	if given == "" {
		u.Host = listener.Addr().String()
	}
	return &redirect{listener, u}, nil
}

// await shows the page's address, and returns the answer that the browser brings or the person pastes.
// One without this login's state is turned away, so no other page or program can end the wait.
func (r *redirect) await(ctx context.Context, page *url.URL, person Person) (*auth.AuthorizationResult, error) {
	answers := make(chan url.Values, 1)
	offer := func(u *url.URL) bool {
		if subtle.ConstantTimeCompare([]byte(u.Query().Get("state")), []byte(lastValue(page, "state"))) == 0 {
			return false
		}
		select {
		case answers <- u.Query():
		default:
		}
		return true
	}
	server := &http.Server{ReadHeaderTimeout: oauthTimeout, Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if offer(req.URL) {
			fmt.Fprintln(w, "Mitten has the answer. Close this page, and see the terminal for the outcome.")
		} else {
			http.Error(w, "This is not the login that Mitten waits for.", http.StatusBadRequest)
		}
	})}
	go func() { _ = server.Serve(r) }()
	defer func() {
		// Long enough for the browser to get its page, though it may also hold a connection that it never uses.
		closing, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_ = server.Shutdown(closing)
	}()

	fmt.Fprintf(person.Out, "Open this address in a browser:\n\n  %s\n\n"+
		"If the browser is on another machine, it ends at a page that does not load. Paste that page's address here.\n", display.ForTerminal(page.String(), ""))
	go func() {
		for lines := bufio.NewScanner(person.In); lines.Scan(); {
			line := strings.TrimSpace(lines.Text())
			if u, err := url.Parse(line); err == nil && offer(u) {
				return
			} else if line != "" {
				fmt.Fprintf(person.Out, "That is not this login's answer. Paste the whole address, which starts with %s\n", r.url)
			}
		}
	}()

	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-time.After(consentTimeout):
		return nil, fmt.Errorf("no answer came within %v", consentTimeout)
	case answer := <-answers:
		if answer.Has("error") {
			return nil, fmt.Errorf("the authorization server answered %s %s", answer.Get("error"), answer.Get("error_description"))
		} else if answer.Get("code") == "" {
			return nil, errors.New("the answer holds no code")
		}
		return &auth.AuthorizationResult{Code: answer.Get("code"), State: answer.Get("state"), Iss: answer.Get("iss")}, nil
	}
}

// lastValue returns a parameter that the SDK added, and not one that the endpoint's own address came with.
func lastValue(page *url.URL, name string) string {
	values := page.Query()[name]
	if len(values) == 0 {
		return ""
	}
	return values[len(values)-1]
}
