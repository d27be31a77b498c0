package cli

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/sandbox"
)

// publishPorts opens each [HOSTPORT:]PORT for as long as the sandbox lasts.
func publishPorts(sb *sandbox.Sandbox, specs []string) error {
	for _, spec := range specs {
		outside, inside, both := strings.Cut(spec, ":")
		if !both {
			inside = outside
		}
		hostPort, hostErr := strconv.ParseUint(outside, 10, 16)
		port, err := strconv.ParseUint(inside, 10, 16)
		if err != nil || hostErr != nil || port == 0 {
			return hint.With(fmt.Errorf("--publish %q is not a port", spec), "write 3000, or 8080:3000 for another port of the host, or 0:3000 for any")
		}
		address, _, err := sb.Publish(int(port), int(hostPort))
		if err != nil {
			return hint.With(fmt.Errorf("--publish %s: %w", spec, err), "--publish 0:%d takes any free port", port)
		}
		report(fmt.Sprintf("port %d is published at %s", port, address), "")
	}
	return nil
}
