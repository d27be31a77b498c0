package config

import (
	"slices"
	"strings"
	"testing"
	"time"
)

const clusterURLs = "cluster:\n  database: postgres://mitten:canary%2F1@db.example.com/mitten\n  objects: s3://bucket\n"

func TestClusterKeys(t *testing.T) {
	got := *load(t, clusterURLs+"  name: mitten-0\n  listen: ':7421'\n  address: 2001:db8::1\n  lease: 10s\n  rest_after: 1d\n  sessions: 5\n").Cluster
	got.Database, got.Objects = "", ""
	if want := (Cluster{Name: "mitten-0", Listen: ":7421", Address: "2001:db8::1", Lease: 10 * time.Second, RestAfter: 24 * time.Hour, Sessions: 5}); got != want {
		t.Errorf("got %+v", got)
	}
	for text, want := range map[string]string{
		"cluster:\n":                        "give database and objects",
		"cluster: {objects: 's3://bucket'}": "cluster.database",
		"cluster: {database: 'mysql://u:canary@db.example.com'}":      "cluster.database",
		"cluster: {database: 'postgres://u:canary%@db.example.com'}":  "cluster.database",
		"cluster: {database: 'postgres://u:canary@db.example.com/m'}": "cluster.objects",
		"cluster: 'postgres://u:canary@db.example.com/m'":             "cluster",
		clusterURLs + "  name: ../a\n":                                "cluster.name",
		clusterURLs + "  listen: a.example.com\n":                     "cluster.listen",
		clusterURLs + "  address: 0.0.0.0:7421\n":                     "cluster.address",
		clusterURLs + "  address: ':7421'\n":                          "cluster.address",
		clusterURLs + "  lease: 100ms\n":                              "cluster.lease",
		clusterURLs + "  rest_after: soon\n":                          "cluster.rest_after",
		clusterURLs + "  sessions: 0\n":                               "cluster.sessions",
	} {
		if _, err := Load(write(t, text)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "canary") {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestClusterCredentialsAreFoundHoweverTheyAreSpelled(t *testing.T) {
	passwords := write(t, "")
	t.Setenv("PGPASSFILE", passwords)
	for name, value := range map[string]string{"PLAIN": "canary/1", "ENCODED": "canary%2F1", "WHOLE": "postgres://mitten:canary%2F1@db.example.com", "OTHER": "/home/canary/1"} {
		t.Setenv(name, value)
	}
	c := load(t, clusterURLs)
	files, variables := ClusterCredentials(c)
	for _, want := range []string{c.Path, passwords, "PLAIN", "ENCODED", "WHOLE", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY"} {
		if !slices.Contains(slices.Concat(files, variables), want) {
			t.Errorf("%s is not among %v or %v", want, files, variables)
		}
	}
	if slices.Contains(variables, "OTHER") {
		t.Error("a path was taken for the password")
	}
}
