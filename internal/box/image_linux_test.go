//go:build amd64 || arm64

package box

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/mitten/mitten/internal/history"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/image"
	"github.com/mitten/mitten/internal/image/imagetest"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/image/owners"
	"github.com/mitten/mitten/internal/image/volume"
	"github.com/mitten/mitten/policy"
)

// imaged is a sandbox on the tiny image.
type imaged struct {
	*Box
	t         *testing.T
	workspace string
	options   Options
}

// inAMicroVM says that a run has asked for that kind in place of the others. It is too slow for every run.
func inAMicroVM() bool { return os.Getenv("MITTEN_TEST_ISOLATION") == "microvm" }

func emulated() Options {
	return Options{Isolation: "microvm", MicroVM: MicroVM{Accel: "tcg", Kernel: os.Getenv("MITTEN_TEST_KERNEL"), Virtiofsd: os.Getenv("MITTEN_TEST_VIRTIOFSD")}}
}

// usualKind is the default, unless a run has asked for a microVM.
func usualKind() Options {
	if inAMicroVM() {
		return emulated()
	}
	return Options{}
}

// onEachKind runs a test under each kind of isolation that takes an image.
func onEachKind(t *testing.T, test func(t *testing.T, o Options)) {
	t.Parallel()
	if inAMicroVM() {
		test(t, emulated())
		return
	}
	for _, kind := range []string{"namespaces", "gvisor"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			if kind == "gvisor" && os.Getenv("MITTEN_TEST_RUNSC") == "" {
				t.Skip("there is no runsc")
			}
			test(t, Options{Isolation: kind, GVisor: GVisor{Path: os.Getenv("MITTEN_TEST_RUNSC")}})
		})
	}
}

// startImage starts one, whose workspace is a folder of the host's or, with own, the image's /app.
func startImage(t *testing.T, o Options, own bool, change func(policy.Policy) policy.Policy, more ...imagetest.Entry) imaged {
	o.State = hostfs.Real(t.TempDir())
	t.Cleanup(func() { _ = layer.Remove(o.State) })
	more = append(more, imagetest.File("home/user/private", "mine\n", 0o600).Owned(1000, 1000))
	for _, name := range []string{"a", "b", "c", "folder/d"} {
		more = append(more, imagetest.File("app/lower/"+name, name, 0o644))
	}
	base, err := image.Store{State: o.State}.Get(t.Context(), imagetest.Tiny(t, more...), nil)
	if err != nil {
		t.Fatal(err)
	}
	workspace, options := hostfs.Real(t.TempDir()), volume.Options{State: o.State, Base: &base}
	if own {
		options.StandIn = workspace
	}
	if o.Volume, err = volume.Open(options); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = o.Volume.Close() })
	o.History, o.Place = &history.Store{State: o.State, MaxSize: 1 << 30, MaxAge: history.DefaultMaxAge}, history.Workspace{Path: workspace}
	if own {
		o.Workspace, o.Workdir, o.Place.Volume = o.Volume, o.Volume.Workdir(), o.Volume
	}
	o.Author.User = "ada"
	p := policy.ForTools(workspace)
	if o.Isolation == "microvm" { // a small machine boots sooner
		p.Limits.Memory, p.Limits.Tmp, p.Limits.CPUs = 512*policy.MiB, 0, 1
	}
	if change != nil {
		p = change(p)
	}
	b, err := Start(t.Context(), p, o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = b.Close() })
	return imaged{b, t, workspace, o}
}

// run returns a script's output, and "failed" after it if it did.
func (b imaged) run(user, script string) string {
	b.t.Helper()
	var out strings.Builder
	p, err := b.Spawn(b.t.Context(), Command{User: user, Args: []string{"sh", "-ec", "exec 2>&1; " + script}, Stdout: &out})
	if err != nil {
		return err.Error()
	}
	if exit, err := p.Wait(); err != nil {
		b.t.Fatal(err)
	} else if exit.Code != 0 {
		out.WriteString("failed")
	}
	return out.String()
}

// expect takes a want that starts with "…" for a part of the output.
func (b imaged) expect(user, script, want string) {
	b.t.Helper()
	got := b.run(user, script)
	if part, partly := strings.CutPrefix(want, "…"); partly && !strings.Contains(got, part) || !partly && got != want {
		b.t.Errorf("%s\ngave %q, want %q", script, got, want)
	}
}

func (b imaged) undo() {
	b.t.Helper()
	view := history.View{Store: b.options.History, Workspace: b.options.Place, User: "ada"}
	if _, err := view.Undo(history.UndoOptions{Author: history.Author{Call: history.Call{ID: "UNDO", User: "ada"}}}); err != nil {
		b.t.Fatal(err)
	}
}

func (b imaged) hasUsers() bool { return b.kind.Users && owners.Find().Real() }

func TestAnImageIsAWritableRootThatShowsNothingOfTheHost(t *testing.T) {
	onEachKind(t, func(t *testing.T, o Options) {
		granted, canary := hostfs.Real(t.TempDir()), filepath.Join(t.TempDir(), "canary")
		if err := errors.Join(os.WriteFile(granted+"/shown", []byte("shown\n"), 0o600), os.WriteFile(canary, nil, 0o644)); err != nil {
			t.Fatal(err)
		}
		b := startImage(t, o, false, func(p policy.Policy) policy.Policy { return p.AllowRead(granted) })
		b.expect("", `id -u; echo $IMAGE $HOME; pwd; cat /app/hello.txt /home/user/private `+granted+`/shown`, "0\ntiny /root\n"+b.workspace+"\nhello\nmine\nshown\n")
		b.expect("", `mkdir -p /usr/lib/new /fresh; echo a > /usr/lib/new/f; mv /usr/lib/new/f /fresh; rm /usr/bin/vi; echo b >> /etc/hosts; echo c > /tmp/t; echo d > /home/user/d; cat /fresh/f`, "a\n")
		b.expect("", `cat `+canary, "…No such file")
		b.expect("", `ls /usr/bin/python3`, "…No such file")
		b.expect("", `touch `+granted+`/new`, "…Read-only")
		b.expect("", `touch /.mitten/new`, "…Read-only")
		b.expect("", `mknod /disk b 8 0`, "…not permitted")
		b.expect("", `mount -t tmpfs none /tmp`, "…failed")
		b.expect("", `kill -9 1 2>/dev/null || true; : < /proc/$$/mem; : > /proc/$$/fd/1`, "")
		b.expect("", `: < /proc/1/mem`, "…failed")
		b.expect("", `for fd in 3 4 5 6; do if (: > /proc/1/fd/$fd) 2>/dev/null; then readlink /proc/1/fd/$fd; fi; done`, "")
		if _, err := os.Stat(filepath.Join(b.options.Volume.Upper(), "fresh/f")); err != nil {
			t.Errorf("the change is not in the volume: %v", err)
		}
	})
}

func TestAnImagesRootCannotMisuseTheHostsWorkspace(t *testing.T) {
	onEachKind(t, func(t *testing.T, o Options) {
		b := startImage(t, o, false, func(p policy.Policy) policy.Policy {
			if err := errors.Join(os.WriteFile(p.Workspace+"/hidden", []byte("canary"), 0o644), os.WriteFile(p.Workspace+"/.env", []byte("KEY=canary"), 0o644)); err != nil {
				t.Fatal(err)
			}
			return p.Hide("hidden")
		})
		b.expect("", `cp /bin/busybox /usr/bin/own; chmod 4755 /usr/bin/own; stat -c %a /usr/bin/own`, "4755\n")
		b.expect("", `cp /bin/busybox program; chmod 4755 program 2>/dev/null || true; stat -c %a program`, "755\n")
		b.expect("", `chown 1000:1000 program; cat .env`, "")
		if info, err := os.Stat(b.workspace + "/program"); err != nil || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() || info.Mode()&os.ModeSetuid != 0 {
			t.Errorf("on the host it is %v, %v", info, err)
		}
		if got := b.run("", `cat hidden`); strings.Contains(got, "canary") || o.Isolation != "gvisor" && !strings.Contains(got, "Permission denied") {
			t.Errorf("a hidden file gave %q", got)
		}
		b.expect("", `mkdir -p .git/hooks; echo x > .git/hooks/pre-commit`, "…Read-only")
		// The broker knows the workspace by its path.
		b.expect("", `mkdir /other; mv /other /moved`, "")
		b.expect("", `busybox mv -T `+filepath.Dir(b.workspace)+` `+filepath.Dir(b.workspace)+`-moved`, "…busy")
		if b.hasUsers() {
			b.expect("user", `touch /tmp/theirs`, "")
			b.expect("", `mkdir -m 777 open; chmod 755 .`, "")
			b.expect("user", `touch open/theirs`, "…Permission denied")
		}
	})
}

func TestAnImagesUsersAreRealOrFaked(t *testing.T) {
	onEachKind(t, func(t *testing.T, o Options) {
		b := startImage(t, o, true, nil)
		b.expect("root", `touch /f; chown user:user /f; su user -c true; echo $USER`, "root\n")
		if !b.hasUsers() {
			b.expect("user", `true`, "…only root")
			return
		}
		b.expect("", `stat -c %u:%g /f /home/user; echo secret > /root/answer; echo secret > answer; chmod 600 answer; mkfifo -m 600 pipe`, "1000:1000\n1000:1000\n")
		b.expect("user", `id -u; cd; pwd; cat private; mkdir d; echo a > d/f; chmod 600 d/f; stat -c %u:%g d/f; echo e > /dev/stderr`, "1000\n/home/user\nmine\n1000:1000\ne\n")
		b.expect("nobody-at-all", `true`, "…no such user")
		b.expect("1000:0", `id -g`, "0\n")
		for _, script := range []string{`cat /root/answer`, `echo > /usr/new`, `echo >> answer`, `cat <> answer`, `rm -f hello.txt`, `mkdir d`, `echo > pipe`} {
			b.expect("user", script, "…Permission denied")
		}
		b.expect("user", `chmod 777 answer`, "…not permitted")
		b.expect("user", `chown 0 /home/user/private`, "…not permitted")
		b.expect("", `chown user .`, "")
		b.expect("user", `echo a > theirs; stat -c %u theirs`, "1000\n")
	})
}

func TestAWorkspaceInAVolumeHasHistory(t *testing.T) {
	onEachKind(t, func(t *testing.T, o Options) {
		b := startImage(t, o, true, nil)
		// Nothing in it runs outside, so no name is protected.
		b.expect("", `pwd; mkdir -p .git/hooks; echo x > .git/hooks/pre-commit; head -c 2000000 /dev/urandom > large; md5sum large > /sum`, "/app\n")
		b.expect("", `echo more >> hello.txt; mv hello.txt moved; mv lower/a a; chmod 700 lower lower/b; ln lower/c linked; mv lower/folder folder; rm -r .git large; echo new > new; echo kept > /usr/outside`, "")
		if entries, _ := os.ReadDir(b.workspace); len(entries) > 0 {
			t.Errorf("the stand-in holds %v", entries)
		}
		b.undo()
		b.expect("", `ls -A . lower lower/folder | xargs; stat -c %a lower lower/b; cat hello.txt .git/hooks/pre-commit /usr/outside; md5sum -c /sum; echo again >> hello.txt`, ".: .git hello.txt large lower lower: a b c folder lower/folder: d\n755\n644\nhello\nx\nkept\nlarge: OK\n")
	})
}

func TestAnImageNeedsMounts(t *testing.T) {
	_, err := Start(t.Context(), policy.ForTools(t.TempDir()), Options{Isolation: "landlock", Workdir: "/work"})
	if err == nil || !strings.Contains(err.Error(), "no mounts") {
		t.Errorf("got %v", err)
	}
}

// scripts/test runs the tests of images as root, as a user with a range of ids, and as one without.
func TestUsersAreRealWhereThereAreIDs(t *testing.T) {
	if ids := owners.Find(); !ids.Real() && (os.Getenv("MITTEN_TEST_RANGED") != "" || ids.Lack == nil) {
		t.Errorf("there is only root: %v", ids.Lack)
	}
}

func TestAnImagesFoldersCanBeRenamed(t *testing.T) {
	t.Parallel()
	b := startImage(t, usualKind(), true, nil)
	// BusyBox's mv would copy after EXDEV, and a copy has another inode.
	b.expect("", `touch lower/folder/d /home/user/private; chmod 750 lower/folder; was=$(stat -c '%i %u %a' lower/folder/d /home/user/private; stat -c '%u %a' lower/folder /home/user)
		mv lower moved; mv /home /away
		test "$was" = "$(stat -c '%i %u %a' moved/folder/d /away/user/private; stat -c '%u %a' moved/folder /away/user)"; ls -A . moved | xargs`, ".: hello.txt moved moved: a b c folder\n")
	b.undo()
	b.expect("", `ls -A . lower | xargs; cat lower/folder/d`, ".: hello.txt lower lower: a b c folder\nfolder/d")
}

func TestAWriteThroughANewNameIsUndone(t *testing.T) {
	t.Parallel()
	b := startImage(t, usualKind(), true, nil)
	b.expect("", `ln hello.txt other; echo more >> other; cat hello.txt`, "hello\nmore\n")
	b.undo()
	b.expect("", `ls; cat hello.txt`, "hello.txt\nlower\nhello\n")
}

func TestHiddenPathsBindAnImagesFiles(t *testing.T) {
	t.Parallel()
	b := startImage(t, usualKind(), true, func(p policy.Policy) policy.Policy { return p.Hide("lower/a", "/app/lower/b", "/home/user/private") })
	b.expect("", `cat lower/c /etc/hostname`, "cmitten\n")
	for _, file := range []string{"lower/a", "lower/b", "/home/user/private"} {
		b.expect("", `cat `+file, "…Permission denied")
	}
	b.expect("", `mv /home/user /home/other`, "…busy")
	b.expect("", `mv lower other 2>/dev/null || ls -A . lower | xargs`, ".: hello.txt lower lower: a b c folder\n")
}

func TestAnImageMayHaveLinksForEtcAndTmp(t *testing.T) {
	t.Parallel()
	b := startImage(t, usualKind(), true, nil, imagetest.File("usr/etc/own", "a", 0o644), imagetest.File("var/tmp/own", "b", 0o644),
		imagetest.Symlink("etc", "usr/etc"), imagetest.Symlink("tmp", "var/tmp"))
	b.expect("", `cat /etc/own /tmp/own`, "ab")
}
