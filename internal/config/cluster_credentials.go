package config

import (
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/hostfs"
)

// ClusterCredentials lists the files and variables that may hold what opens the database or the object store.
// With either, one user's sandbox would have every user's data.
func ClusterCredentials(c *Config) (files, variables []string) {
	files = []string{c.Path, os.Getenv("PGPASSFILE"), os.Getenv("PGSSLKEY"), os.Getenv("PGSERVICEFILE")}
	if home, err := os.UserHomeDir(); err == nil {
		files = append(files, home+"/.pgpass", home+"/.pg_service.conf", home+"/.postgresql/postgresql.key")
	}
	variables = []string{"PGPASSWORD", "PGSSLPASSWORD"}
	var secrets []string
	for _, address := range []string{c.Cluster.Database, c.Cluster.Objects} {
		u, err := url.Parse(address)
		if err != nil { // Load has refused it
			continue
		}
		password, _ := u.User.Password()
		query := u.Query()
		secrets = append(secrets, password, query.Get("password"), query.Get("sslpassword"))
		files = append(files, query.Get("passfile"), query.Get("sslkey"), query.Get("servicefile"))
		if address == c.Cluster.Objects && u.User == nil {
			variables = append(variables, "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
		}
	}
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		if slices.ContainsFunc(secrets, func(secret string) bool { return holds(value, secret) }) {
			variables = append(variables, name)
		}
	}
	// A config that came through a pipe has no place to hide.
	files = slices.DeleteFunc(files, func(path string) bool {
		info, err := os.Stat(path)
		return err != nil || !info.Mode().IsRegular()
	})
	for i, path := range files {
		files[i] = hostfs.Real(new(Config).absolute(path))
	}
	return files, variables
}

// holds reports whether a value is the secret, or has it as a URL would. A weak one may be part of any path.
func holds(value, secret string) bool {
	decoded, _ := url.PathUnescape(value)
	return secret != "" && slices.ContainsFunc([]string{value, decoded}, func(text string) bool {
		return text == secret || strings.Contains(text, ":"+secret) || strings.Contains(text, "password="+secret)
	})
}
