package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/mitten/mitten/internal/secrets"
	"github.com/mitten/mitten/internal/yamlfile"
)

// Secret is one entry under secrets. It has exactly one source.
type Secret struct {
	FromEnv     string   `yaml:"from_env"`
	FromFile    string   `yaml:"from_file"`
	FromCommand []string `yaml:"from_command"`
	// Hosts may receive the value. They are written as in policy.network.
	Hosts []string `yaml:"hosts"`
}

// Web holds whole URLs that replace the services behind web:search and weather:get.
type Web struct {
	SearchURL    string `yaml:"search_url"`
	GeocodingURL string `yaml:"geocoding_url"`
	ForecastURL  string `yaml:"forecast_url"`
}

// SecretSources returns the secrets in the order of their names. Relative paths
// start at the config file.
func SecretSources(c *Config) ([]secrets.Source, error) {
	var sources []secrets.Source
	for _, name := range slices.Sorted(maps.Keys(c.Secrets)) {
		source, _, err := c.source(name)
		if err != nil {
			return nil, err
		}
		sources = append(sources, source)
	}
	return sources, nil
}

// source also returns the key at fault, if the fault lies with one.
func (c *Config) source(name string) (_ secrets.Source, key string, err error) {
	if err := secrets.CheckName(name); err != nil {
		return secrets.Source{}, "", fmt.Errorf("secrets: %w", err)
	}
	entry := c.Secrets[name]
	s := secrets.Source{Name: name, Env: entry.FromEnv, File: entry.FromFile, Command: entry.FromCommand}
	given := slices.DeleteFunc([]bool{s.Env != "", s.File != "", s.Command != nil}, func(set bool) bool { return !set })
	switch {
	case len(given) != 1:
		err = errors.New("give exactly one of from_env, from_file and from_command")
	case s.Env != "":
		key, err = "from_env", secrets.CheckVariable(s.Env)
	case s.Command != nil && (len(s.Command) == 0 || s.Command[0] == ""):
		key, err = "from_command", errors.New("name a program and its arguments, as in [gh, auth, token]")
	default:
		s.Dir, err = filepath.Abs(filepath.Dir(c.Path))
		s.File = c.absolute(s.File)
	}
	if err == nil {
		key = "hosts"
		s.Hosts, err = secrets.ParseHosts(entry.Hosts)
	}
	if err != nil {
		return s, key, fmt.Errorf("secrets.%s: %w", name, err)
	}
	return s, "", nil
}

func (c *Config) checkSecrets(root *yaml.Node) error {
	for name, entry := range yamlfile.Pairs(yamlfile.Find(root, "secrets")) {
		if _, key, err := c.source(name.Value); err != nil {
			return yamlfile.At(cmp.Or(yamlfile.Find(entry, key), name), err)
		}
	}
	return nil
}

// checkURL does not repeat the URL, whose query may hold a key.
func checkURL(text string) error {
	u, err := url.Parse(text)
	if text != "" && (err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "") {
		return errors.New("expected a whole URL, such as https://api.example.com/v1/search")
	}
	return nil
}
