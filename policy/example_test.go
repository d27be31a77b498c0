package policy_test

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/mitten/mitten/policy"
)

func ExampleForTools() {
	p := policy.ForTools("/srv/project").
		AllowRead("/data").
		Hide("secrets").
		WithTimeout(30 * time.Second).
		WithLimits(policy.Limits{Memory: 512 * policy.MiB})

	fmt.Println(p.WritePaths[0].Path, p.Timeout, p.Limits.Memory, p.Limits.Processes, p.Network.IsNone())
	// Output: /srv/project 30s 512MiB 4096 true
}

func ExampleParseDestination() {
	d, err := policy.ParseDestination("*.Example.COM.:8443")
	fmt.Println(d.Host, d.Port, err)
	// Output: *.example.com 8443 <nil>
}

func ExamplePolicy_UnmarshalJSON() {
	var p policy.Policy
	err := json.Unmarshal([]byte(`{"read_paths": ["/data"], "limits": {"memory": "1.5GiB"}}`), &p)
	fmt.Println(p.ReadPaths[0].Path, p.Limits.Memory, err)

	fmt.Println(json.Unmarshal([]byte(`{"limits": {"memroy": "1GiB"}}`), &p))
	// Output:
	// /data 1536MiB <nil>
	// line 1: limits: unknown key "memroy"; did you mean "memory"?
}

func ExamplePolicy_Validate() {
	p := policy.New().WithLimits(policy.Limits{Processes: -1})
	fmt.Println(p.Validate())
	// Output: limits.processes: must be finite and not negative; use 0 for no limit
}
