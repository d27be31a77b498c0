package grant

import (
	"slices"
	"testing"

	"github.com/mitten/mitten/internal/gateway"
	"github.com/mitten/mitten/policy"
)

// Whatever block is accepted, the policy reaches no path or host, and has no limit, beyond the server's.
func FuzzNarrow(f *testing.F) {
	for _, seed := range []string{
		`{"network": ["x.a.test:443", "192.0.2.128/25:5432"], "timeout": "1s", "max_timeout": "2s"}`,
		`{"read_paths": ["/data"], "write_paths": [], "hidden_paths": ["x"], "env_passthrough": []}`,
		`{"limits": {"memory": "64MiB", "cpus": 0.5, "processes": 9, "tmp": 0, "output": 1}, "flags": {"allow_tmp": false}}`,
		`{"network": "full"}`, `{"limits": {"cpus": .nan}}`, `{"timeout": {"secs": 99999999999}}`, `{"network": null, "limits": null}`,
	} {
		f.Add([]byte(seed), "x.a.test", uint16(443))
	}
	base := policy.ForTools("/work").AllowRead("/data").Hide("private")
	if err := base.UnmarshalJSON([]byte(`{"network": ["*.a.test", "192.0.2.0/24:5432"], "limits": {"memory": "1GiB", "cpus": 2}}`)); err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, block []byte, host string, port uint16) {
		p, err := Narrow(base, block)
		if err != nil {
			return
		}
		allows := func(p policy.Policy, target gateway.Target) bool {
			g, err := gateway.New(gateway.Options{Network: p.Network})
			if err != nil {
				return false // and no sandbox starts
			}
			defer g.Close()
			return g.Check(target) == nil
		}
		targets := []gateway.Target{{Host: host, Port: int(port)}}
		for _, d := range p.Network.Allow {
			targets = append(targets, gateway.Target{Host: d.Host, Port: max(d.Port, 80)}, gateway.Target{Host: d.Host, Port: int(port)})
		}
		within := func(paths []policy.Path, allowed ...policy.Path) bool {
			return !slices.ContainsFunc(paths, func(path policy.Path) bool { return !slices.Contains(allowed, path) })
		}
		work, data, l := policy.Path{Path: "/work"}, policy.Path{Path: "/data"}, p.Limits
		for what, ok := range map[string]bool{
			"network": !slices.ContainsFunc(targets, func(target gateway.Target) bool { return allows(p, target) && !allows(base, target) }),
			"paths":   p.Workspace == "/work" && within(p.ReadPaths, work, data) && within(p.WritePaths, work) && within(base.HiddenPaths, p.HiddenPaths...),
			"flags":   !p.Flags.AllowHome && !p.Flags.AllowDevices && !p.Network.Full && len(p.Hosts)+len(p.ExecPaths) == 0,
			"time":    0 < p.Timeout && p.Timeout <= base.Timeout && 0 < p.MaxTimeout && p.MaxTimeout <= base.MaxTimeout,
			"limits":  0 < l.Memory && l.Memory <= policy.GiB && 0 < l.CPUs && l.CPUs <= 2 && 0 < l.Processes && l.Processes <= base.Limits.Processes,
		} {
			if !ok {
				t.Errorf("%s widens the %s", block, what)
			}
		}
	})
}
