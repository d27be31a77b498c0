package shell

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/mitten/mitten/internal/box"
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

// NotStarted words the failure to start a lasting process, and keeps nil as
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
