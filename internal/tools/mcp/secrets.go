package mcp

import (
	"os"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/gateway"
)

// withPlaceholders returns values with each reference replaced.
func withPlaceholders(values map[string]string, secrets []gateway.Secret) map[string]string {
	var pairs []string
	for _, secret := range secrets {
		pairs = append(pairs, config.SecretReference+secret.Name+")", secret.Placeholder)
	}
	replacer, filled := strings.NewReplacer(pairs...), map[string]string{}
	for name, value := range values {
		filled[name] = replacer.Replace(value)
	}
	return filled
}

// literalTokens lists the keys whose values look like tokens typed into the config.
func (s server) literalTokens() []string {
	const shortest = 8
	var keys []string
	for key, values := range map[string]map[string]string{"env": s.Env, "headers": s.Headers} {
		for name, value := range values {
			lower := strings.ToLower(name)
			suspect := slices.ContainsFunc([]string{"token", "secret", "key", "password", "authorization", "cookie"}, func(word string) bool { return strings.HasSuffix(lower, word) })
			expanded := func(entry string) bool {
				_, held, _ := strings.Cut(entry, "=")
				return len(held) >= shortest && strings.HasSuffix(value, held)
			}
			if suspect && len(value) >= shortest && !strings.Contains(value, config.SecretReference) && !slices.ContainsFunc(os.Environ(), expanded) {
				keys = append(keys, key+"."+name)
			}
		}
	}
	slices.Sort(keys)
	return keys
}
