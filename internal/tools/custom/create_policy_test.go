package custom

import (
	"os"
	"testing"

	"github.com/mitten/mitten/internal/session/grant"
	"github.com/mitten/mitten/policy"
)

func TestCommonNetwork(t *testing.T) {
	network := func(text string) policy.Network {
		var p policy.Policy
		if err := p.UnmarshalJSON([]byte("network: " + text)); err != nil {
			t.Fatal(err)
		}
		return p.Network
	}
	for _, c := range [][3]string{
		{"full", "full", "full"},
		{"full", "none", "none"},
		{"full", `[a.example, "localhost:80", 10.0.0.1, 0.0.0.0/0]`, "a.example"},
		{`["*.example.com:*"]`, `[a.example.com, example.com, notexample.com]`, "a.example.com"},
		{`["*.example.com"]`, `["*.a.example.com:*"]`, "*.a.example.com"},
		{`[a.example]`, `["a.example:443", "a.example:22"]`, "a.example:443"},
		{`[10.0.0.0/8]`, `[10.1.0.0/16, 192.168.0.1]`, "10.1.0.0/16"},
		{"localhost", `["localhost:5432"]`, "localhost:5432"},
	} {
		for i := range 2 {
			if got := describeNetwork(grant.CommonNetwork(network(c[i]), network(c[1-i]))); got != c[2] {
				t.Errorf("%s and %s give %s, want %s", c[i], c[1-i], got, c[2])
			}
		}
	}
}

func TestFailedLoadKeepsThePreviousVersion(t *testing.T) {
	s := toolStore(t.TempDir())
	const good = "description: A test.\nrun: [cat]\n"
	if err := s.save("it", map[string][]byte{manifestFile: []byte(good)}); err != nil {
		t.Fatal(err)
	}
	if s.save("it", map[string][]byte{manifestFile: []byte("run: [")}) == nil {
		t.Error("saved a tool that does not load")
	}
	entries, _ := os.ReadDir(string(s))
	if kept, _ := os.ReadFile(s.path("it/" + manifestFile)); string(kept) != good || len(entries) != 1 {
		t.Errorf("kept %q among %v", kept, entries)
	}
}
