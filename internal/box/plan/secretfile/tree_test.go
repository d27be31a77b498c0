//go:build linux

package secretfile

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/box/plan/gitmeta"
)

func TestSecretsAtAnyDepth(t *testing.T) {
	f := newFixture(t)
	hidden := []string{
		".envrc", ".git-credentials", ".netrc", ".pypirc", "a/b/c/d/id_ed25519", "a/\xff/.env", "deploy/prod.env", "services/api/.env", "services/api/.env.local",
	}
	for _, name := range slices.Concat(hidden, []string{
		"a/.env.example", "a/example.env", "a/prod.sample.env", "a/.envrc.example", "a/id_ed25519.pub", "a/environment", "b.env/x",
		"node_modules/p/.env", "a/vendor/p/id_rsa", "py/lib/python3/site-packages/p/.env",
	}) {
		f.write(name, "secret")
	}
	f.track("test/fixtures/.env", "tracked")
	f.write("dist/.env", "")
	f.must(os.Symlink(".env.example", f.ws+"/a/.env"))
	f.wantHidden(f.open(), hidden...)
}

func TestSettingsAreHiddenOnlyWithAToken(t *testing.T) {
	for text, secret := range map[string]bool{
		"registry=https://example.com/\nsave-exact=true\n": false,
		"//example.com/:_authToken=${NPM_TOKEN}\n":         false,
		"//example.com/:_authToken=\nfund=false\n":         false,
		"//example.com/:_authToken=npm_abc\n":              true,
		"_auth = \"YTpi\"\n":                               true,
		"registry=https://me:pw@example.com/\n":            true,
	} {
		f := newFixture(t)
		f.write("web/.npmrc", "fund=false\n")
		s := f.open()
		f.settle(s)
		f.write("web/.npmrc", text) // in place, so its folder does not change
		if f.must(s.Search()); (len(s.Hidden()) == 1) != secret {
			t.Errorf("%q: hidden: %v", text, s.Hidden())
		}
	}
}

func TestTrackedIsJudgedInTheNearestRepository(t *testing.T) {
	f := newFixture(t)
	f.track("lib/outer.env", "tracked only outside")
	f.track("pkg/a.env", "tracked")
	f.git("init", "-q", "lib")
	f.git("init", "-q", "--separate-git-dir", f.ws+"/.git/mod", "module") // as a submodule is laid out
	for _, dir := range []string{"lib", "module"} {
		f.write(dir+"/test/.env", "tracked")
		f.git("-C", dir, "add", "test/.env")
		f.write(dir+"/.env", "secret")
	}
	f.wantHidden(f.open(), "lib/.env", "lib/outer.env", "module/.env")

	f.write("pkg/b.env", "secret")
	f.ws, f.record = f.ws+"/pkg", ""
	f.wantHidden(f.open(), "b.env")
}

func TestAMovedTrackedFileStaysVisible(t *testing.T) {
	f := newFixture(t)
	f.track("old/.env", "tracked")
	s := f.open()
	f.own(s, "new/.env", func() { f.must(os.Rename(f.ws+"/old", f.ws+"/new")) })
	f.wantHidden(s)
	f.write("new/.env", "secret")
	f.wantHidden(s, "new/.env")
}

// large makes a tree that is worth saving and watching, and waits until its stamps can be relied on.
func (f fixture) large() {
	for i := range manyFolders {
		f.must(os.MkdirAll(fmt.Sprintf("%s/d%d/sub", f.ws, i), 0o755))
	}
	for st, _ := StampOf(fmt.Sprintf("%s/d%d/sub", f.ws, manyFolders-1)); !st.SettledAt(time.Now()); {
		time.Sleep(10 * time.Millisecond)
	}
}

func TestARememberedWalkMissesNothing(t *testing.T) {
	f := newFixture(t)
	f.large()
	f.open()
	f.write("d1/sub/.env", "secret")
	s := f.open()
	kept := s.tree.folders["d2/sub"]
	f.wantHidden(s, "d1/sub/.env")
	if s.tree.walks != 1 || s.tree.folders["d2/sub"] != kept {
		t.Error("the second run listed a folder that had not changed")
	}
	want := []string{"d1/sub/.env"}
	for i, name := range []string{"d2/sub/.env", "d3/new/deep/.env", "d3/new/deep/id_rsa", "d4/sub/.env", "d5/sub/.env"} {
		f.wantHidden(s, want...)
		if i >= 3 { // a folder that comes back under its name is another folder
			f.must(os.Rename(filepath.Dir(filepath.Dir(f.ws+"/"+name)), f.ws+"/away"+name[:2]))
			f.must(os.MkdirAll(filepath.Dir(f.ws+"/"+name), 0o755))
			f.wantHidden(s, want...)
		}
		f.write(name, "secret")
		want = append(want, name)
		f.wantHidden(s, want...)
	}

	saved, err := os.ReadFile(s.tree.file)
	f.must(err)
	for i, size := range []int{0, len(treeVersion) + 3, len(saved) / 2, len(saved) - 1} {
		f.must(os.WriteFile(s.tree.file, saved[:size], 0o600))
		want = append(want, fmt.Sprintf("d%d/sub/.env", 6+i))
		f.write(want[len(want)-1], "secret")
		f.wantHidden(f.open(), want...)
	}
}

func TestTheBoundIsReportedAndForgetsNothing(t *testing.T) {
	f := newFixture(t)
	f.write("z/deep/.env", "secret")
	if s := f.open(); s.Missed() != "" {
		t.Errorf("control: %s", s.Missed())
	}
	for _, bound := range []*int{&maxFolders, &maxEntries} {
		old := *bound
		*bound = 8
		for i := range 10 {
			f.write(fmt.Sprintf("a/%d/x", i), "")
		}
		s := f.open()
		if f.wantHidden(s, "z/deep/.env"); !strings.Contains(s.Missed(), "its bound of") {
			t.Errorf("missed: %q", s.Missed())
		}
		*bound = old
	}
}

func TestTheWorkspaceIsSearchedBeforeTheRepositoryAroundIt(t *testing.T) {
	f := newFixture(t)
	f.write("vendor/api/a/b/.env", "secret")
	for i := range 10 {
		f.write(fmt.Sprintf("%d/x", i), "")
	}
	defer func(old int) { maxFolders = old }(maxFolders)
	maxFolders = 8
	s, err := OpenAround(f.ws, f.ws+"/vendor/api", gitmeta.Repo{}, f.record, "", "")
	f.must(err)
	if f.wantHidden(s, "vendor/api/a/b/.env"); s.Missed() == "" {
		t.Error("the bound was not reached")
	}
}

func TestASandboxKeepsItsOwnFilesUntilAnotherChangesThem(t *testing.T) {
	f := newFixture(t)
	s := f.open()
	for _, name := range []string{".env", "tmp/id_rsa"} {
		f.own(s, name, func() { f.write(name, "made by a test") })
	}
	f.write("other/id_rsa", "secret")
	s.tree.due = time.Time{}
	f.must(s.Glance())
	f.wantLast(s, "other/id_rsa")
	f.wantHidden(f.open(), "other/id_rsa")

	f.write(".env", "secret")
	f.saveByRename("tmp/id_rsa", "made by a user")
	f.wantHidden(s, ".env", "other/id_rsa", "tmp/id_rsa")

	// A claim on a hidden file reveals nothing.
	f.own(s, ".env", func() {})
	f.wantHidden(s, ".env", "other/id_rsa", "tmp/id_rsa")
}

func TestRecordsOfFormat1KeepTheirMeaning(t *testing.T) {
	f := newFixture(t)
	for _, name := range []string{".env", ".env.edited", ".env.new", "sub/.env"} {
		f.track(name, "tracked")
	}
	for _, name := range []string{".env.edited", ".env.new", "sub/.env"} {
		f.write(name, "changed")
	}
	id, err := identify(f.ws + "/.env.edited")
	f.must(err)
	f.must(os.MkdirAll(filepath.Dir(f.record), 0o700))
	f.must(os.WriteFile(f.record, fmt.Appendf(nil, `{"version":1,"hidden":[".env"],"visible":{".env.edited":%q}}`, id), 0o600))
	f.wantHidden(f.open(), ".env", ".env.new")
	f.wantHidden(f.open(), ".env", ".env.new")
}
