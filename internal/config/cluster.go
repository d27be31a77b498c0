package config

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/mitten/mitten/internal/yamlfile"
)

// Cluster makes mitten-cluster one of several replicas. A zero field stands for its default.
type Cluster struct {
	// Database is PostgreSQL's URL, and Objects the object store's. Either may hold credentials.
	Database string `yaml:"database"`
	Objects  string `yaml:"objects"`
	// Name is this replica's. The default is kept in the state folder.
	Name string `yaml:"name"`
	// Listen is the HOST:PORT on which it answers its peers, and Address is where they reach that, with or without the port.
	Listen  string `yaml:"listen"`
	Address string `yaml:"address"`
	// Lease is how long it may go without the database.
	Lease time.Duration `yaml:"lease"`
	// RestAfter is how long a session is idle before it goes to the object store.
	RestAfter time.Duration `yaml:"rest_after"`
	// Sessions is how many this replica takes.
	Sessions int `yaml:"sessions"`
}

var (
	replicaName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`) })
	hostName    = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,252}$`) })
)

// checkClusterShape comes before decoding, whose error would quote a URL that stands in the block's place.
func checkClusterShape(root *yaml.Node) error {
	if node := yamlfile.Find(root, "cluster"); node != nil && node.Kind == yaml.ScalarNode {
		return yamlfile.At(node, errors.New("cluster: give database and objects beneath it, or leave the key out"))
	}
	return nil
}

func (c *Cluster) check(root *yaml.Node) error {
	if c == nil {
		return nil
	}
	node := yamlfile.Find(root, "cluster")
	// No message quotes a URL, which may hold a password.
	for _, rule := range []struct {
		key  string
		ok   bool
		want string
	}{
		{"database", hasScheme(c.Database, "postgres", "postgresql"), "give PostgreSQL's URL, as in postgres://mitten:PASSWORD@db.example.com/mitten, with any sign in the password percent-encoded"},
		{"objects", hasScheme(c.Objects, "s3", "http", "https"), "give the URL of the object store's bucket, with any sign in its keys percent-encoded"},
		{"name", c.Name == "" || replicaName().MatchString(c.Name), "use up to 63 letters, digits, dots, dashes and underscores, starting with a letter or digit"},
		{"listen", c.Listen == "" || isHostPort(c.Listen), "write HOST:PORT or :PORT, as in :7421"},
		{"address", c.Address == "" || isReachable(c.Address), "write the HOST or HOST:PORT at which other replicas reach this one, as in mitten-0.example.com:7421"},
		{"lease", c.Lease == 0 || c.Lease >= time.Second && c.Lease <= time.Hour, "give a time from 1s to 1h"},
		{"sessions", c.Sessions > 0 && c.Sessions <= 1_000_000 || yamlfile.Find(node, "sessions") == nil, "give a number from 1 to 1000000, or leave it out for the default"},
	} {
		if !rule.ok {
			at := node
			if value := yamlfile.Find(node, rule.key); value != nil {
				at = value
			}
			return yamlfile.At(at, fmt.Errorf("cluster.%s: %s", rule.key, rule.want))
		}
	}
	return nil
}

func hasScheme(text string, schemes ...string) bool {
	u, err := url.Parse(text)
	return err == nil && u.Opaque == "" && slices.Contains(schemes, u.Scheme)
}

func isHostPort(text string) bool {
	_, port, err := net.SplitHostPort(text)
	_, badPort := strconv.ParseUint(port, 10, 16)
	return err == nil && badPort == nil && isWord(text)
}

// isReachable checks a host that others can dial, with or without a port.
func isReachable(text string) bool {
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		host = text
	} else if !isHostPort(text) || port == "0" {
		return false
	}
	if ip := net.ParseIP(host); ip != nil {
		return !ip.IsUnspecified()
	}
	return hostName().MatchString(host)
}
