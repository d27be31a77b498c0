package review

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/secrets"
	"github.com/mitten/mitten/policy"
)

var wellKnownSecrets = strings.Fields(`ANTHROPIC_API_KEY AWS_SECRET_ACCESS_KEY AZURE_CLIENT_SECRET CARGO_REGISTRY_TOKEN CI_JOB_TOKEN
	DATABASE_URL GH_TOKEN GITHUB_TOKEN GITLAB_TOKEN GOOGLE_API_KEY HF_TOKEN NPM_TOKEN OPENAI_API_KEY PGPASSWORD SLACK_BOT_TOKEN`)

func (r *reviewer) checkEnvironment(setting string, p policy.Policy) {
	const id = "secret-in-environment"
	for _, name := range p.EnvPassthrough {
		prefix, wild := strings.CutSuffix(name, "*")
		matches := filter(wellKnownSecrets, func(known string) bool { return wild && strings.HasPrefix(known, prefix) })
		switch {
		case slices.ContainsFunc(slices.Collect(maps.Values(r.Config.Secrets)), func(s config.Secret) bool { return s.FromEnv == name }):
			r.add(id, Warning, name, "it holds a secret, so Mitten does not pass it in, although "+setting+".env_passthrough lists it",
				"remove it from that list; commands get the secret's placeholder")
		case len(matches) > 0:
			r.add(id, Error, name, "this pattern hands commands the real value of "+some(matches)+", where set",
				"name each variable under "+setting+".env_passthrough, and move credentials under secrets")
		case secrets.NamesCredential(prefix):
			r.add(id, Error, name, "by its name it is a credential, and every command can print its real value or send it on",
				fmt.Sprintf("remove it from %s.env_passthrough and write secrets: {%[2]s: {from_env: %[2]s, hosts: [HOST]}}, so that commands get a placeholder", setting, prefix))
		}
	}
}

func (r *reviewer) checkSecrets() error {
	sources, err := config.SecretSources(r.Config)
	for _, source := range sources {
		if r.isClientSecret(source.Name) {
			continue // an authorization server needs no entry in a policy
		}
		for _, host := range source.Hosts {
			allowed := r.Config.Policy.Network
			if !secrets.Reaches(allowed, host) && !slices.ContainsFunc(r.usable, func(t Tool) bool { return secrets.Reaches(t.Policy.Network, host) }) {
				r.add("secret-host-not-allowed", Warning, source.Name,
					fmt.Sprintf("the secret is for %s, which the network policy does not allow", host),
					fmt.Sprintf("add %s to policy.network, or remove it from secrets.%s.hosts", host, source.Name))
			}
		}
	}
	return err
}

// secretsOf names the secrets that t's requests can carry. A tool with a policy
// of its own has only those that it names.
func (r *reviewer) secretsOf(t Tool) []string {
	if t.Name == "web:search" {
		return []string{"secret " + secrets.SearchKey}
	}
	if t.Can&Connect == 0 || t.Hosts != nil {
		return nil
	}
	var list []string
	for _, name := range slices.Sorted(maps.Keys(r.Config.Secrets)) {
		// checkSecrets has refused malformed hosts.
		hosts, _ := secrets.ParseHosts(r.Config.Secrets[name].Hosts)
		if (t.Own == nil || slices.Contains(t.Own.Secrets, name)) && slices.ContainsFunc(hosts, func(d policy.Destination) bool { return secrets.Reaches(t.Policy.Network, d) }) {
			list = append(list, "secret "+name)
		}
	}
	return list
}
