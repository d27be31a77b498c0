package config

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/mitten/mitten/internal/permit/rules"
	"github.com/mitten/mitten/internal/yamlfile"
)

// Approvals says how requests for approval are kept.
type Approvals struct {
	// Expiry is how long a request, or its answer, stays good.
	Expiry time.Duration `yaml:"expiry"`
}

// Audit bounds the record of calls. Zero stands for the audit trail's default.
type Audit struct {
	MaxAge     time.Duration `yaml:"max_age"`
	MaxRecords int           `yaml:"max_records"`
}

// Review holds the settings of mitten review.
type Review struct {
	Accept []Acceptance `yaml:"accept"`
}

// Acceptance is a finding that someone has decided to live with.
type Acceptance struct {
	ID string `yaml:"id"`
	// Subject is empty for every finding with that ID.
	Subject string `yaml:"subject"`
	Reason  string `yaml:"reason"`
}

// expandDurations rewrites the durations outside the policy as the nanoseconds
// that their fields hold.
func expandDurations(root *yaml.Node) error {
	for _, key := range []string{"guardrail.timeout", "approvals.expiry", "audit.max_age", "history.max_age", "session.idle_timeout", "session.max_age", "serve.drain", "serve.link_lifetime", "serve.oidc.lifetime", "cluster.lease", "cluster.rest_after"} {
		node := yamlfile.Find(root, strings.Split(key, ".")...)
		if node == nil || node.Kind != yaml.ScalarNode || yamlfile.IsNull(node) {
			continue
		}
		d, ok := ParseDuration(node.Value)
		if !ok {
			return yamlfile.At(node, fmt.Errorf("%s: %.60q is not a length of time above zero; write it with a unit, as in 30s, 15m, 12h or 90d", key, node.Value))
		}
		node.Value = strconv.FormatInt(int64(d), 10)
	}
	return nil
}

// ParseDuration adds days to Go's units, as in 90d or 1d12h.
func ParseDuration(text string) (time.Duration, bool) {
	const day, mostDays = 24 * time.Hour, 100_000
	text = strings.ReplaceAll(text, " ", "")
	var whole time.Duration
	if count, rest, found := strings.Cut(text, "d"); found {
		days, err := strconv.ParseFloat(count, 64)
		if err != nil || math.IsNaN(days) || days < 0 || days > mostDays {
			return 0, false
		}
		whole, text = time.Duration(days*float64(day)), cmp.Or(rest, "0")
	}
	d, err := time.ParseDuration(text)
	return whole + d, err == nil && d >= 0 && whole+d > 0
}

func (c *Config) checkOversight(root *yaml.Node) error {
	_, err := rules.Compile(c.Rules)
	if fault, ok := errors.AsType[*rules.Error](err); ok {
		return atKey(yamlfile.Find(root, "rules").Content[fault.Index], fault.Key, err)
	}
	// An empty block is refused too: whoever wrote it believes that calls are checked.
	if node := yamlfile.Find(root, "guardrail"); node != nil {
		if err := c.Guardrail.Validate(); err != nil {
			return yamlfile.At(node, fmt.Errorf("guardrail: %w", err))
		}
	}
	if node := yamlfile.Find(root, "audit", "max_records"); node != nil && c.Audit.MaxRecords < 1 {
		return yamlfile.At(node, errors.New("audit.max_records: give a number above zero, or leave it out for the default"))
	}
	if node := yamlfile.Find(root, "history", "max_size"); node != nil && !yamlfile.IsNull(node) && c.History.MaxSize < 64<<10 {
		return yamlfile.At(node, errors.New("history.max_size: give at least 64KiB; to keep none, set history.enabled: false"))
	}
	for i, accepted := range c.Review.Accept {
		entry := yamlfile.Find(root, "review", "accept").Content[i]
		switch {
		case accepted.ID == "":
			return atKey(entry, "id", errors.New("review.accept: give the finding's id, as mitten review prints it"))
		case strings.TrimSpace(accepted.Reason) == "":
			return atKey(entry, "reason", fmt.Errorf("review.accept: give a reason why %s is acceptable", accepted.ID))
		}
	}
	return nil
}

// atKey places err at a key of entry, or at entry if it lacks the key.
func atKey(entry *yaml.Node, key string, err error) error {
	return yamlfile.At(cmp.Or(yamlfile.Find(entry, key), entry), err)
}
