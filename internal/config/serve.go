package config

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/mitten/mitten/internal/yamlfile"
	"github.com/mitten/mitten/policy"
)

// Serve holds the settings of mitten serve. A zero field stands for its default.
type Serve struct {
	// Listen is HOST:PORT, or unix:PATH.
	Listen string `yaml:"listen"`
	TLS    TLS    `yaml:"tls"`
	// AllowPlainHTTP lets it listen off loopback without TLS.
	AllowPlainHTTP bool `yaml:"allow_plain_http"`
	// Hosts are the names, beside localhost, by which plain HTTP may reach it.
	Hosts []string `yaml:"hosts"`
	// URL is where clients reach it, and so how the links to published ports begin.
	URL string `yaml:"url"`
	// PortsDomain has a wildcard that leads here, beneath which each published port gets a name.
	PortsDomain string `yaml:"ports_domain"`
	// LinkLifetime is how long such a link lasts.
	LinkLifetime time.Duration `yaml:"link_lifetime"`
	Folders      []Folder      `yaml:"folders"`
	// Images holds globs over the images that clients may name.
	Images []string `yaml:"images"`
	Quotas Quotas   `yaml:"quotas"`
	// Drain is how long a shutdown waits for running calls.
	Drain time.Duration `yaml:"drain"`
	// E2B also answers E2B's API. E2BPublicPorts lets its sandboxes' ports be reached with no credential.
	E2B            bool `yaml:"e2b"`
	E2BPublicPorts bool `yaml:"e2b_public_ports"`
	// OIDC, unless nil, lets people sign in to the console. Only mitten-cluster can.
	OIDC *OIDC `yaml:"oidc"`
}

var globEscaper = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, "{", `\{`)

// TLS names a certificate chain and its key, as PEM files.
type TLS struct {
	Cert string `yaml:"cert"`
	Key  string `yaml:"key"`
}

// Folder is a host folder that sessions may use as their workspace.
type Folder struct {
	Path string `yaml:"path"`
	// Users holds names, or * for everyone.
	Users []string `yaml:"users"`
}

// Quotas bound each user.
type Quotas struct {
	Sessions          int  `yaml:"sessions"`
	ConcurrentCalls   int  `yaml:"concurrent_calls"`
	QueuedCalls       int  `yaml:"queued_calls"`
	Checkpoints       int  `yaml:"checkpoints"`
	RequestsPerSecond int  `yaml:"requests_per_second"`
	Disk              Size `yaml:"disk"`
}

// Size is a number of bytes, written with its unit.
type Size policy.Size

// UnmarshalText reads a size such as 10GiB.
func (s *Size) UnmarshalText(text []byte) error {
	size, err := policy.ParseSize(string(text))
	*s = Size(size)
	return err
}

func (s Serve) check(node *yaml.Node) error {
	if node == nil {
		return nil
	}
	if (s.TLS.Cert == "") != (s.TLS.Key == "") {
		return atKey(node, "tls", errors.New("serve.tls: give both cert and key"))
	}
	for _, host := range s.Hosts {
		if !isWord(host) || strings.ContainsAny(host, ":/*") {
			return atKey(node, "hosts", fmt.Errorf("serve.hosts: %q is not a host's name; write it alone, as in mitten.example.com", host))
		}
	}
	if u, err := url.Parse(s.URL); s.URL != "" && (err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil || strings.ContainsAny(s.URL, "?#")) {
		return atKey(node, "url", errors.New("serve.url: write the server's address alone, as in https://mitten.example.com"))
	}
	if s.PortsDomain != "" && (!isWord(s.PortsDomain) || strings.ContainsAny(s.PortsDomain, ":/*") || strings.Trim(s.PortsDomain, ".") != s.PortsDomain) {
		return atKey(node, "ports_domain", fmt.Errorf("serve.ports_domain: %q is not a domain; write it alone, as in ports.example.net", s.PortsDomain))
	}
	for i, folder := range s.Folders {
		if folder.Path == "" || len(folder.Users) == 0 {
			return yamlfile.At(yamlfile.Find(node, "folders").Content[i], errors.New(`serve.folders: give a path, and its users; ["*"] stands for everyone`))
		}
	}
	for _, quota := range []struct {
		key   string
		value int
	}{
		{"sessions", s.Quotas.Sessions}, {"concurrent_calls", s.Quotas.ConcurrentCalls},
		{"queued_calls", s.Quotas.QueuedCalls}, {"checkpoints", s.Quotas.Checkpoints},
		{"requests_per_second", s.Quotas.RequestsPerSecond}, {"disk", int(s.Quotas.Disk)},
	} {
		if value := yamlfile.Find(node, "quotas", quota.key); value != nil && quota.value < 1 {
			return yamlfile.At(value, fmt.Errorf("serve.quotas.%s: give a number above zero, or leave it out for the default", quota.key))
		}
	}
	return s.checkOIDC(node)
}
