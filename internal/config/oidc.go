package config

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/mitten/mitten/internal/secrets"
	"github.com/mitten/mitten/internal/yamlfile"
)

// OIDC is the OpenID Connect provider through which people sign in to the console. A zero field stands for its default.
type OIDC struct {
	Issuer   string `yaml:"issuer"`
	ClientID string `yaml:"client_id"`
	// ClientSecretEnv names the variable with the secret, which no file that a sandbox might read should hold.
	ClientSecretEnv string `yaml:"client_secret_env"`
	// Scopes are asked for beside openid.
	Scopes      []string `yaml:"scopes"`
	UserClaim   string   `yaml:"user_claim"`
	GroupsClaim string   `yaml:"groups_claim"`
	// Lifetime is that of the token which a person gets.
	Lifetime  time.Duration `yaml:"lifetime"`
	Admins    People        `yaml:"admins"`
	Approvers People        `yaml:"approvers"`
	// Accounts gives the person with a subject at the provider a user of the operator's choice.
	Accounts map[string]string `yaml:"accounts"`
}

// People are those whose user claim is among Users, or who are in one of Groups.
type People struct {
	Users  []string `yaml:"users"`
	Groups []string `yaml:"groups"`
}

// IsSecure reports whether what is sent to a URL stays unread on its way.
func IsSecure(text string) bool {
	u, err := url.Parse(text)
	return err == nil && u.Hostname() != "" && u.User == nil && (u.Scheme == "https" || u.Scheme == "http" && IsLoopback(u))
}

func (s Serve) checkOIDC(serve *yaml.Node) error {
	if s.OIDC == nil {
		return nil
	} else if s.URL == "" {
		return atKey(serve, "oidc", errors.New("serve.oidc: also set serve.url, the address to which the provider sends people back"))
	}
	key, err := s.OIDC.check()
	if err == nil {
		return nil
	}
	node := yamlfile.Find(serve, "oidc", key)
	if node == nil {
		node = yamlfile.Find(serve, "oidc")
	}
	return yamlfile.At(node, fmt.Errorf("serve.oidc.%s: %w", key, err))
}

// check returns the first key at fault, with its error.
func (o *OIDC) check() (key string, err error) {
	admins, approvers := slices.Concat(o.Admins.Users, o.Admins.Groups), slices.Concat(o.Approvers.Users, o.Approvers.Groups)
	isPattern := func(entry string) bool { return entry == "" || strings.Contains(entry, "*") }
	errPattern := errors.New("write each user and group in full, as the provider spells it; there are no patterns")
	switch {
	case !IsSecure(o.Issuer) || strings.ContainsAny(o.Issuer, "?#"):
		return "issuer", errors.New("write the provider's address alone, with https unless it is on loopback, as in https://login.example.com")
	case o.ClientID == "":
		return "client_id", errors.New("give the id under which the provider knows Mitten")
	case o.ClientSecretEnv != "" && secrets.CheckVariable(o.ClientSecretEnv) != nil:
		return "client_secret_env", secrets.CheckVariable(o.ClientSecretEnv)
	case slices.ContainsFunc(o.Scopes, func(scope string) bool { return !isWord(scope) }):
		return "scopes", errors.New("write one scope in each entry, as in [email, groups]")
	case o.Lifetime < 0 || o.Lifetime > 24*time.Hour:
		return "lifetime", errors.New("give at most 24h; for longer, make a token with mitten token create")
	case slices.ContainsFunc(admins, isPattern):
		return "admins", errPattern
	case slices.ContainsFunc(approvers, isPattern):
		return "approvers", errPattern
	case len(admins)+len(approvers) == 0:
		return "approvers", errors.New("nobody could sign in: list users or groups here, or under admins")
	}
	users := slices.Sorted(maps.Values(o.Accounts))
	for i := 1; i < len(users); i++ {
		if users[i] == users[i-1] {
			return "accounts", fmt.Errorf("two people would be the user %.80q: give each a user of their own", users[i])
		}
	}
	return "", nil
}
