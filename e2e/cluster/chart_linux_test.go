package cluster

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/mitten/mitten/internal/cluster/clustertest"
)

// helm runs a command on the chart, with the two values that it always needs.
func helm(t *testing.T, command, values string) (string, error) {
	t.Helper()
	program := os.Getenv("MITTEN_TEST_HELM")
	if program == "" {
		t.Skip("needs helm: scripts/test installs it, or set MITTEN_TEST_HELM to the program")
	}
	args := append(strings.Fields(command), "../../deploy/helm/mitten", "--set", "image=example.com/mitten:1,secret=stores", "--set", values)
	cmd := exec.Command(program, args...)
	cmd.Env = []string{"HOME=" + t.TempDir(), "PATH=" + os.Getenv("PATH")}
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// podOf returns the config in a rendered chart, and the variables of its container. Those that it gives by reference come from references.
func podOf(t *testing.T, rendered string, references map[string]string) (config string, env []string) {
	t.Helper()
	for decoder := yaml.NewDecoder(strings.NewReader(rendered)); ; {
		var object struct {
			Kind string
			Data map[string]string
			Spec struct {
				Template struct {
					Spec struct {
						Containers []struct {
							Env []struct{ Name, Value string }
						}
					}
				}
			}
		}
		if err := decoder.Decode(&object); errors.Is(err, io.EOF) {
			return config, env
		} else if err != nil {
			t.Fatal(err)
		}
		config += object.Data["config.yaml"]
		if object.Kind == "StatefulSet" {
			for _, v := range object.Spec.Template.Spec.Containers[0].Env {
				env = append(env, v.Name+"="+v.Value+references[v.Name])
			}
		}
	}
}

func TestTheProgramTakesTheChartsConfig(t *testing.T) {
	references := map[string]string{
		"POD_NAME": "mitten-0", "POD_IP": "2001:db8::1", "MITTEN_OIDC_CLIENT_SECRET": "secret",
		"DATABASE_URL": clustertest.Database(t), "OBJECTS_URL": clustertest.Objects(t),
	}
	const everything = "tlsSecret=certificate,url=https://mitten.example.com,runtimeClassName=kata,autoscaling.enabled=true," +
		"oidc.issuer=https://login.example.com,oidc.clientID=mitten,oidc.secret=oidc,oidc.admins.groups={ops},config.serve.oidc.lifetime=1h," +
		"otlp.endpoint=http://collector.example.com:4318,config.serve.quotas.requests_per_second=2000000,config.cluster.sessions=1000000"
	for values, refusal := range map[string]string{
		everything: "",
		"profile=landlock,plainHTTP=true,hosts={mitten.example.com}": "",
		"plainHTTP=true,config.cluster.misspelt=1":                   "misspelt",
	} {
		if out, err := helm(t, "lint --strict", values); err != nil {
			t.Fatalf("%s: %v\n%s", values, err, out)
		}
		rendered, err := helm(t, "template", values)
		if err != nil {
			t.Fatalf("%s: %v\n%s", values, err, rendered)
		}
		config, env := podOf(t, rendered, references)
		file := filepath.Join(t.TempDir(), "config.yaml")
		if err := os.WriteFile(file, []byte(config), 0o600); err != nil {
			t.Fatal(err)
		}
		cmd := exec.Command(clustertest.Program(t), "token", "list")
		cmd.Env = append(env, "HOME="+t.TempDir(), "MITTEN_CONFIG="+file)
		if out, err := cmd.CombinedOutput(); (err == nil) != (refusal == "") || !strings.Contains(string(out), refusal) {
			t.Errorf("%s: %v\n%s\n%s", values, err, out, config)
		}
	}
}

func TestTheChartRefusesBadValues(t *testing.T) {
	for values, want := range map[string]string{
		"replicas=3":                                              "set either tlsSecret, or plainHTTP",
		"plainHTTP=true,tlsSecret=certificate":                    "set either tlsSecret, or plainHTTP",
		"plainHTTP=true,image=":                                   "scripts/image",
		"plainHTTP=true,secret=":                                  "the keys database and objects",
		"plainHTTP=true,replica=3":                                "replica",
		"plainHTTP=true,config.cluster.database=postgres://db":    "use the value secret",
		"plainHTTP=true,oidc.clientID=mitten":                     "oidc needs url",
		"plainHTTP=true,profile=landlock,config.isolation=gvisor": "no other config.isolation",
	} {
		if out, err := helm(t, "template", values); err == nil || !strings.Contains(out, want) {
			t.Errorf("%s: got %v, want %q in\n%.500s", values, err, want, out)
		}
	}
}
