package custom

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/session/grant"
	"github.com/mitten/mitten/tool"
)

// maxStderr is how much of the end of a tool's stderr an error quotes.
const maxStderr = 4 << 10

// Failure words how a tool with a sandbox of its own failed, as a [*tool.Error]
// whose hint names the tool's own policy. It is nil after a clean exit.
func Failure(name string, exit box.Exit, stderr string) error {
	if exit.Code == 0 && exit.Limit == nil {
		return nil
	}
	failure := tool.Errorf(tool.Failed, "%s exited with code %d", name, exit.Code)
	var hints []string
	if limit := exit.Limit; limit != nil {
		failure = tool.Errorf(tool.LimitExceeded, "%s: %s", name, limit.Message)
		if limit.Name == "timeout" {
			failure.Code = tool.Timeout
		}
		hints = append(hints, grant.OwnHint(owner(name), limit.Hint))
	}
	for _, denial := range exit.Denials {
		// A missing file and a refused one look alike from inside, so only the other kinds are sure to be the cause.
		if exit.Limit == nil && denial.Kind != "read" {
			failure.Code = tool.Denied
		}
		hints = append(hints, explain(name, denial))
	}
	if stderr = strings.TrimSpace(display.Tail(stderr, maxStderr)); stderr != "" {
		failure.Message += ": " + stderr
	}
	failure.Hint = strings.Join(slices.Compact(hints), "\n")
	return failure
}

func explain(name string, denial box.Denial) string {
	hint := grant.OwnHint(owner(name), denial.Hint)
	if denial.Kind == "read" || denial.Kind == "write" {
		hint += "; for the workspace, set the tool's workspace to " + denial.Kind
	}
	if denial.Kind == "hidden" && grant.IsDotenv(denial.Target) {
		hint = grant.OwnHint(owner(name), ".env files are hidden; show this one by listing it under policy.read_paths")
	}
	return fmt.Sprintf("blocked %s (%s): %s", denial.Target, denial.Kind, hint)
}

// owner is what precedes a key of a tool's own policy in a hint.
func owner(name string) string { return name + "'s own " }
