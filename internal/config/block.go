package config

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/mitten/mitten/internal/yamlfile"
	"github.com/mitten/mitten/policy"
)

// Block is a policy that a file adds to instead of replacing: lists and pins
// add up, and each scalar, flag and limit that the file gives takes over.
type Block struct{ policy.Policy }

// UnmarshalYAML lays a policy block over b.
func (b *Block) UnmarshalYAML(node *yaml.Node) error {
	if dir := yamlfile.Find(node, "workspace"); dir != nil {
		return yamlfile.At(dir, errors.New("a policy file does not choose the workspace; use --workspace DIR, or workspace: read at the top of the config"))
	}
	old, p := b.Policy, b.Policy
	if err := p.UnmarshalYAML(node); err != nil {
		return err
	}
	p.ReadPaths = union(old.ReadPaths, p.ReadPaths)
	p.WritePaths = union(old.WritePaths, p.WritePaths)
	p.ExecPaths = union(old.ExecPaths, p.ExecPaths)
	p.HiddenPaths = union(old.HiddenPaths, p.HiddenPaths)
	p.EnvPassthrough = union(old.EnvPassthrough, p.EnvPassthrough)
	if len(old.Hosts) > 0 {
		pins := maps.Clone(old.Hosts)
		maps.Copy(pins, p.Hosts)
		p.Hosts = pins
	}
	if network := yamlfile.Find(node, "network"); network != nil && network.Kind != yaml.ScalarNode {
		p.Network.Full = p.Network.Full || old.Network.Full
		p.Network.Allow = union(old.Network.Allow, p.Network.Allow)
	}
	// A bound that the file states wins over the one it leaves unsaid.
	switch timeout, most := yamlfile.Find(node, "timeout"), yamlfile.Find(node, "max_timeout"); {
	case timeout != nil && most == nil:
		p = p.WithTimeout(p.Timeout)
	case timeout == nil && p.MaxTimeout > 0:
		p.Timeout = min(p.Timeout, p.MaxTimeout)
	}
	if err := p.Validate(); err != nil {
		// Validate's errors start with the key at fault, which gives the line.
		key, _, _ := strings.Cut(err.Error(), ":")
		if value := yamlfile.Find(node, strings.Split(key, ".")...); value != nil {
			return yamlfile.At(value, err)
		}
		return err
	}
	b.Policy = p
	return nil
}

// union returns a new list: a, then what b adds to it.
func union[T comparable](a, b []T) []T {
	seen := map[T]bool{}
	return slices.DeleteFunc(slices.Concat(a, b), func(item T) bool {
		repeated := seen[item]
		seen[item] = true
		return repeated
	})
}
