package tool_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/mitten/mitten/tool"
)

func named(name string) tool.Tool {
	return tool.Tool{Name: name, Run: func(context.Context, json.RawMessage) (any, error) { return name, nil }}
}

func registry(t *testing.T, names ...string) *tool.Registry {
	t.Helper()
	r := new(tool.Registry)
	for _, name := range names {
		if err := r.Register(named(name)); err != nil {
			t.Fatal(err)
		}
	}
	return r
}

func advertised(r *tool.Registry) (names []string) {
	for _, e := range r.List() {
		names = append(names, e.Advertised)
	}
	return names
}

func wantError(t *testing.T, err error, code tool.Code, text string) {
	t.Helper()
	e, ok := errors.AsType[*tool.Error](err)
	if !ok || e.Code != code || !strings.Contains(e.Message+"\n"+e.Hint, text) {
		t.Errorf("got %#v, want %s with %q", err, code, text)
	}
}

func TestLookupTakesBothSpellings(t *testing.T) {
	r := registry(t, "fs:read_file", "system:shell")
	for _, name := range []string{"fs:read_file", "fs_read_file"} {
		if e, err := r.Lookup(name); err != nil || e.Name != "fs:read_file" || e.Advertised != "fs_read_file" {
			t.Errorf("Lookup(%s) = %s, %s, %v", name, e.Name, e.Advertised, err)
		}
	}
	for name, hint := range map[string]string{
		"fs:raed_file": "did you mean fs:read_file?",
		"fs_readfile":  "did you mean fs_read_file?",
		"shell":        "did you mean system_shell?",
		"":             "fs_read_file, system_shell",
		"teleport":     "fs_read_file, system_shell",
	} {
		_, err := r.Lookup(name)
		wantError(t, err, tool.UnknownTool, hint)
	}
}

func TestAdvertisedNamesAreLegalDistinctAndStable(t *testing.T) {
	long := "srv:" + strings.Repeat("x", 70)
	names := []string{"srv:a.b", "srv:a:b", "srv:a_b", "srv:a/b", long, long + "y", "1st", "-x", "one:search", "two:search", "météo"}
	r := registry(t, names...)
	legal := regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_-]{0,63}$`)
	for _, e := range r.List() {
		if found, _ := r.Lookup(e.Advertised); !legal.MatchString(e.Advertised) || found.Name != e.Name {
			t.Errorf("%s is advertised as %s, which leads to %q", e.Name, e.Advertised, found.Name)
		}
	}
	slices.Reverse(names)
	if got, want := advertised(registry(t, names...)), advertised(r); len(got) != len(names) || !slices.Equal(got, want) {
		t.Errorf("names depend on the order of registration:\n%v\n%v", got, want)
	}
}

func TestNoToolShadowsAnother(t *testing.T) {
	r := registry(t, "fs:read_file", "fs_read_file", "fs_read:file")
	if e, _ := r.Lookup("fs_read_file"); e.Name != "fs:read_file" {
		t.Errorf("fs_read_file leads to %s", e.Name)
	}
	before := advertised(r)
	r.Remove("fs:read_file")
	if err := r.Replace(named("fs_read_file")); err != nil {
		t.Fatal(err)
	}
	if _, err := r.Lookup("fs_read_file"); err == nil || !slices.Equal(advertised(r), before[1:]) {
		t.Errorf("a removed tool's name was passed on: %v, then %v", before, advertised(r))
	}
}

func TestRegisterReplaceRemoveAndWatch(t *testing.T) {
	r := registry(t, "a:b")
	var seen []int
	stop := r.Watch(func() { seen = append(seen, len(r.List())) })
	next := named("a:b")
	next.Description = "new"
	if r.Register(next) == nil {
		t.Error("a name was registered twice")
	}
	if err := r.Replace(next); err != nil {
		t.Fatal(err)
	}
	next.Description, next.Parameters = "broken", json.RawMessage(`{`)
	if r.Replace(next) == nil {
		t.Error("a broken schema was accepted")
	}
	if e, _ := r.Lookup("a:b"); e.Description != "new" {
		t.Errorf("description = %q", e.Description)
	}
	if !r.Remove("a_b") || r.Remove("a_b") {
		t.Error("Remove should succeed exactly once")
	}
	stop()
	if err := r.Register(named("c")); err != nil || !slices.Equal(seen, []int{1, 0}) {
		t.Errorf("the watcher saw %v; %v", seen, err)
	}
	for _, bad := range []tool.Tool{named(""), named("a b"), named("a\x1b"), named("a\u202e"), {Name: "idle"}} {
		if r.Register(bad) == nil {
			t.Errorf("%q was registered", bad.Name)
		}
	}
}

func TestRestrict(t *testing.T) {
	r := registry(t, "fs:read_file", "fs:delete", "system:shell")
	if r.Restrict("[") == nil {
		t.Error("a malformed glob was accepted")
	}
	if err := r.Restrict("fs_read_file", "db:*", "system:shel"); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"db:a/b", "mail:send"} {
		if err := r.Register(named(name)); err != nil {
			t.Fatal(err)
		}
	}
	if got := r.List(); len(got) != 2 || got[0].Name != "db:a/b" || got[1].Name != "fs:read_file" {
		t.Errorf("enabled: %v", advertised(r))
	}
	_, err := r.Lookup("mail_send")
	wantError(t, err, tool.UnknownTool, "enabled_tools")
	if got := r.Unmatched(); len(got) != 1 || got[0].Hint != "did you mean system:shell?" {
		t.Errorf("Unmatched = %v", got)
	}
	if err := r.Restrict("*"); err != nil || len(r.List()) != 2 {
		t.Errorf("a second restriction widened the first: %v, %v", advertised(r), err)
	}
	if err := r.Restrict(); err != nil || len(r.List()) != 0 {
		t.Errorf("an empty list left %v, %v", advertised(r), err)
	}
}

func TestRegistryUnderConcurrentUse(t *testing.T) {
	r := registry(t, "kept")
	var wg sync.WaitGroup
	for i := range 8 {
		wg.Go(func() {
			defer r.Watch(func() { r.List() })()
			name := fmt.Sprint("t:", i)
			for range 30 {
				err := errors.Join(r.Register(named(name)), r.Replace(named(name)))
				if _, lost := r.Lookup("kept"); err != nil || lost != nil || !r.Remove(name) {
					t.Errorf("%s: %v, %v", name, err, lost)
				}
			}
		})
	}
	wg.Wait()
}

func TestOverlayNamesDoNotDependOnOrder(t *testing.T) {
	named := func(name string) tool.Tool { return tool.Tool{Name: name, Unavailable: "it is a test"} }
	var base tool.Registry
	if err := base.Register(named("fs:read_file")); err != nil {
		t.Fatal(err)
	}
	var seen []string
	for _, order := range [][]string{{"a_b:c", "a:b_c", "fs_read:file"}, {"fs_read:file", "a:b_c", "a_b:c"}} {
		overlay := base.Overlay("a", "a_b", "fs_read")
		for _, name := range order {
			if err := overlay.Register(named(name)); err != nil {
				t.Fatal(err)
			}
		}
		var names string
		for _, entry := range overlay.List() {
			if found, err := overlay.Lookup(entry.Advertised); err != nil || found.Name != entry.Name {
				t.Errorf("%s leads to %s: %v", entry.Advertised, found.Name, err)
			}
			names += entry.Advertised + " "
		}
		seen = append(seen, names)
		if overlay.Replace(named("fs:read_file")) == nil || overlay.Remove("fs:read_file") || len(base.List()) != 1 {
			t.Error("the overlay changed what lies beneath it")
		}
	}
	if seen[0] != seen[1] {
		t.Errorf("%q", seen)
	}
}
