package policy

import (
	"encoding/json"
	"testing"

	"go.yaml.in/yaml/v3"
)

// A policy that loads can be written, as JSON or YAML, and loads again as the same.
func FuzzLoad(f *testing.F) {
	for _, seed := range []string{
		"workspace: /w\nread_paths: [a, {path: /b, recursive: false, at: /c}]\nnetwork: [full, '*.a.test:*', 192.0.2.0/24]\nhosts: {a.test: 192.0.2.1}",
		`{"timeout": "1m30s", "max_timeout": 0, "limits": {"memory": "1.5GiB", "cpus": 0.5, "cpu_time": "1s", "output": 100}, "env_passthrough": ["A_*"]}`,
		`{"timeout": {"secs": 30, "nanos": 5}, "network": "None", "flags": {"allow_tmp": true}}`,
		"hidden_paths: &p [\"x\\ty\"]\r\nexec_paths: *p\r\n<<: {allow_spawn: true}",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var p Policy
		if p.UnmarshalJSON(text) != nil || p.Validate() != nil {
			return
		}
		want, err := json.Marshal(p)
		if err != nil {
			t.Fatal(err)
		}
		asYAML, err := yaml.Marshal(p)
		if err != nil {
			t.Fatal(err)
		}
		for _, written := range [][]byte{want, asYAML} {
			again := ForTools("/").Clone()
			again.Workspace, again.WritePaths, again.EnvPassthrough = "", nil, nil
			err := again.UnmarshalJSON(written)
			if got, _ := json.Marshal(again); err != nil || string(got) != string(want) {
				t.Errorf("%s\nloads as\n%s\n%v", written, got, err)
			}
		}
	})
}
