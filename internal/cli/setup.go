package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/box/plan"
	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/internal/session/grant"
	"github.com/mitten/mitten/policy"
)

// setup is what the flags, the environment and the config file come to.
type setup struct {
	workspace string
	state     string
	// config has the flags laid over its policy.
	config *config.Config
	// throwaway says that the workspace is never used again.
	throwaway bool
	// offline says that the last --net is none.
	offline bool
}

func (s *setup) policy() policy.Policy { return s.config.PolicyFor(s.workspace) }

// sandbox is what a session's sandboxes would get, for one that no session owns.
func (s *setup) sandbox() (session.Sandbox, error) {
	return session.Assemble(session.Options{Config: s.config, State: s.state})
}

// trial returns the options for a sandbox that is only tried out.
func (s *setup) trial(sb session.Sandbox) box.Options {
	if s.throwaway {
		sb.State = "" // or it would keep a home folder for that workspace
	}
	return sb.Options
}

// errNoWorkspace says that the current folder is too broad to grant unasked.
var errNoWorkspace = errors.New("is too much to hand to a sandbox by default")

// setUp is for commands that work in a workspace.
func (f *flags) setUp() (*setup, error) {
	workspace, err := f.findWorkspace()
	if err != nil {
		return nil, err
	}
	return f.setUpIn(workspace)
}

// anywhere is for commands that only report, and so should work in the
// home folder too. There they get an empty workspace, for as long as use runs.
func (f *flags) anywhere(use func(*setup) error) error {
	workspace, err := f.findWorkspace()
	throwaway := errors.Is(err, errNoWorkspace)
	if throwaway {
		workspace, err = os.MkdirTemp("", "mitten-")
		defer os.RemoveAll(workspace)
	}
	if err != nil {
		return err
	}
	s, err := f.setUpIn(workspace)
	if err != nil {
		return err
	}
	s.throwaway = throwaway
	return use(s)
}

func (f *flags) setUpIn(workspace string) (*setup, error) {
	c, err := f.findConfig(workspace)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(refuseClusterKeys(c), c.AddServersFromEnv()); err != nil {
		return nil, err
	}
	for _, path := range f.policies {
		if path, err = absolute(path); err != nil {
			return nil, fmt.Errorf("--policy: %w", err)
		}
		if err := c.AddPolicyFile(path); err != nil {
			return nil, err
		}
	}
	if c.Policy.Policy, err = f.addTo(c.Policy.Policy); err != nil {
		return nil, err
	}
	if c.Cluster != nil {
		files, variables := config.ClusterCredentials(c)
		c.Policy.Policy, c.Guardrail.Hidden = c.Policy.Hide(files...), files
		plan.HiddenFromAll(files...)
		plan.Withhold(variables...)
	}
	c.TimeoutGiven = c.TimeoutGiven || f.timeout != ""
	c.Unattended = c.Unattended || f.unattended
	c.Isolation = cmp.Or(f.isolation, c.Isolation)
	if err := config.CheckIsolation(c.Isolation); err != nil {
		return nil, fmt.Errorf("--isolation: %w", err)
	}
	if err := grant.CheckImage(f.image); err != nil {
		return nil, fmt.Errorf("--image: %w", err)
	}
	c.Image = cmp.Or(grant.ImageFrom(".", f.image), c.Image)
	s := &setup{workspace: workspace, state: config.DefaultState(), config: c}
	s.offline = len(f.net) > 0 && strings.EqualFold(f.net[len(f.net)-1], "none")
	if f.state != "" {
		s.state, err = absolute(f.state)
	}
	return s, err
}

func (f *flags) findWorkspace() (string, error) {
	const fix = "go to a project's folder, or name one with --workspace DIR"
	dir, err := absolute(cmp.Or(f.workspace, "."))
	if err != nil {
		return "", hint.With(fmt.Errorf("cannot find the workspace: %w", err), fix)
	}
	info, err := os.Stat(dir)
	if err != nil {
		return "", hint.With(fmt.Errorf("cannot use the workspace %s: %w", dir, errors.Unwrap(err)), fix)
	}
	if !info.IsDir() {
		return "", hint.With(fmt.Errorf("the workspace %s is not a folder", dir), fix)
	}
	if f.workspace == "" {
		home, _ := os.UserHomeDir()
		if isSame(info, "/") || isSame(info, home) {
			return "", hint.With(fmt.Errorf("the current folder, %s, %w", dir, errNoWorkspace), fix)
		}
	}
	return dir, nil
}

// findConfig loads a file that the user named wherever it is. A file that
// merely lies at the default place counts only outside the workspace, since an
// earlier sandbox or a cloned repository may have put it there.
func (f *flags) findConfig(workspace string) (*config.Config, error) {
	if named := cmp.Or(f.config, os.Getenv("MITTEN_CONFIG")); named != "" {
		path, err := absolute(named)
		if err != nil {
			return nil, fmt.Errorf("cannot find the config %s: %w", named, err)
		}
		return config.Load(path)
	}
	path := config.DefaultPath()
	switch _, err := os.Lstat(path); {
	case errors.Is(err, fs.ErrPermission):
		report("cannot look for a config at "+path+": permission denied; using the defaults", "set HOME to this user's home folder, or name a file with --config")
	case err != nil:
	case workspace != "" && liesInside(path, workspace):
		report("ignoring "+path+", because it lies inside the workspace", "if you trust it, name it with --config")
	default:
		return config.Load(path)
	}
	return config.Default(), nil
}

// liesInside reports whether the way to path leads through dir, as it is
// spelled or by a link at any step.
func liesInside(path, dir string) bool {
	info, err := os.Stat(dir)
	if err != nil {
		return false
	}
	for step := path; step != filepath.Dir(step); step = filepath.Dir(step) {
		place, err := filepath.EvalSymlinks(step)
		for last := ""; err == nil && place != last; last, place = place, filepath.Dir(place) {
			if isSame(info, place) {
				return true
			}
		}
	}
	return false
}

func isSame(info fs.FileInfo, path string) bool {
	other, err := os.Stat(path)
	return err == nil && os.SameFile(info, other)
}

// runAnywhere makes a command's RunE of a function that needs what anywhere gives.
func (f *flags) runAnywhere(run func(ctx context.Context, s *setup, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		return f.anywhere(func(s *setup) error { return run(cmd.Context(), s, args) })
	}
}
