package custom_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mitten/mitten"
	core "github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/tool"
)

// host has a workspace with tools_dir inside it, where it is hardest to protect.
type host struct {
	*testing.T
	root, workspace, tools string
}

func newHost(t *testing.T) *host {
	// The sandbox's own /tmp would hide a canary there whatever the policy.
	root, err := os.MkdirTemp("/var/tmp", "mitten-custom")
	if err != nil {
		root = t.TempDir()
	}
	t.Cleanup(func() { os.RemoveAll(root) })
	h := &host{t, root, root + "/project", root + "/project/tools"}
	h.write(h.workspace+"/note", `"a note"`)
	return h
}

func (h *host) check(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

func (h *host) write(path, text string) {
	h.Helper()
	h.check(os.MkdirAll(filepath.Dir(path), 0o755))
	h.check(os.WriteFile(path, []byte(text), 0o644))
}

// script adds a folder tool that runs a shell script.
func (h *host) script(name, source, more string) {
	h.write(h.tools+"/"+name+"/main.sh", source)
	h.write(h.tools+"/"+name+"/tool.yaml", "description: A test.\nrun: [bash, main.sh]\n"+more)
}

func (h *host) start(config string) *mitten.Runtime {
	h.Helper()
	h.write(h.root+"/config.yaml", "tools_dir: project/tools\nshell: {unlisted: allow}\n"+config)
	c, err := mitten.LoadConfig(h.root + "/config.yaml")
	h.check(err)
	rt, err := mitten.New(mitten.WithConfig(c), mitten.WithState(h.root+"/state"))
	h.check(err)
	h.Cleanup(func() { rt.Close() })
	return rt
}

// confinement returns what a review would be told of a user's tool, under the config of the last start.
func (h *host) confinement(user, name string) *scope.Confinement {
	h.Helper()
	c, err := mitten.LoadConfig(h.root + "/config.yaml")
	h.check(err)
	rt, err := core.New(core.Options{Config: c, State: h.root + "/state"})
	h.check(err)
	defer rt.Close()
	s, err := rt.Open(core.Terms{Workspace: h.workspace, User: user})
	h.check(err)
	h.check(s.Ready(h.Context()))
	return s.Confinement(name)
}

type session struct {
	*host
	*mitten.Session
}

func (h *host) open(rt *mitten.Runtime, options ...mitten.SessionOption) session {
	h.Helper()
	s, err := rt.Open(h.Context(), h.workspace, options...)
	h.check(err)
	return session{h, s}
}

type object = map[string]any

func (s session) call(name string, args object, options ...mitten.CallOption) tool.Result {
	data := []byte("{}")
	if args != nil {
		data, _ = json.Marshal(args)
	}
	return s.Call(s.Context(), name, data, options...)
}

func (h *host) gives(r tool.Result, want string) {
	h.Helper()
	if !r.OK || !strings.Contains(string(r.Output), want) {
		h.Errorf("%s gave %s and %+v, want %s", r.Tool, r.Output, r.Error, want)
	}
}

func (h *host) fails(r tool.Result, code tool.Code, want string) {
	h.Helper()
	if r.OK || r.Error.Code != code || !strings.Contains(r.Error.Message+" "+r.Error.Hint, want) {
		h.Errorf("%s gave %.200s and %+v, want %s with %q", r.Tool, r.Output, r.Error, code, want)
	}
}
