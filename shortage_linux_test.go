package mitten_test

import (
	"cmp"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mitten/mitten"
	"github.com/mitten/mitten/internal/hostfs/shortagetest"
)

// In each config, only reading a file or a folder shows that the canary is code.
func TestALackOfDescriptorsLeavesNoCodeWritable(t *testing.T) {
	for name, c := range map[string]struct{ config, canary string }{
		"an MCP server's import":    {"mcp_servers: {s: {command: python3, args: [server.py]}}", "helper.py"},
		"an MCP server's Python":    {"mcp_servers: {s: {command: ./py/bin/python3}}", "py/lib/python3.12/os.py"},
		"a Python tool's library":   {"tools: [{name: f, use: 'm:f', python: py/bin/python3}]", "py/lib/python3.12/os.py"},
		"a custom tool's script":    {"tools_dir: tools", "helper.py"},
		"a guardrail's interpreter": {"guardrail: {command: [./script]}", "py/bin/python3"},
		"a secret's interpreter":    {"secrets: {S: {from_command: [./script], hosts: [example.com]}}", "py/bin/python3"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			for file, text := range map[string]string{
				"server.py": "import helper", "helper.py": "", "py/lib/python3.12/os.py": "",
				"script": "#!" + dir + "/py/bin/python3", "py/bin/python3": "#!/bin/sh\necho '{\"allow\":true}'",
				"tools/t/tool.yaml": "description: d\nrun: [python3, ../../helper.py]",
			} {
				file = filepath.Join(dir, file)
				if err := cmp.Or(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, []byte(text), 0o755)); err != nil {
					t.Fatal(err)
				}
			}
			options := []mitten.Option{load(t, dir, c.config), mitten.WithState(t.TempDir()), mitten.WithLogger(slog.New(slog.DiscardHandler))}
			var session *mitten.Session
			var err error
			begin := func() {
				var rt *mitten.Runtime
				if rt, err = mitten.New(options...); err == nil {
					t.Cleanup(func() { _ = rt.Close() })
					session, err = rt.Open(t.Context(), dir)
				}
			}
			writes := func(file string) bool {
				return session.Call(t.Context(), "fs:write_file", []byte(`{"path": "`+file+`", "content": "x"}`)).OK
			}
			if begin(); err != nil || !writes("notes") || writes(c.canary) {
				t.Fatalf("control: %v", err)
			}
			if shortagetest.During(t, begin); err == nil {
				t.Errorf("a session opened, and wrote %s: %v", c.canary, writes(c.canary))
			} else if !strings.Contains(err.Error(), "ulimit -n") {
				t.Error(err)
			}
		})
	}
}
