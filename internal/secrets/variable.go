package secrets

import (
	"regexp"
	"sync"
)

// credentialNames is compiled at its first use, since every sandbox's first process links this package.
var credentialNames = sync.OnceValues(func() (secret, pointer *regexp.Regexp) {
	// Whole words only, or TOKENIZERS_PARALLELISM and GIT_AUTHOR_NAME would count.
	secret = regexp.MustCompile(`(?i)(^|_)(TOKEN|SECRET|\w*PASSWORD|PASSWD|PASS|PASSPHRASE|CREDENTIALS?|APIKEY|KEY|PAT|AUTH|DSN)(_|$)|^(DATABASE|DB|POSTGRES|MYSQL|REDIS|MONGO|MONGODB|AMQP)_UR[LI]$`)
	// These say where a secret is, or which one, and do not hold it.
	return secret, regexp.MustCompile(`(?i)_(FILE|PATH|DIR|SOCK|ID|LIMIT)$|(^|_)PUBLIC_`)
})

// NamesCredential guesses from a variable's name whether it holds a credential.
func NamesCredential(name string) bool {
	secret, pointer := credentialNames()
	return secret.MatchString(name) && !pointer.MatchString(name)
}
