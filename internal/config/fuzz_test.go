package config

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"
)

// A config loads or is refused in its file's name, and reads the same as Windows saves it.
func FuzzLoad(f *testing.F) {
	for _, seed := range []string{
		"policy:\n  network: [a.test]\n  limits: {memory: 1GiB}\nshell: {allow: [make], unlisted: deny}\nsession: {idle_timeout: 5m}\n",
		"rules:\n  - {tool: 'fs:*', args: {path: 'docs/**'}, action: ask}\nguardrail: {command: [check]}\naudit: {max_age: 9d}\napprovals: {expiry: 1h}\n",
		"secrets:\n  A: {from_env: A, hosts: [a.test]}\nmcp_servers:\n  s: {url: 'https://a.test/', headers: {K: $secret(A)}}\n  t: {command: t, args: [~/x]}\n",
		"serve:\n  listen: ':1'\n  folders: [{path: /, users: [a]}]\n  quotas: {disk: 1GiB}\ntools_dir: ${UNSET:-x}\nenabled_tools: &e [a]\n",
		`{"tools": [{"name": "a", "use": "m:f"}], "web": {"search_url": "https://a.test"}, "isolation": "gvisor", "review": {}}`,
	} {
		f.Add(seed)
	}
	file := filepath.Join(f.TempDir(), "config.yaml")
	f.Fuzz(func(t *testing.T, text string) {
		load := func(text string) (*Config, error) {
			if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
			return Load(file)
		}
		c, err := load(text)
		if err != nil && !strings.HasPrefix(err.Error(), file+": ") {
			t.Errorf("the error does not name the file: %v", err)
		}
		if !utf8.ValidString(text) || strings.ContainsAny(text, "\r\x00") {
			return
		}
		saved, savedErr := load("\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"))
		if (err == nil) != (savedErr == nil) || !reflect.DeepEqual(c, saved) {
			t.Errorf("as it is: %s\nwith a mark and CRLF: %s", fmt.Sprint(c, err), fmt.Sprint(saved, savedErr))
		}
	})
}
