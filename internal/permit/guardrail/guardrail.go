// Package guardrail asks a program or a service whether a call may run. Its
// request and its answer are DeerFlow's.
package guardrail

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/yamlfile"
)

const (
	defaultTimeout = 10 * time.Second
	maxAnswer      = 64 << 10
)

// Request describes one call.
type Request struct {
	ToolName   string          `json:"tool_name"`
	ToolInput  json.RawMessage `json:"tool_input"`
	UserID     string          `json:"user_id"`
	ThreadID   string          `json:"thread_id"`
	ToolCallID string          `json:"tool_call_id"`
	Timestamp  time.Time       `json:"timestamp"`
}

// Decision is a guardrail's answer.
type Decision struct {
	Allow   bool     `json:"allow"`
	Reasons []Reason `json:"reasons,omitempty"`
}

// Reason says why a guardrail decided as it did.
type Reason struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

// Guardrail judges calls. An error must be taken as a denial.
type Guardrail interface {
	Check(context.Context, Request) (Decision, error)
}

// Config is the guardrail block of the config. It has a command or a URL.
type Config struct {
	Command []string `yaml:"command"`
	URL     string   `yaml:"url"`
	// Timeout bounds one check. Zero means ten seconds.
	Timeout time.Duration `yaml:"timeout"`
	// Dir is where the relative paths of Command start.
	Dir string
	// Hidden are files that Command cannot read, even among the system's.
	Hidden []string
}

// IsZero reports whether c names no guardrail.
func (c Config) IsZero() bool { return c.Command == nil && c.URL == "" }

// Validate reports what keeps c from being a guardrail. It reads no file.
func (c Config) Validate() error {
	// The URL is not repeated, since its query may hold a key.
	u, err := url.Parse(c.URL)
	switch {
	case (c.Command == nil) == (c.URL == ""):
		return errors.New("give exactly one of command and url")
	case c.Command != nil && (len(c.Command) == 0 || c.Command[0] == ""):
		return errors.New("command must name a program and its arguments, as in [python3, check.py]")
	case c.URL != "" && (err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == ""):
		return errors.New("url must be a whole URL, such as https://guard.example.com/check")
	}
	return nil
}

// judge carries a request to a guardrail, and returns its answer.
type judge interface {
	ask(ctx context.Context, request []byte) ([]byte, error)
	close() error
}

// Checker is the guardrail that a [Config] names. It is safe for concurrent use.
type Checker struct {
	judge   judge
	timeout time.Duration
}

// New returns c's guardrail, or nil if c names none. It starts nothing yet.
func New(c Config, options box.Options) (*Checker, error) {
	if c.IsZero() {
		return nil, nil
	}
	err := c.Validate()
	checker := &Checker{timeout: cmp.Or(max(c.Timeout, 0), defaultTimeout)}
	if err == nil && c.URL != "" {
		checker.judge = newService(c.URL)
	} else if err == nil {
		checker.judge, err = newCommand(c, options)
	}
	if err != nil {
		return nil, fmt.Errorf("guardrail: %w", err)
	}
	return checker, nil
}

// Check asks about one call. Anything but a clear answer in time is an error.
func (c *Checker) Check(ctx context.Context, r Request) (Decision, error) {
	if len(r.ToolInput) == 0 {
		r.ToolInput = json.RawMessage("{}")
	}
	request, err := yamlfile.JSON(r) // a guardrail that searches the text must find && and > as they are
	if err != nil {
		return Decision{}, fmt.Errorf("the call cannot be put to the guardrail: %w", err)
	}
	bounded, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	answer, err := c.judge.ask(bounded, append(request, '\n'))
	switch {
	case ctx.Err() != nil:
		return Decision{}, ctx.Err()
	case err != nil && bounded.Err() != nil:
		return Decision{}, fmt.Errorf("the guardrail gave no answer in %v; repair it, or raise guardrail.timeout", c.timeout)
	case err != nil:
		return Decision{}, err
	}
	decision, err := parse(answer)
	if err != nil {
		return Decision{}, fmt.Errorf(`the guardrail's answer %w; it must be one object such as {"allow": true}`, err)
	}
	return decision, nil
}

// Close ends the guardrail's sandbox or connections. A nil Checker has none.
func (c *Checker) Close() error {
	if c == nil {
		return nil
	}
	return c.judge.close()
}

var errOversize = fmt.Errorf("the guardrail's answer is over %d KiB; have it give only its decision", maxAnswer>>10)

// parse walks the keys itself: json.Unmarshal would take "Allow" for "allow",
// and let a second one overrule the first.
func parse(answer []byte) (d Decision, err error) {
	answer = bytes.TrimPrefix(answer, []byte("\ufeff"))
	decoder := json.NewDecoder(bytes.NewReader(answer))
	if first, _ := decoder.Token(); !json.Valid(answer) || first != json.Delim('{') {
		return d, errors.New("is not a JSON object")
	}
	decided := false
	for decoder.More() {
		key, _ := decoder.Token()
		var value json.RawMessage
		_ = decoder.Decode(&value) // The whole is valid.
		switch text := string(value); {
		case key == "allow" && decided:
			return d, errors.New("has allow twice")
		case key == "allow" && text != "true" && text != "false":
			return d, errors.New("has an allow that is neither true nor false")
		case key == "allow":
			d.Allow, decided = text == "true", true
		case key == "reasons" && json.Unmarshal(value, &d.Reasons) != nil:
			return d, errors.New("has reasons that are not a list of {code, message}")
		}
	}
	if !decided {
		return d, errors.New("has no allow")
	}
	return d, nil
}
