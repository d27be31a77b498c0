package shell

import (
	"cmp"
	"context"
	"errors"
	"math"
	"path/filepath"
	"time"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/tools/capture"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

// This file holds what any tool needs that starts a command in the sandbox.

// CheckCwd refuses a hidden folder. The sandbox shows an empty one in its
// place, where a command would run and mislead.
func CheckCwd(sb *box.Box, workspace, cwd string) error {
	if cwd == "" {
		return nil
	}
	if !filepath.IsAbs(cwd) {
		cwd = filepath.Join(workspace, cwd)
	}
	if denial, blocked := sb.Explain(cwd, false); blocked && denial.Kind == "hidden" {
		return tool.Errorf(tool.Denied, "cannot enter %s: it is hidden", cwd).WithHint("%s", denial.Hint)
	}
	return nil
}

// NotStarted words the failure to start a process, and keeps nil as
// nil. unusable words that of a program which is missing or cannot be run.
func NotStarted(ctx context.Context, err error, unusable func(*box.StartError) error) error {
	if _, coded := errors.AsType[*tool.Error](err); coded || err == nil {
		return err
	}
	switch failed, ok := errors.AsType[*box.StartError](err); {
	case !ok:
		return Interrupted(ctx, err)
	case failed.Denial != nil:
		return tool.Errorf(tool.Denied, "%s", failed.Message).WithHint("%s", failed.Denial.Hint)
	default:
		return unusable(failed)
	}
}

// Unusable is what NotStarted needs for a tool that has one program, and a parameter for its folder.
func Unusable(program, folder, hint string) func(*box.StartError) error {
	return func(failed *box.StartError) error {
		if failed.Code == 0 {
			return tool.Errorf(tool.NotFound, "%s", failed.Message).WithHint("%s must be a folder that exists; a relative one starts at the workspace", folder)
		}
		return tool.Errorf(tool.Unavailable, "%s cannot start: %s", program, failed.Message).WithHint("%s", hint)
	}
}

// Interrupted words a failure that is not the command's own.
func Interrupted(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, box.ErrGone):
		return tool.Errorf(tool.Unavailable, "the command did not finish: %v", err).
			WithHint("the next call starts a new sandbox, with an empty /tmp and no background processes")
	default:
		return tool.Errorf(tool.Failed, "the command could not be run: %v", err)
	}
}

// CheckTimeout judges a call's timeout_seconds. instead says what to do with work that takes longer.
func CheckTimeout(p policy.Policy, seconds float64, instead string) error {
	switch {
	case seconds < 0:
		return invalid("timeout_seconds is negative").WithHint("leave it out to get the default")
	case p.MaxTimeout > 0 && seconds > p.MaxTimeout.Seconds():
		return invalid("timeout_seconds is %g, and the limit is %g", seconds, p.MaxTimeout.Seconds()).
			WithHint("ask for less, %s, or raise policy.max_timeout", instead)
	}
	return nil
}

// Timeout is the time that a call's timeout_seconds gives it.
func Timeout(p policy.Policy, seconds float64) time.Duration {
	// Neither rounding down to zero nor overflow may turn into "no limit".
	const century = 100 * 365 * 24 * 3600
	return cmp.Or(time.Duration(math.Ceil(min(seconds, century)*1000))*time.Millisecond, p.Timeout)
}

// OutputFolder is where a call saves the streams that overflow.
func OutputFolder(call *scope.Call) capture.Folder {
	return capture.Folder{Host: call.OutputDir(), Shown: call.OutputAt(), Redactor: call.Redactor()}
}
