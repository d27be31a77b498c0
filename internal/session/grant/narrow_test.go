package grant

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/mitten/mitten/policy"
)

func TestNarrow(t *testing.T) {
	base := policy.ForTools("/work").AllowRead("/data", "/out/link").AllowWrite("/out", "/logs").Hide("private")
	if err := base.UnmarshalJSON([]byte(`{"network": ["*.example.com", "10.0.0.0/8:5432"], "limits": {"memory": "1GiB", "cpus": 2}}`)); err != nil {
		t.Fatal(err)
	}
	// Each block maps to the key that it widens, if any.
	for block, key := range map[string]string{
		`{}`: "", `{"network": "none", "allow_spawn": false, "timeout": "1s", "max_timeout": "1s"}`: "",
		`{"network": ["api.example.com:443", "10.1.0.0/16:5432"]}`:                 "",
		`{"read_paths": ["/logs"], "write_paths": ["/work"], "hidden_paths": []}`:  "",
		`{"limits": {"memory": "64MiB", "open_files": 10}, "env_passthrough": []}`: "",
		`{"max_timeout": "5s", "flags": {"allow_tmp": false}}`:                     "",

		`{"workspace": "/"}`: "workspace", `{"read_paths": ["/data/part"]}`: "read_paths",
		`{"read_paths": [{"path": "/data", "at": "/usr"}]}`: "read_paths", `{"write_paths": ["/data"]}`: "write_paths",
		`{"write_paths": ["/work"]}`: "write_paths", `{"exec_paths": ["/root"]}`: "exec_paths",
		`{"network": "full"}`: "network", `{"network": "localhost"}`: "network", `{"network": ["example.com"]}`: "network",
		`{"network": ["a.example.com:*"]}`: "network", `{"network": ["10.0.0.0/7:5432"]}`: "network",
		`{"hosts": {"a.example.com": "127.0.0.1"}}`: "hosts", `{"timeout": "3m"}`: "timeout", `{"timeout": 0}`: "timeout",
		`{"max_timeout": "1h"}`: "max_timeout", `{"env_passthrough": ["TOKEN"]}`: "env_passthrough",
		`{"flags": {"allow_home": true}}`: "flags.allow_home", `{"flags": {"allow_devices": true}}`: "flags.allow_devices",
		`{"limits": {"memory": 0}}`: "limits.memory", `{"limits": {"cpus": 3}}`: "limits.cpus", `{"limits": {"tmp": "500MiB"}}`: "limits.tmp",
		`{"limits": {"processes": 5000}}`: "limits.processes", `{"limits": {"output": "1MiB"}}`: "limits.output",
	} {
		p, err := Narrow(base, []byte(block))
		if key == "" && (err != nil || len(p.HiddenPaths) != 1) || key != "" && (!errors.Is(err, ErrWider) || !strings.HasPrefix(err.Error(), key+":")) {
			t.Errorf("%s: %v", block, err)
		}
	}

	// Each block maps to the write paths that remain.
	for block, want := range map[string]string{
		`{"write_paths": []}`: "[/work]", `{"write_paths": [".", "/out"]}`: "[/work /out]", `{"write_paths": [], "read_paths": ["."]}`: "[]",
	} {
		p, err := Narrow(policy.ForTools("/work").AllowWrite("/out"), []byte(block))
		var got []string
		for _, entry := range p.WritePaths {
			got = append(got, entry.Path)
		}
		if err != nil || fmt.Sprint(got) != want {
			t.Errorf("%s leaves %v: %v", block, got, err)
		}
	}

	full := policy.ForTools("/work").AllowFullNetwork().AllowExec("/usr/bin").AllowSpawn(false)
	for block, wider := range map[string]bool{
		`{"network": ["api.example.com:8080"]}`: false, `{"network": ["localhost:80"]}`: true, `{"network": ["192.168.0.1"]}`: true,
		`{"exec_paths": []}`: true, `{"allow_spawn": true}`: true,
	} {
		if _, err := Narrow(full, []byte(block)); errors.Is(err, ErrWider) != wider || !wider && err != nil {
			t.Errorf("%s: %v", block, err)
		}
	}
}
