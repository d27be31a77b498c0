//go:build linux

package e2e

import (
	"fmt"
	"os"
	"testing"
)

// The runtime that would be replaced is a tool's or the next run's, so a sandbox of any kind has to leave it alone.
func TestNoSandboxChangesGVisorsSidecars(t *testing.T) {
	const attempts = `for try in 'echo >>release/gvisor-bin/gvisor_sentry' 'echo >>linked' 'echo >release/gvisor-bin/new' 'ln release/gvisor-bin/gvisor_sentry hard' \
		'mv release/gvisor-bin/gvisor_sentry moved' 'rm release/gvisor-bin/prewarmer' 'mv release/gvisor-bin old' 'echo >release/notes' 'mv release older'
		do (eval "$try") 2>/dev/null && printf y || printf n; done`
	for _, kind := range []string{"namespaces", "landlock"} {
		for protected, want := range map[bool]string{false: "yyyyyyyyy", true: "nnnnnnnyn"} {
			h := newMCPHost(t)
			release := h.workspace + "/release"
			for _, file := range []string{release + "/runsc", release + "/gvisor-bin/gvisor_sentry", h.workspace + "/linked"} {
				h.write(file, "")
			}
			h.check(os.Symlink("../../linked", release+"/gvisor-bin/prewarmer"))
			h.check(os.Symlink(release+"/runsc", h.home+"/runsc"))
			config := "isolation: " + kind
			if protected {
				config += fmt.Sprintf("\ngvisor: {path: %q}", h.home+"/runsc")
			}
			h.write(h.home+"/mitten.yaml", config)
			if out, err := h.command(binary, "run", "--state", h.state, "--config", h.home+"/mitten.yaml", "--", "bash", "-c", attempts).Output(); string(out) != want {
				t.Errorf("with %q: got %q, want %q: %v", config, out, want, err)
			}
		}
	}
}
