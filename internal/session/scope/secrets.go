package scope

import (
	"bytes"
	"context"
	"slices"

	"github.com/mitten/mitten/internal/gateway"
	"github.com/mitten/mitten/internal/secrets/redact"
	"github.com/mitten/mitten/tool"
)

// Resolve fetches the session's secrets unless it has them, after which
// Redactor knows them all. Its errors are of type *tool.Error.
func (s *Scope) Resolve(ctx context.Context) ([]gateway.Secret, error) {
	resolved, err := s.Secrets.Resolve(ctx)
	if err != nil {
		return nil, tool.Errorf(tool.Unavailable, "%v", err)
	}
	return slices.Concat(s.options.Secrets, resolved), nil
}

// Redactor replaces the session's real values. It is nil if there are none.
func (s *Scope) Redactor() *redact.Redactor { return s.Secrets.Redactor() }

// CheckContent refuses content for a file that holds a secret's placeholder, or
// what its value was redacted to. Either would take the place of the value.
func (s *Scope) CheckContent(ctx context.Context, data []byte) error {
	secrets, err := s.Resolve(ctx)
	if err != nil {
		return err
	}
	for _, secret := range secrets {
		if bytes.Contains(data, []byte(secret.Placeholder)) {
			return tool.Errorf(tool.InvalidArguments, "the text holds the placeholder of the secret %s, which is worthless after this session; nothing was written", secret.Name).
				WithHint("have the file refer to the variable %s instead", secret.Name)
		}
	}
	if marker := s.Redactor().Marker(data); marker != "" {
		return tool.Errorf(tool.InvalidArguments, "the text holds %s, which stands for a secret's value in what you are shown; nothing was written", marker).
			WithHint("files hold the real value, and writing this would destroy it; change the text around it with fs:str_replace, leaving it out of old_str and new_str")
	}
	return nil
}

// Gateway returns the way out for tools that connect from the supervisor. It
// has the sandbox's rules and placeholders. Its errors are of type *tool.Error.
func (s *Scope) Gateway() (*gateway.Gateway, error) {
	// In a call this does not wait: the call path has resolved them.
	secrets, err := s.Resolve(context.Background())
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, errClosed
	}
	if s.gateway == nil {
		if s.gateway, err = gateway.New(gateway.Options{Network: s.Policy.Network, Hosts: s.Policy.Hosts, Secrets: secrets, Opened: s.options.Opened, Owner: s.options.Owner}); err != nil {
			return nil, tool.Errorf(tool.Unavailable, "%v", err)
		}
	}
	return s.gateway, nil
}
