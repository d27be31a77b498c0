package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/box/plan/mirror"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/policy"
)

const (
	javaTrust      = "/.mitten/trust.jks"
	wgetConfig     = "/.mitten/wgetrc"
	trustBundle    = "/.mitten/trust.pem"
	resolverConfig = "/.mitten/resolv.conf"
	gitCredentials = "/.mitten/git/credentials"
)

// Network is what programs need in order to use the gateway.
type Network struct {
	// Trust holds the certificates to trust in place of the system's, if any.
	Trust string
	// JavaTrust holds the same as a key store, if the gateway's own is among them.
	JavaTrust         []byte
	Mirrors           mirror.Set
	Secrets, Withheld []Secret
	// Lent are the credentials in git's config that the gateway makes real.
	Lent []Secret
	// MayOpen says that hosts can be added to the policy's while the sandbox runs.
	MayOpen bool
	// Layers says that a cache can be lent beneath a private layer, in place of downloads.
	Layers bool
}

// Secret is a value that must stay outside, and what stands for it inside.
type Secret struct {
	Name, Value, Placeholder string
	Hosts                    []policy.Destination
	ReadOnly                 bool
}

// trustVariables point programs at a bundle of certificates.
var trustVariables = []string{
	"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS",
	"CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "npm_config_cafile",
}

func (p *Plan) addNetwork(o Options) error {
	resolver := "nameserver " + wire.Resolver.Addr().String() + "\n"
	p.add(builtIn, wire.Mount{Kind: wire.File, Source: resolver, Target: resolverConfig})
	if o.Network.Trust != "" {
		p.add(builtIn, wire.Mount{Kind: wire.File, Source: o.Network.Trust, Target: trustBundle})
		for _, name := range trustVariables {
			p.setEnv(name, trustBundle)
		}
		p.add(builtIn, wire.Mount{Kind: wire.File, Source: "ca_certificate = " + trustBundle + "\n", Target: wgetConfig})
		p.setEnv("SYSTEM_WGETRC", wgetConfig)
	}
	if o.Network.JavaTrust != nil {
		p.add(builtIn, wire.Mount{Kind: wire.File, Data: o.Network.JavaTrust, Target: javaTrust})
		passed, _ := p.getenv("JAVA_TOOL_OPTIONS")
		p.setEnv("JAVA_TOOL_OPTIONS", strings.TrimSpace(passed+" -Djavax.net.ssl.trustStore="+javaTrust))
	}
	p.addMirrors(o.Network.Mirrors)
	p.addHomeCaches(o)
	for _, s := range slices.Concat(o.Network.Secrets, o.Network.Withheld) {
		p.Env = slices.DeleteFunc(p.Env, func(entry string) bool {
			name, value, _ := strings.Cut(entry, "=")
			leaks := s.Value != "" && strings.Contains(value, s.Value)
			if leaks && name != s.Name {
				p.notice("left out the variable %s, which holds the secret %s", name, s.Name)
			}
			return leaks
		})
	}
	for _, s := range o.Network.Secrets {
		p.setEnv(s.Name, s.Placeholder)
	}
	return nil
}

// resolverGuard keeps our resolv.conf in place. It is a guard and not a plain
// mount, because a host replaces its own whenever it changes network.
func (p *Plan) resolverGuard() []Guard {
	const file = "/etc/resolv.conf"
	if g, ok := around(p.places, file); !ok || g.Kind != wire.Bind || g.Writable || p.Setup.Landlock != nil {
		return nil
	}
	return []Guard{{Path: file, Host: file, cover: resolverConfig}}
}

// addGitCredentials returns the config that has git offer a secret's
// placeholder to the secret's hosts, where the gateway makes it real.
func (p *Plan) addGitCredentials(secrets []Secret) string {
	if len(secrets) == 0 {
		return ""
	}
	quote := func(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
	script := `test "$1" = get || exit 0
while IFS== read -r key value; do
	case $key in protocol) protocol=$value ;; host) host=$value ;; username) user=$value ;; esac
done
test "$protocol" = https || exit 0
case $host in *:*[0-9]) ;; *) host=$host:443 ;; esac
case $host in
`
	for _, s := range secrets {
		for _, d := range s.Hosts {
			pattern := quote(d.Host)
			if rest, wild := strings.CutPrefix(d.Host, "*"); wild {
				pattern = "*" + quote(rest)
			}
			if d.Port > 0 {
				pattern += fmt.Sprint(":", d.Port)
			} else {
				pattern += ":*"
			}
			script += fmt.Sprintf("%s) printf 'username=%%s\\npassword=%%s\\n' \"${user:-x-access-token}\" %s ;;\n", pattern, quote(s.Placeholder))
		}
	}
	p.add(builtIn, wire.Mount{Kind: wire.File, Source: script + "esac\n", Target: gitCredentials})
	return "[credential]\n\thelper =\n\thelper = !sh " + gitCredentials + "\n"
}
