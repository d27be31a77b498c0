//go:build amd64 || arm64

package box

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/box/gvisor"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/policy"
)

// frontSource stands for a current runsc, which no registry has but as source that takes minutes to build.
// It insists on the folder beside it, and on the answers that such a one needs of the broker's filter.
const frontSource = `
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
#define NEED(what) if (!(what)) return fputs(#what, stderr), 1
char dir[4096];
int try(char *name, int flags) {
	struct open_how how = {flags | O_CLOEXEC, flags & O_CREAT ? 0644 : 0, RESOLVE_NO_SYMLINKS};
	return syscall(SYS_openat2, AT_FDCWD, name, &how, sizeof how) < 0 ? errno : 0;
}
int main(int argc, char **argv) {
	if (argc == 2) return puts("-directfs") < 0; // its version, or its flags
	NEED(readlink("/proc/self/exe", dir, 4000) > 0);
	strcpy(strrchr(dir, '/'), "/gvisor-bin");
	NEED(!chdir(dir) && !access("gvisor-sentry-prewarmer", X_OK) && !access("unheard-of", R_OK) && access("unheard-of", W_OK));
	NEED(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, 0) < 0 && errno == EINVAL);
	NEED(try("/tmp/made", O_CREAT | O_EXCL) == ENOSYS && !close(creat("/tmp/made", 0644)));
	NEED(try("/tmp/made", O_CREAT | O_EXCL) == EEXIST && try("/tmp/made", O_WRONLY) == ENOSYS && !try("/tmp/made", O_RDONLY));
	return execv("gvisor_sentry", argv);
}`

func TestGVisorIsLentTheFolderBesideIt(t *testing.T) {
	whole, front := singleFileRunsc(t), t.TempDir()+"/front"
	compile := exec.Command("gcc", "-static", "-x", "c", "-o", front, "-")
	compile.Stdin = strings.NewReader(frontSource)
	if out, err := compile.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	const layOut = `cp "$1" runsc; mkdir gvisor-bin gvisor-bin/docs; cd gvisor-bin; ln -s "$2" gvisor_sentry; cp "$1" gvisor-sentry-prewarmer
		echo >unheard-of; chmod 600 unheard-of; ln -s "${PWD%/*}/runsc" "$3/runsc"; `
	for _, c := range []struct{ name, change, want string }{
		{"whole", "", ""},
		{"no folder", "rm -r ../gvisor-bin", "needs %s/gvisor_sentry: no such file"},
		{"no prewarmer", "rm gvisor-sentry-prewarmer", "needs %s/gvisor-sentry-prewarmer: no such file"},
		{"no mode", "chmod -x gvisor-sentry-prewarmer", "needs %s/gvisor-sentry-prewarmer: it is not an executable file"},
		{"a script", "rm gvisor_sentry; echo '#!/bin/sh' >gvisor_sentry; chmod +x gvisor_sentry", "needs %s/gvisor_sentry: it is not a statically linked"},
		{"a dangling link", "ln -s nowhere more", "%s/more leads nowhere"},
		{"too many", "touch $(seq 64)", "%s holds more than 64 files"},
		{"a link to the workspace", `touch "$4/more"; ln -s "$4/more"`, "a sandbox may write the gVisor runtime %s/more"},
		{"a link through the workspace", `ln -s "$1" "$4/more"; ln -s "$4/more"`, "a sandbox may write the gVisor runtime %s/more"},
		{"a hard link", `ln unheard-of "$4"`, "%s/unheard-of has another hard link"},
		{"a linked folder", `cd ..; mv gvisor-bin "$4"; ln -s "$4/gvisor-bin"`, "a sandbox may write the gVisor runtime %s\n"},
	} {
		t.Run(c.name, func(t *testing.T) {
			release, bin, workspace := t.TempDir(), t.TempDir(), t.TempDir()
			script := exec.Command("sh", "-ec", layOut+c.change, "sh", front, whole, bin, workspace)
			script.Dir = release
			if out, err := script.CombinedOutput(); err != nil {
				t.Fatalf("%v: %s", err, out)
			}
			b, err := Start(t.Context(), policy.ForTools(workspace), Options{Isolation: "gvisor", GVisor: gvisor.Runtime{Path: bin + "/runsc"}})
			if err == nil {
				defer b.Close()
				if got := bash(t, b, "grep -c ' / 9p ' /proc/mounts; test -e /runtime || echo unseen"); c.want != "" || got != "1\nunseen" {
					t.Errorf("it started, and says %q", got)
				}
			} else if want := fmt.Sprintf(c.want, release+"/gvisor-bin"); c.want == "" || !strings.Contains(hint.Text(err), want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}

// singleFileRunsc is one that can stand in for a sidecar, since it has none of its own.
func singleFileRunsc(t *testing.T) string {
	path := runsc(t)
	if _, err := os.Stat(filepath.Dir(path) + "/gvisor-bin"); !errors.Is(err, os.ErrNotExist) {
		t.Skip("this runsc has a real gvisor-bin, which every other test uses")
	}
	return path
}
