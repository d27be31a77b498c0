package python

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

const filesTool = `import os, sys
def read(file: str): return open(file).read()
def write(file: str): open(file, "a").close()
def found(file: str): return os.path.isfile(file)
def prefix(): return sys.prefix
`

func (s *session) venv(python string, flags ...string) {
	s.Helper()
	if out, err := exec.Command(python, append([]string{"-m", "venv", "--without-pip", s.dir + "/.venv"}, flags...)...).CombinedOutput(); err != nil {
		s.Skipf("install python3-venv: %v\n%s", err, out)
	}
}

func TestCodeInTheWorkspaceIsReadOnly(t *testing.T) {
	s := newSession(t)
	s.venv(basePython(t))
	// An editable install of a src layout.
	s.write("src/lib/files.py", filesTool)
	sites, _ := filepath.Glob(s.dir + "/.venv/lib/*/site-packages")
	s.write(sites[0]+"/editable.pth", s.dir+"/src/lib\nimport os; os.write(1, b'a start-up hook')\n")
	s.load("name: write, use: 'files:write', python: .venv/bin/python, workspace: write", "name: prefix, use: 'files:prefix', python: .venv")
	s.want("prefix", `{}`, `"`+s.dir+`/.venv"`)

	sb, err := s.scope.Box(t.Context())
	s.check(err)
	change := func(file string) int {
		p, err := sb.Spawn(t.Context(), box.Command{Args: []string{"sh", "-c", `echo >>"$0"`, file}})
		s.check(err)
		exit, err := p.Wait()
		s.check(err)
		return exit.Code
	}
	if s.want("write", `{"file": "notes"}`, "null"); change("notes") != 0 {
		t.Error("the session cannot write its workspace")
	}
	for _, file := range []string{"src/lib/files.py", "src/new.py", ".venv/pyvenv.cfg", sites[0] + "/new.pth"} {
		if s.fails("write", `{"file": "`+file+`"}`, tool.Denied, "Read-only"); change(file) == 0 {
			t.Errorf("the session changed %s", file)
		}
	}
}

func TestDotenvFilesAreHiddenUnlessNamed(t *testing.T) {
	s := newSession(t)
	s.write("app/src/files.py", filesTool)
	hidden := []string{".env", "app/.env.local", "app/src/.env", "app/src/deep/.env"}
	for _, file := range append(hidden, "app/src/.env.example") {
		s.write(file, "canary")
	}
	const common = "path: app/src, workspace: read, "
	s.load(common+"name: shut, use: 'files:read'", common+"name: found, use: 'files:found'",
		common+"name: open, use: 'files:read', policy: {read_paths: ["+strings.Join(hidden, ", ")+"]}")
	s.want("shut", `{"file": "app/src/.env.example"}`, `"canary"`)
	s.want("found", `{"file": "app/src/.env.example"}`, "true")
	for _, file := range hidden {
		args := `{"file": "` + file + `"}`
		s.want("open", args, `"canary"`)
		s.fails("shut", args, tool.Denied, "PermissionError", "shut's own policy.read_paths")
		s.want("found", args, "false")
	}
}

func TestOnlyARealBaseInterpreterIsGranted(t *testing.T) {
	s := newSession(t)
	base := t.TempDir()
	s.write(base+"/3.12.1/bin/python3", "")
	s.write(base+"/3.12.1/lib/other", "")
	s.check(os.Chmod(base+"/3.12.1/bin/python3", 0o755))
	s.check(os.Symlink("3.12.1", base+"/3.12")) // as uv does
	s.write(".venv/pyvenv.cfg", "home = "+base+"/3.12/bin\n")
	s.check(os.Mkdir(s.dir+"/.venv/bin", 0o755))
	s.check(os.Symlink("python3", s.dir+"/.venv/bin/python"))
	s.check(os.Symlink(base+"/3.12/bin/python3", s.dir+"/.venv/bin/python3"))

	if in, err := findInstallation(new(hostfs.Reader), ".venv", s.dir); err != nil || len(in.files) != 1 {
		t.Errorf("with no standard library: %q, %v", in.files, err)
	}
	s.write(base+"/3.12.1/lib/python3.12/os.py", "")
	want := []string{s.dir + "/.venv", base + "/3.12.1/lib", base + "/3.12/bin/python3", base + "/3.12/lib"}
	if in, err := findInstallation(new(hostfs.Reader), ".venv", s.dir); err != nil || !slices.Equal(in.files, want) {
		t.Errorf("got %q, %v; want %q", in.files, err, want)
	}
}

func TestCodeThatASandboxCouldChooseIsRefused(t *testing.T) {
	s := newSession(t)
	s.venv(basePython(t))
	t.Setenv("PATH", s.dir+"/.venv/bin")
	for _, c := range []struct{ python, workspace, want string }{
		{".venv", s.dir, ""},
		{"", s.dir, "PATH leads to"},
		{".venv", s.dir + "/src/data", ""},
		{".venv", s.dir + "/src/pkg/sub", "inside its code"},
	} {
		_, _, err := locate(new(hostfs.Reader), config.PythonTool{Use: "pkg.sub.m:f", Path: "src", Python: c.python}, s.dir+"/config.yaml").confine(new(hostfs.Reader), policy.ForTools(c.workspace))
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestWritableCodeBehindALinkOrAnEditableInstallIsRefused(t *testing.T) {
	const site = "/.venv/lib/python3.99/site-packages/"
	for name, point := range map[string]func(*session){
		"module":  func(s *session) { s.check(os.Symlink("../lib/shop/m.py", s.dir+"/src/m.py")) },
		"missing": func(s *session) { s.check(os.Symlink("../lib/none.py", s.dir+"/src/m.py")) },
		"package": func(s *session) { s.check(os.Symlink("../lib/shop", s.dir+"/src/shop")) },
		"pth":     func(s *session) { s.write(s.dir+site+"_shop.pth", s.dir+"/lib\n") },
		"finder": func(s *session) {
			s.write(s.dir+site+"__editable___shop_finder.py", "MAPPING: dict[str, str] = {'shop': '"+s.dir+"/lib/shop'}\n")
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSession(t)
			s.venv(basePython(t))
			s.write("lib/shop/m.py", "")
			s.write("data/rows.csv", "")
			s.check(os.Symlink("../data", s.dir+"/src/rows"))
			confine := func(e config.PythonTool) error {
				e.Use, e.Python = "m:f", ".venv"
				_, _, err := locate(new(hostfs.Reader), e, s.dir+"/config.yaml").confine(new(hostfs.Reader), policy.ForTools(s.dir))
				return err
			}
			s.check(confine(config.PythonTool{Path: "src", Workspace: "read"}))
			point(s)
			s.check(confine(config.PythonTool{Path: "src"}))
			s.check(confine(config.PythonTool{Path: ".", Workspace: "read"}))
			if err := confine(config.PythonTool{Path: "src", Workspace: "read"}); err == nil || !strings.Contains(err.Error(), s.dir+"/lib") {
				t.Errorf("got %v", err)
			}
		})
	}
}
