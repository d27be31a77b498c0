package cluster

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/cluster/clustertest"
)

func TestNoSandboxReachesTheClustersCredentials(t *testing.T) {
	t.Parallel()
	for _, isolation := range []string{"namespaces", "landlock"} {
		t.Run(isolation, func(t *testing.T) {
			t.Parallel()
			c := clustertest.New(t, clustertest.Options{})
			// As Kubernetes mounts it: a link into a folder beside it.
			dir := c.Dir + "/etc"
			config := fmt.Sprintf("cluster: {database: '%s', objects: '${OBJECTS}'}\nisolation: %s\npolicy: {read_paths: ['%s', '%[3]s/data/config.yaml'], env_passthrough: [DATABASE, 'OBJ*', PGPASSWORD]}\n", c.Database, isolation, dir)
			for _, err := range []error{
				os.MkdirAll(dir+"/data", 0o755), os.Symlink("data/config.yaml", dir+"/config.yaml"),
				os.WriteFile(dir+"/data/config.yaml", []byte(config), 0o644), os.WriteFile(dir+"/data/other", []byte("open-file"), 0o644),
			} {
				if err != nil {
					t.Fatal(err)
				}
			}
			replica := c.Add()
			replica.Env = []string{"MITTEN_CONFIG=" + dir + "/config.yaml", "OBJECTION=open-variable", "PGPASSWORD=third-canary"}
			replica.Start(t)
			own := fmt.Sprint("/proc/", replica.PID())
			if text, err := os.ReadFile(own + "/environ"); !strings.Contains(string(text), clustertest.ObjectsSecret) {
				t.Fatalf("the replica's environment lacks the canary: %v", err)
			}
			out := replica.Client(c.Token(t, "ada", "agent")).Shell(t, "", fmt.Sprintf(
				"{ env; cat %[1]s/config.yaml %[1]s/data/* %[2]s/environ %[2]s/cmdline %[2]s/root%[1]s/config.yaml /proc/$PPID/environ; } | tr '\\0' '\\n'", dir, own)).Stdout
			for text, want := range map[string]bool{
				"open-file": true, "open-variable": true, clustertest.DatabasePassword: false, clustertest.ObjectsSecret: false, "third-canary": false,
			} {
				if strings.Contains(out, text) != want {
					t.Errorf("the sandbox sees %s: %v\n%s", text, !want, out)
				}
			}
		})
	}
}
