package mitten_test

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mitten/mitten"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

func names(session *mitten.Session) (all []string) {
	for _, entry := range session.Tools() {
		all = append(all, entry.Name)
	}
	return all
}

func load(t *testing.T, dir, text string) mitten.Option {
	t.Helper()
	path := filepath.Join(dir, "config.yaml")
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	config, err := mitten.LoadConfig(path)
	if err != nil {
		t.Fatal(err)
	}
	return mitten.WithConfig(config)
}

func TestEnabledTools(t *testing.T) {
	for name, c := range map[string]struct {
		options []mitten.Option
		want    string
	}{
		"unset": {nil, "fs:delete fs:glob fs:grep fs:list_dir fs:patch fs:read_file fs:str_replace fs:write_file " +
			"git:checkout git:clone git:commit git:diff git:log git:pull git:push git:status history:diff history:undo http:fetch network:request " +
			"process:input process:list process:output process:start process:stop repl:list repl:reset repl:run system:shell t tools:create weather:get web:search"},
		"option":       {[]mitten.Option{mitten.WithEnabledTools("fs:g*", "t")}, "fs:glob fs:grep t"},
		"empty option": {[]mitten.Option{mitten.WithEnabledTools()}, ""},
		"empty config": {[]mitten.Option{load(t, t.TempDir(), "enabled_tools: []")}, ""},
		"both":         {[]mitten.Option{load(t, t.TempDir(), "enabled_tools: [fs_grep, t]"), mitten.WithEnabledTools("fs:*")}, "fs:grep"},
	} {
		rt, session := open(t, c.options...)
		define(t, rt, func(context.Context) (any, error) { return true, nil })
		if got := strings.Join(names(session), " "); got != c.want {
			t.Errorf("%s: tools = %s", name, got)
		}
		if r := session.Call(t.Context(), "t", nil); r.OK != slices.Contains(strings.Fields(c.want), "t") {
			t.Errorf("%s: calling t gave %s", name, r.Text())
		}
	}
}

func TestAMisspeltEnabledToolIsReported(t *testing.T) {
	var log strings.Builder
	open(t, mitten.WithEnabledTools("fs:*", "system:shel"), mitten.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	if got := log.String(); strings.Count(got, "\n") != 1 || !strings.Contains(got, "did you mean system:shell?") {
		t.Errorf("log: %s", got)
	}
}

func TestOpenChecksTheWorkspace(t *testing.T) {
	rt, _ := open(t)
	dir, other := t.TempDir(), t.TempDir()
	own := mitten.WithSessionPolicy(policy.ForTools(dir))
	for _, workspace := range []string{"", dir} {
		if session, err := rt.Open(t.Context(), workspace, own); err != nil || session.Workspace() != dir {
			t.Errorf("Open(%q): %v", workspace, err)
		}
	}
	if _, err := rt.Open(t.Context(), other, own); err == nil || !strings.Contains(err.Error(), "its own policy") {
		t.Errorf("another workspace's policy: %v", err)
	}
	for workspace, want := range map[string]string{"": "no workspace", filepath.Join(dir, "gone"): "no such file", "mitten.go": "is a file"} {
		if _, err := rt.Open(t.Context(), workspace); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Open(%q): got %v, want %q", workspace, err, want)
		}
	}
}

func TestClosedMeansClosed(t *testing.T) {
	rt, session := open(t)
	if err := rt.Close(); err != nil {
		t.Fatal(err)
	}
	wantFailure(t, session.Call(t.Context(), "fs:list_dir", nil), tool.Unavailable, "closed")
	if _, err := rt.Open(t.Context(), t.TempDir()); err == nil {
		t.Error("a closed runtime opened a session")
	}
}
