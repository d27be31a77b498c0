package policy

import (
	"encoding/json"
	"flag"
	"math"
	"os"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.yaml.in/yaml/v3"
	"pgregory.net/rapid"
)

// A fixed seed makes every run try the same policies. -rapid.seed tries others.
func init() { _ = flag.Set("rapid.seed", "1") }

func anyPolicy(t *rapid.T) Policy {
	name := rapid.OneOf(
		rapid.StringOfN(rapid.Rune().Filter(func(r rune) bool { return r != 0 }), 1, 12, -1),
		rapid.SampledFrom([]string{"null", "~", "true", "2024", "1e3", "<<", "a: b", "*x", " x ", "${X}", "“x”", "\n", "\tx\n y"}),
	)
	paths := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Path {
		return Path{name.Draw(t, "path"), rapid.Bool().Draw(t, "flat"), rapid.SampledFrom([]string{"", "/mnt/x"}).Draw(t, "at")}
	}), 0, 3)
	destinations := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Destination {
		hosts := []string{"example.com", "*.example.org", "192.0.2.1", "2001:db8::1", "10.0.0.0/8", "2001:db8::/32"}
		return Destination{rapid.SampledFrom(hosts).Draw(t, "host"), rapid.IntRange(AnyPort, 65535).Draw(t, "port"), rapid.Bool().Draw(t, "udp")}
	}), 0, 3)
	pins := rapid.MapOfN(rapid.StringMatching(`[a-z]{1,5}(\.test)?`), rapid.SampledFrom([]string{"192.0.2.1", "2001:db8::1"}), 0, 3)
	number := func() int64 { return rapid.Int64Min(0).Draw(t, "number") }
	count := func() int { return rapid.IntMin(0).Draw(t, "count") }
	return Policy{
		Workspace:      "/" + name.Draw(t, "workspace"),
		ReadPaths:      paths.Draw(t, "read"),
		WritePaths:     paths.Draw(t, "write"),
		ExecPaths:      paths.Draw(t, "exec"),
		HiddenPaths:    paths.Draw(t, "hidden"),
		Network:        Network{rapid.Bool().Draw(t, "full"), destinations.Draw(t, "allow")},
		Hosts:          pins.Draw(t, "hosts"),
		Timeout:        time.Duration(number()),
		MaxTimeout:     time.Duration(number()),
		Spawn:          rapid.Bool().Draw(t, "spawn"),
		EnvPassthrough: rapid.SliceOfN(rapid.StringMatching(`[A-Z_][A-Z0-9]{0,4}\*?`), 0, 3).Draw(t, "env"),
		Flags:          rapid.Make[Flags]().Draw(t, "flags"),
		Limits: Limits{
			Memory: Size(number()), Processes: count(), CPUs: rapid.Float64Range(0, math.MaxFloat64).Draw(t, "cpus"),
			CPUTime: time.Duration(number()), OpenFiles: count(), FileSize: Size(number()), Tmp: Size(number()), Output: Size(number()),
		},
	}
}

func TestRoundTrip(t *testing.T) {
	for name, format := range map[string]struct {
		marshal   func(any) ([]byte, error)
		unmarshal func([]byte, any) error
	}{"JSON": {json.Marshal, json.Unmarshal}, "YAML": {yaml.Marshal, yaml.Unmarshal}} {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			want := anyPolicy(t)
			data, err := format.marshal(want)
			if err != nil {
				t.Fatal(err)
			}
			var got Policy
			if err := format.unmarshal(data, &got); err != nil {
				t.Fatalf("%v in\n%s", err, data)
			}
			if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
				t.Fatalf("%s\n%s", data, diff)
			}
		}))
	}
}

func TestSpelling(t *testing.T) {
	p := New().AllowRead("/data").AllowLocalhost().WithTimeout(2 * time.Minute).WithLimits(Limits{Memory: 128 * MiB})
	p.WritePaths = []Path{{Path: "/out", NonRecursive: true, At: "/mnt/out"}}
	const want = `{"read_paths":["/data"],"write_paths":[{"path":"/out","recursive":false,"at":"/mnt/out"}],` +
		`"network":["localhost:*"],"timeout":"2m","max_timeout":"0s","allow_spawn":false,` +
		`"flags":{"allow_system_read":false,"allow_tmp":false,"allow_home":false,"allow_devices":false},` +
		`"limits":{"memory":"128MiB","processes":0,"cpus":0,"cpu_time":"0s","open_files":0,"file_size":"0","tmp":"0","output":"0"}}`
	if got, err := json.Marshal(p); string(got) != want {
		t.Errorf("got %s, %v\nwant %s", got, err, want)
	}
}

func TestWardstone(t *testing.T) {
	data, err := os.ReadFile("testdata/wardstone.json")
	if err != nil {
		t.Fatal(err)
	}
	var got Policy
	if err := json.Unmarshal(data, &got); err != nil {
		t.Fatal(err)
	}
	want := Policy{
		ReadPaths:  []Path{{Path: "/usr"}, {Path: "/data", NonRecursive: true}},
		WritePaths: []Path{{Path: "/srv/out"}},
		ExecPaths:  []Path{{Path: "/usr/bin"}},
		Network: Network{Allow: []Destination{
			{Host: "*.example.com", Port: 443}, {Host: "example.org", Port: AnyPort}, {Host: "192.0.2.53", Port: 53, UDP: true},
		}},
		Timeout:        120*time.Second + 500*time.Millisecond,
		Spawn:          true,
		EnvPassthrough: []string{"PATH", "HOME"},
		Flags:          Flags{AllowSystemRead: true, AllowTmp: true},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}

	base := New().WithTimeout(time.Second).AllowLocalhost()
	for text, want := range map[string]Policy{
		`{"network": "None"}`:            base.DenyNetwork(),
		`{"network": "Localhost"}`:       base,
		`{"network": "Full"}`:            base.DenyNetwork().AllowFullNetwork(),
		`{"network": {"Allowlist": []}}`: base.DenyNetwork(),
		`{"timeout": null}`:              base.WithTimeout(0),
	} {
		got := base
		if err := json.Unmarshal([]byte(text), &got); err != nil || !cmp.Equal(want, got) {
			t.Errorf("%s: %v\n%s", text, err, cmp.Diff(want, got))
		}
	}
}

func TestDocumentErrors(t *testing.T) {
	for text, part := range map[string]string{
		"allow_spawn: true\nread_path: [a]":              `line 2: unknown key "read_path"; did you mean "read_paths"?`,
		"read_paths:\n- a\n- {path: b, recursve: no}":    `line 3: read_paths: unknown key "recursve"; did you mean "recursive"?`,
		"read_paths: [{at: /mnt}]":                       "a path is empty",
		"read_paths: /data":                              "expected a list",
		"network:\n- example.com\n- localhost":           `line 3: network: "localhost" is not a destination: localhost needs a port`,
		"network: example.com":                           "hosts go in a list",
		"network: {Allowlist: [{host: a, port: 0}]}":     "from 1 to 65535",
		"network: {Allowlist: [{host: a, protocol: x}]}": "not Tcp, Udp or Both",
		"hosts: {a.test: 192.0.2.1, A.test: 192.0.2.2}":  "pinned twice",
		"timeout: 30":                            `line 1: timeout: "30" is not a length of time`,
		"timeout:":                               "not a length of time",
		"timeout: {secs: 99999999999, nanos: 0}": "out of range",
		"timeout: {secs: 0, nanos: 0}":           "no time",
		"limits:\n  memory: lots":                `line 2: limits.memory: "lots" is not a size`,
		"limits:\n  memory:":                     "found nothing",
		"env_passthrough: [A-B]":                 "not a variable's name",
	} {
		var p Policy
		wantError(t, text, yaml.Unmarshal([]byte(text), &p), part)
	}
}
