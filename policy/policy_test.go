package policy

import (
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func wantError(t *testing.T, input any, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("%v: got the error %v, want one with %q", input, err, part)
	}
}

func TestForTools(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	p := ForTools("sub")
	if want := filepath.Join(dir, "sub"); p.Workspace != want || !slices.Equal(p.WritePaths, []Path{{Path: want}}) {
		t.Errorf("workspace %q and write paths %v, want %q", p.Workspace, p.WritePaths, want)
	}
	if p.Limits.Memory < MiB || p.Limits.Memory > machineMemory()/2 || !p.Network.IsNone() || p.Flags.AllowHome {
		t.Errorf("the default policy is too wide: %+v", p)
	}
	if err := p.Validate(); err != nil {
		t.Error(err)
	}
}

func TestBuildersShareNothing(t *testing.T) {
	base := func() Policy {
		p := ForTools("/w").AllowRead("/r").AllowExec("/x").Hide("/h").AllowLocalhost()
		p.Hosts = map[string]string{"example.com": "192.0.2.1"}
		return p
	}
	for name, build := range map[string]func(Policy) Policy{
		"AllowRead":        func(p Policy) Policy { return p.AllowRead("/n") },
		"AllowWrite":       func(p Policy) Policy { return p.AllowWrite("/n") },
		"AllowExec":        func(p Policy) Policy { return p.AllowExec("/n") },
		"Hide":             func(p Policy) Policy { return p.Hide("/n") },
		"WithNetwork":      func(p Policy) Policy { return p.WithNetwork(p.Network) },
		"DenyNetwork":      Policy.DenyNetwork,
		"AllowLocalhost":   Policy.AllowLocalhost,
		"AllowFullNetwork": Policy.AllowFullNetwork,
		"WithTimeout":      func(p Policy) Policy { return p.WithTimeout(time.Hour) },
		"AllowSpawn":       func(p Policy) Policy { return p.AllowSpawn(false) },
		"PassEnv":          func(p Policy) Policy { return p.PassEnv("CI") },
		"WithLimits":       func(p Policy) Policy { return p.WithLimits(Limits{CPUs: 1}) },
	} {
		original := base()
		built := build(original)
		clear(built.ReadPaths)
		clear(built.WritePaths)
		clear(built.ExecPaths)
		clear(built.HiddenPaths)
		clear(built.Network.Allow)
		clear(built.Hosts)
		clear(built.EnvPassthrough)
		if diff := cmp.Diff(base(), original); diff != "" {
			t.Errorf("%s changed its receiver:\n%s", name, diff)
		}
	}
}

func TestWithTimeoutRaisesTheMaximum(t *testing.T) {
	if p := ForTools("/w").WithTimeout(time.Hour); p.MaxTimeout != time.Hour {
		t.Errorf("MaxTimeout = %v, want 1h", p.MaxTimeout)
	}
	if p := New().WithTimeout(time.Hour); p.MaxTimeout != 0 {
		t.Errorf("MaxTimeout = %v, want it to stay unlimited", p.MaxTimeout)
	}
}

func TestValidate(t *testing.T) {
	for part, spoil := range map[string]func(*Policy){
		"workspace:":                      func(p *Policy) { p.Workspace = "relative" },
		"read_paths: a path is empty":     func(p *Policy) { *p = p.AllowRead("") },
		"NUL byte":                        func(p *Policy) { *p = p.Hide("a\x00b") },
		"longer than 4095":                func(p *Policy) { *p = p.AllowRead(strings.Repeat("a", 4096)) },
		`at: "mnt" must be`:               func(p *Policy) { p.ReadPaths = []Path{{Path: "/a", At: "mnt"}} },
		`at: "/a/.." must be`:             func(p *Policy) { p.WritePaths = []Path{{Path: "/a", At: "/a/.."}} },
		`exec_paths: "/a" cannot have`:    func(p *Policy) { p.ExecPaths = []Path{{Path: "/a", At: "/b"}} },
		`hidden_paths: "/a" cannot have`:  func(p *Policy) { p.HiddenPaths = []Path{{Path: "/a", At: "/b"}} },
		"more than the 1024":              func(p *Policy) { p.ReadPaths = slices.Repeat([]Path{{Path: "/a"}}, maxPaths) },
		"more than the 4096":              func(p *Policy) { p.EnvPassthrough = slices.Repeat([]string{"A"}, maxEntries+1) },
		"only TCP":                        func(p *Policy) { p.Network.Allow = []Destination{{Host: "example.com", UDP: true}} },
		"from 1 to 65535":                 func(p *Policy) { p.Network.Allow = []Destination{{Host: "example.com", Port: 70000}} },
		`as Host "example.com" and Port`:  func(p *Policy) { p.Network.Allow = []Destination{{Host: "Example.com:80"}} },
		"give an IP address":              func(p *Policy) { p.Hosts = map[string]string{"example.com": "example.org"} },
		"cannot be pinned":                func(p *Policy) { p.Hosts = map[string]string{"*.example.com": "192.0.2.1"} },
		`give the name "TOKEN" alone`:     func(p *Policy) { *p = p.PassEnv("TOKEN=x") },
		`"*" is not a variable's name`:    func(p *Policy) { *p = p.PassEnv("*") },
		`"A*B" is not a variable's name`:  func(p *Policy) { *p = p.PassEnv("A*B") },
		"timeout: must be":                func(p *Policy) { p.Timeout = -1 },
		"limits.cpus: must be":            func(p *Policy) { p.Limits.CPUs = math.NaN() },
		"1h is above max_timeout, 30m":    func(p *Policy) { p.Timeout = time.Hour },
		"no program starts in 512B":       func(p *Policy) { p.Limits.Memory = 512 },
		"above half of limits.memory, 1G": func(p *Policy) { p.Limits.Memory, p.Limits.Tmp = GiB, GiB/2+1 },
	} {
		p := ForTools("/w")
		spoil(&p)
		wantError(t, part, p.Validate(), part)
	}
	if err := New().Validate(); err != nil {
		t.Errorf("the zero policy: %v", err)
	}
}

func TestParseSize(t *testing.T) {
	for text, want := range map[string]Size{
		"0": 0, "100": 100, "010": 10, "7B": 7, "64KiB": 64 * KiB, "512m": 512 * MiB, "512Mi": 512 * MiB, " 2 GiB ": 2 * GiB,
		"1.5G": 1536 * MiB, "128MB": 128e6, "1TiB": 1024 * GiB, "0.0001K": 1, "9223372036854775807": math.MaxInt64,
	} {
		if got, err := ParseSize(text); got != want || err != nil {
			t.Errorf("ParseSize(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "MiB", "-1", "1,5G", "1.2.3G", "1e3", "1.5", "50%", "1GiBs", "9999999TiB"} {
		_, err := ParseSize(text)
		wantError(t, text, err, `"`+text+`"`)
	}
}

func TestParseDestination(t *testing.T) {
	for text, want := range map[string]Destination{
		"API.Example.com.":       {Host: "api.example.com"},
		"*.example.org:443":      {Host: "*.example.org", Port: 443},
		"example.com.:*":         {Host: "example.com", Port: AnyPort},
		"LocalHost:5432":         {Host: "localhost", Port: 5432},
		"192.0.2.1:22":           {Host: "192.0.2.1", Port: 22},
		"10.0.0.0/8":             {Host: "10.0.0.0/8"},
		"10.0.0.0/8:*":           {Host: "10.0.0.0/8", Port: AnyPort},
		"2001:DB8:0::1":          {Host: "2001:db8::1"},
		"[2001:db8::1]":          {Host: "2001:db8::1"},
		"[2001:db8::1]:443":      {Host: "2001:db8::1", Port: 443},
		"2001:db8::/32":          {Host: "2001:db8::/32"},
		"2001:db8::/32:80":       {Host: "2001:db8::/32", Port: 80},
		"[2001:db8::/32]:*":      {Host: "2001:db8::/32", Port: AnyPort},
		"::ffff:192.0.2.1":       {Host: "192.0.2.1"},
		"::ffff:192.0.2.0/120":   {Host: "192.0.2.0/24"},
		"dns.example.com:53/udp": {Host: "dns.example.com", Port: 53, UDP: true},
	} {
		got, err := ParseDestination(text)
		if got != want || err != nil {
			t.Errorf("ParseDestination(%q) = %#v, %v; want %#v", text, got, err, want)
		}
		if again, err := ParseDestination(want.String()); again != want {
			t.Errorf("%q does not read back: %#v, %v", want, again, err)
		}
	}
	for text, part := range map[string]string{
		"":                    "a host name has",
		"localhost":           "needs a port",
		"localhost.":          "needs a port",
		"none":                "is a setting",
		"*":                   "write full",
		"https://example.com": "not a URL",
		"example.com/api":     "has no path",
		"example.com:0":       "from 1 to 65535",
		"example.com:":        "from 1 to 65535",
		"example.com:65536":   "from 1 to 65535",
		"a*.example.com":      "whole first label",
		"a..example.com":      "a host name has",
		"a.example b.example": "entry of its own",
		"bücher.example":      "xn--",
		"10.1.2.3/8":          "write 10.0.0.0/8",
		"127.1":               "four numbers",
		"0x7f000001":          "four numbers",
		"192.0.2.01":          "four numbers",
		"fe80::1%eth0":        "without a zone",
	} {
		_, err := ParseDestination(text)
		wantError(t, text, err, part)
	}
}
