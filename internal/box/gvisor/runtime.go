package gvisor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/hostfs"
)

// Runtime says which runsc to run, and how.
type Runtime struct {
	// Path is runsc's. Empty means the first of its usual places that exists.
	// PATH is never searched, since a sandbox may write a folder on it.
	Path string
	// Flags go before runsc's command, such as --platform=ptrace.
	Flags []string
}

var usualPlaces = []string{"/usr/local/bin/runsc", "/usr/bin/runsc"}

// fixedFlags are those that the sandbox's promises rest on.
var fixedFlags = []string{
	"--rootless=true", "--root=" + scratch + "/state", "--ignore-cgroups=true", "--network=none", "--host-uds=none", "--host-fifo=none",
	"--overlay2=none", "--file-access-mounts=shared",
	// With directfs the sentry opens files from a mount namespace of its own, where a guard can be renamed away.
	noDirectFS, noCache,
}

const (
	noCache    = "--dcache=0"
	noDirectFS = "--directfs=false"
	// scratch is the runtime's own temporary folder, in the stage.
	scratch = "/tmp"
)

// Check refuses what is wrong on any host. key is the setting at fault.
func (r Runtime) Check() (key string, err error) {
	if r.Path != "" && !filepath.IsAbs(r.Path) {
		return "path", errors.New("give an absolute path, such as /usr/local/bin/runsc")
	}
	for _, flag := range r.Flags {
		name, _, _ := strings.Cut(strings.TrimLeft(flag, "-"), "=")
		switch {
		case !strings.HasPrefix(flag, "-") || name == "":
			return "flags", fmt.Errorf("%q is not a flag; write each as --name=value", flag)
		case name == "overlay" || name == "fsgofer-host-uds" || strings.HasPrefix(name, "TESTONLY") ||
			slices.ContainsFunc(fixedFlags, func(fixed string) bool { return strings.HasPrefix(fixed, "--"+name+"=") }):
			return "flags", fmt.Errorf("--%s would change what the sandbox can reach, so Mitten decides it; remove it", name)
		}
	}
	return "", nil
}

// sidecarFolder holds the programs that a runtime starts, its kernel among them.
const sidecarFolder = "gvisor-bin"

// sidecarsBeside takes the runtime's real path, since that is where it looks.
func sidecarsBeside(runtime string) string {
	return filepath.Join(filepath.Dir(runtime), sidecarFolder)
}

// Places lists where the runtime and its sidecars may be taken from, and so what no sandbox may write.
// A folder that is absent is among them, since the next start would use it.
func (r Runtime) Places(host *hostfs.Reader) (places []string) {
	runtimes := usualPlaces
	if r.Path != "" {
		runtimes = []string{r.Path}
	}
	for _, runtime := range runtimes {
		folder := sidecarsBeside(hostfs.Real(runtime))
		places = append(places, runtime, folder)
		for _, entry := range host.ReadDir(folder) { // any may be a link that leads out of it
			places = append(places, filepath.Join(folder, entry.Name()))
		}
	}
	return places
}

// program returns the runtime's path as it is configured or found, or "".
func (r Runtime) program() string {
	if r.Path != "" {
		return r.Path
	}
	for _, file := range usualPlaces {
		if _, err := os.Stat(file); err == nil {
			return file
		}
	}
	return ""
}
