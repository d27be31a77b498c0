package secrets

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mitten/mitten/policy"
)

const canary = "canary-4f9a17c2"

func put(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(content), 0o755); err != nil {
		t.Fatal(err)
	}
	return path
}

// fetched returns a source's value, or else its error's text.
func fetched(t *testing.T, workspace string, s Source) string {
	t.Helper()
	s.Name = "TOKEN"
	got, err := New([]Source{s}, policy.ForTools(workspace), nil).Resolve(t.Context())
	if err == nil {
		return got[0].Value
	}
	if strings.Contains(err.Error(), canary) {
		t.Errorf("the error holds the value: %v", err)
	}
	return err.Error()
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	utf16 := "\xff\xfe" + strings.Join(strings.Split(canary+"\r\n", ""), "\x00") + "\x00"
	for _, content := range []string{canary, canary + "\n", "\ufeff" + canary + "\r\n", " " + canary + " \n\n", utf16} {
		if got := fetched(t, t.TempDir(), Source{File: put(t, t.TempDir(), "token", content)}); got != canary {
			t.Errorf("%q gave %q", content, got)
		}
	}
}

func TestRefusalsNameTheCauseAndNotTheValue(t *testing.T) {
	t.Setenv("MITTEN_CANARY", canary)
	dir := t.TempDir()
	for want, s := range map[string]Source{
		"is empty":               {Value: "\n"},
		"under 8 bytes":          {Value: "short"},
		"several lines":          {Value: canary + "\nX: y"},
		"control":                {Value: canary + "\x1b"},
		"not text":               {Value: canary + "\xff"},
		"starts with TOKEN=":     {Value: "export TOKEN=" + canary},
		"is not set":             {Env: "MITTEN_UNSET"},
		"value of MITTEN_CANARY": {Env: canary},
		"no such file":           {File: dir + "/missing"},
		"not a regular file":     {File: dir},
		"over 16KiB":             {Dir: dir, Command: []string{"yes", canary}},
		"exit status 3":          {Dir: dir, Command: []string{"sh", "-c", "echo $MITTEN_CANARY | tee /dev/stderr; exit 3"}},
	} {
		if got := fetched(t, t.TempDir(), s); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestTheWorkspaceCannotSteerASource(t *testing.T) {
	dir := t.TempDir()
	put(t, dir, "get-canary", "#!/bin/sh\necho "+canary)
	file := put(t, dir, "token", canary)
	if err := os.Symlink(file, dir+"/link"); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	for want, s := range map[string]Source{
		"not on PATH":     {Dir: dir, Command: []string{"get-canary"}},
		"exit status 127": {Dir: dir, Command: []string{"sh", "-c", "get-canary"}},
		"exit status 1":   {Dir: dir, Command: []string{"cat", "token"}},
		"change the link": {File: dir + "/link"},
		"name the place":  {Dir: dir, Command: []string{"cat", "./link"}},
	} {
		if got := fetched(t, t.TempDir(), s); got != canary {
			t.Errorf("outside the workspace, %v gave %q", s, got)
		}
		if got := fetched(t, dir, s); !strings.Contains(got, want) {
			t.Errorf("inside the workspace, got %q, want %q", got, want)
		}
	}
	t.Chdir(dir)
	t.Setenv("PATH", ".:")
	if got := fetched(t, t.TempDir(), Source{Dir: dir, Command: []string{"get-canary"}}); !strings.Contains(got, "not on PATH") {
		t.Errorf("a relative PATH gave %q", got)
	}
}

func TestACommandsCodeIsProtected(t *testing.T) {
	dir := t.TempDir()
	want := []string{put(t, dir, "interpreter", ""), put(t, dir, "script", "#!"+dir+"/interpreter"), put(t, dir, "inner", ""), dir + "/later"}
	source := Source{Dir: dir, Command: []string{"./script", "-c", ". " + dir + "/inner; true", "./later", dir}}
	slices.Sort(want)
	if got, err := New([]Source{source}, policy.ForTools(dir), nil).Protected(); err != nil || !slices.Equal(got, want) {
		t.Errorf("%v are not what is protected", want)
	}
}

func TestAFailedSourceIsTriedAgainAndAGoodOneKept(t *testing.T) {
	dir := t.TempDir()
	set := New([]Source{{Name: "TOKEN", File: dir + "/token"}}, policy.Policy{}, nil)
	if _, err := set.Resolve(t.Context()); err == nil {
		t.Fatal("a missing file gave a value")
	}
	for _, content := range []string{canary, "another-value"} {
		put(t, dir, "token", content)
		if got, err := set.Resolve(t.Context()); err != nil || got[0].Value != canary || len(got[0].Placeholder) != 40 {
			t.Errorf("got %v, %v", got, err)
		}
	}
}

func TestHostsOutsideThePolicyAreReported(t *testing.T) {
	allow, _ := ParseHosts([]string{"*.example.com", "localhost:*", "10.0.0.0/8:8443"})
	for host, want := range map[string]int{
		"a.example.com": 0, "a.example.com:443": 0, "localhost:8080": 0, "10.1.2.3": 0,
		"example.com": 1, "a.example.com:8443": 1, "10.1.2.3:443": 1,
	} {
		source, _ := Given("TOKEN", canary, []string{host})
		p := policy.Policy{Network: policy.Network{Allow: allow}}
		if _, warnings := New([]Source{source}, p, nil).Confine(p); len(warnings) != want {
			t.Errorf("%s: %v", host, warnings)
		}
	}
}
