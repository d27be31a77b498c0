package mcp

import (
	"errors"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/mitten/mitten/internal/gateway"
)

// A reference to a secret is written $secret(NAME). It has no braces, so both
// YAML and the expansion of ${VAR} leave it alone.
const referenceStart = "$secret("

var reference = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\$secret\((\w+)\)`) })

// SecretNames lists the secrets that the server may use, in order.
func (s Server) SecretNames() []string {
	names := slices.Clone(s.Secrets)
	for _, values := range []map[string]string{s.Env, s.Headers} {
		for _, value := range values {
			for _, match := range reference().FindAllStringSubmatch(value, -1) {
				names = append(names, match[1])
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (s Server) checkReferences() (key string, err error) {
	for key, values := range map[string]map[string]string{"env": s.Env, "headers": s.Headers} {
		for _, value := range values {
			if strings.Contains(reference().ReplaceAllString(value, ""), referenceStart) {
				return key, errors.New("write a secret as $secret(NAME), with its name from secrets")
			}
		}
	}
	if strings.Contains(s.URL+strings.Join(s.Args, " "), referenceStart) {
		return "", errors.New("$secret(NAME) works under env and headers only; move it there")
	}
	return "", nil
}

// withPlaceholders returns values with each reference replaced.
func withPlaceholders(values map[string]string, secrets []gateway.Secret) map[string]string {
	var pairs []string
	for _, secret := range secrets {
		pairs = append(pairs, referenceStart+secret.Name+")", secret.Placeholder)
	}
	replacer, filled := strings.NewReplacer(pairs...), map[string]string{}
	for name, value := range values {
		filled[name] = replacer.Replace(value)
	}
	return filled
}

// literalTokens lists the keys whose values look like tokens typed into the config.
func (s Server) literalTokens() []string {
	const shortest = 8
	var keys []string
	for key, values := range map[string]map[string]string{"env": s.Env, "headers": s.Headers} {
		for name := range maps.Keys(values) {
			value, lower := values[name], strings.ToLower(name)
			suspect := slices.ContainsFunc([]string{"token", "secret", "key", "password", "authorization", "cookie"}, func(word string) bool { return strings.HasSuffix(lower, word) })
			expanded := func(entry string) bool {
				_, held, _ := strings.Cut(entry, "=")
				return len(held) >= shortest && strings.HasSuffix(value, held)
			}
			if suspect && len(value) >= shortest && !strings.Contains(value, referenceStart) && !slices.ContainsFunc(os.Environ(), expanded) {
				keys = append(keys, key+"."+name)
			}
		}
	}
	slices.Sort(keys)
	return keys
}
