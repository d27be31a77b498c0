package policy

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/mitten/mitten/internal/yamlfile"
)

// The Rust crate wardstone spells two things in its own way: durations and
// network allowlists. Mitten reads both and writes neither.

func (t *docTime) readWardstone(node *yaml.Node) error {
	var d struct {
		Secs  int64 `yaml:"secs"`
		Nanos int64 `yaml:"nanos"`
	}
	if err := yamlfile.Decode(node, &d); err != nil {
		return err
	}
	const second = int64(time.Second)
	if d.Secs < 0 || d.Secs >= math.MaxInt64/second || d.Nanos < 0 || d.Nanos >= second {
		return errors.New("secs or nanos is out of range; use null for no limit")
	}
	if d.Secs == 0 && d.Nanos == 0 {
		return errors.New("no command runs in no time; give secs a value, or use null for no limit")
	}
	*t = docTime(d.Secs*second + d.Nanos)
	return nil
}

func (n *docNet) readWardstone(node *yaml.Node) error {
	var network struct {
		Allowlist []wardstoneRule `yaml:"Allowlist"`
	}
	err := yamlfile.Decode(node, &network)
	n.Allow = convert(network.Allowlist, func(r wardstoneRule) Destination { return Destination(r) })
	return err
}

type wardstoneRule Destination

func (r *wardstoneRule) UnmarshalYAML(node *yaml.Node) (err error) {
	var rule struct {
		Host     string `yaml:"host"`
		Port     *int   `yaml:"port"`
		Protocol string `yaml:"protocol"`
	}
	if err := yamlfile.Decode(node, &rule); err != nil {
		return err
	}
	if r.Host, err = normalHost(rule.Host); err != nil {
		return fmt.Errorf("%q is not a host: %w", rule.Host, err)
	}
	r.Port = AnyPort
	if rule.Port != nil {
		if r.Port = *rule.Port; r.Port < 1 || r.Port > math.MaxUint16 {
			return errors.New("the port must be a number from 1 to 65535, or null for all")
		}
	}
	switch strings.ToLower(rule.Protocol) {
	case "", "tcp", "both":
	case "udp":
		r.UDP = true
	default:
		return fmt.Errorf("the protocol %q is not Tcp, Udp or Both", rule.Protocol)
	}
	return nil
}
