package config

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/bmatcuk/doublestar/v4"
	"go.yaml.in/yaml/v3"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/session/grant"
	"github.com/mitten/mitten/internal/yamlfile"
)

// Check refuses what a program has set in c, if a file could not hold it. It takes an empty choice for the default.
func Check(c *Config) error {
	filled, usual := *c, Default()
	filled.Workspace, filled.Isolation = cmp.Or(c.Workspace, usual.Workspace), cmp.Or(c.Isolation, usual.Isolation)
	filled.Shell.Unlisted = cmp.Or(c.Shell.Unlisted, usual.Shell.Unlisted)
	_, err := filled.checkValues()
	for _, t := range c.Tools {
		_, fault := t.check()
		err = cmp.Or(err, fault)
	}
	return err
}

// checkValues returns the first key at fault, with its error.
func (c *Config) checkValues() (key string, err error) {
	runtimeKey, runtimeErr := box.GVisor(c.GVisor).Check()
	machineKey, machineErr := box.MicroVM(c.MicroVM).Check()
	for _, result := range []struct {
		key string
		err error
	}{
		{"workspace", oneOf(c.Workspace, "write", "read")},
		{"isolation", CheckIsolation(c.Isolation)},
		{"gvisor." + runtimeKey, runtimeErr},
		{"microvm." + machineKey, machineErr},
		{"image", grant.CheckImage(c.Image)},
		{"serve.images", checkImagePatterns(c.Serve.Images)},
		{"enabled_tools", checkToolPatterns(c.EnabledTools)},
		{"shell.allow", checkCommands(c.Shell.Allow)},
		{"shell.unlisted", oneOf(c.Shell.Unlisted, "auto", "ask", "allow", "deny")},
		{"session.max_processes", notNegative(c.Session.MaxProcesses)},
		{"session.max_ports", notNegative(c.Session.MaxPorts)},
		{"web.search_url", checkURL(c.Web.SearchURL)},
		{"web.geocoding_url", checkURL(c.Web.GeocodingURL)},
		{"web.forecast_url", checkURL(c.Web.ForecastURL)},
	} {
		if result.err != nil {
			return result.key, fmt.Errorf("%s: %w", result.key, result.err)
		}
	}
	return "", nil
}

func (c *Config) check(root *yaml.Node) error {
	// The defaults pass, so a value that fails is in the file.
	if key, err := c.checkValues(); err != nil {
		return yamlfile.At(yamlfile.Find(root, strings.Split(key, ".")...), err)
	}
	if err := checkServers(yamlfile.Find(root, "mcp_servers"), c.MCPServers); err != nil {
		return err
	}
	if err := c.Serve.check(yamlfile.Find(root, "serve")); err != nil {
		return err
	}
	if err := c.Cluster.check(root); err != nil {
		return err
	}
	if err := c.checkOversight(root); err != nil {
		return err
	}
	return c.checkSecrets(root)
}

// CheckIsolation refuses every kind of sandbox that Mitten cannot build.
func CheckIsolation(kind string) error {
	return oneOf(kind, box.KindNames()...)
}

func oneOf(value string, choices ...string) error {
	if slices.Contains(choices, value) {
		return nil
	}
	last := len(choices) - 1
	return fmt.Errorf("%q is not %s or %s", value, strings.Join(choices[:last], ", "), choices[last])
}

func checkToolPatterns(patterns []string) error {
	for _, pattern := range patterns {
		if _, err := path.Match(pattern, ""); err != nil || !isWord(pattern) {
			return fmt.Errorf(`%q is not a tool's name or a glob such as "fs:*"`, pattern)
		}
	}
	return nil
}

func checkImagePatterns(patterns []string) error {
	for _, pattern := range patterns {
		if pattern == "" || !doublestar.ValidatePattern(pattern) || grant.CheckImage(pattern) != nil {
			return fmt.Errorf(`%.80q is not an image or a glob such as "registry.example.com/team/*"`, pattern)
		}
	}
	return nil
}

func checkCommands(names []string) error {
	for _, name := range names {
		if !isWord(name) {
			return fmt.Errorf("%q is not a command's name; list each program alone, without arguments", name)
		}
	}
	return nil
}

func isWord(text string) bool { return text != "" && !strings.ContainsFunc(text, unicode.IsSpace) }
