package scope

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/history/protect"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/image"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/image/volume"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

// Image returns the image of a tool or a server, and pulls it if the store lacks it. Its errors are of type *tool.Error.
func (s *Scope) Image(ctx context.Context, ref string) (layer.Base, error) {
	base, err := image.Store{State: s.State()}.Get(ctx, ref, s.Progress)
	if err != nil {
		return base, tool.Errorf(tool.Unavailable, "%v", err)
	}
	return base, nil
}

// rootOf returns the image that a tool's own sandbox starts from, or nil for the host's system.
func (s *Scope) rootOf(ctx context.Context, c Confinement) (*layer.Base, error) {
	if c.Image != "" {
		base, err := s.Image(ctx, c.Image)
		if err == nil && c.ImageID != "" && base.ImageID != c.ImageID {
			err = tool.Errorf(tool.Unavailable, "%s: %s has just changed", c.Name, c.Image)
		}
		return &base, err
	} else if !c.Created {
		return nil, nil
	}
	v, err := s.Volume(ctx)
	if !v.HasImage() {
		return nil, err
	}
	// A checkpoint's layers hold the workspace, which the tool may not have been granted.
	base := v.Base()
	base.Layers = base.Layers[:base.ImageLayers]
	return &base, nil
}

// placeFiles gives a tool's own sandbox its root and its workspace. The caller must close options.Volume.
func (s *Scope) placeFiles(ctx context.Context, c Confinement, options *box.Options) error {
	base, err := s.rootOf(ctx, c)
	if err != nil {
		return err
	}
	if options.Workspace, options.Workdir, err = s.workspaceVolume(ctx); err != nil {
		return err
	}
	// A client chooses the workdir, and must not lay its files over those that a tool with more rights runs.
	if options.Workdir != "" && !c.Created && s.mayCover(options.Workdir, c, base) {
		options.Workdir = ""
	}
	if options.Workdir == "" && base != nil && !c.Created && hostfs.Within(base.Workdir, hostfs.Real(s.Policy.Workspace)) {
		options.Workdir = "/mnt/workspace"
	}
	if options.Env = nil; !c.Unaware {
		options.Env = []string{"MITTEN_WORKSPACE=" + cmp.Or(options.Workdir, s.Policy.Workspace)}
	}
	options.Author.Rules = s.OnHost(options.Author.Rules)
	if base == nil {
		return nil
	}
	if options.Volume, err = volume.Open(volume.Options{State: s.State(), Base: base}); err != nil {
		return tool.Errorf(tool.Unavailable, "%s: %v", c.Name, err)
	}
	return nil
}

// hiddenInWorkspace returns, as relative paths, what the session's absolute hidden paths hide of its workspace.
// A tool's sandbox may show that elsewhere than at the workdir, and lacks the links and folders around it in the session's image.
func (s *Scope) hiddenInWorkspace(ctx context.Context, options box.Options) (hidden []policy.Path, err error) {
	workdir, inImage := s.Workdir(), options.Workspace.HasImage()
	if !inImage && (workdir == options.Workdir || workdir == s.Policy.Workspace) {
		return nil, nil
	}
	for _, entry := range s.Policy.HiddenPaths {
		if !path.IsAbs(entry.Path) {
			continue
		}
		files := []string{path.Clean(entry.Path)}
		if inImage {
			if files, err = (layer.Store{State: s.State()}).FollowIn(ctx, options.Workspace.Base(), files[0]); err != nil {
				return nil, tool.Errorf(tool.Unavailable, "hidden_paths: %s: %v", entry.Path, err)
			}
		}
		for _, file := range files {
			if hostfs.Within(file, workdir) {
				hidden = append(hidden, policy.Path{Path: path.Join(".", strings.TrimPrefix(file, workdir)), NonRecursive: entry.NonRecursive})
			} else if inImage && !entry.NonRecursive && hostfs.Within(workdir, file) {
				hidden = append(hidden, policy.Path{Path: "."})
			}
		}
	}
	return hidden, nil
}

// mayCover reports whether a tool may have files, or look for some, in the same top-level folder as dir.
func (s *Scope) mayCover(dir string, c Confinement, base *layer.Base) bool {
	name, _, _ := strings.Cut(dir[1:], "/")
	top := "/" + name
	if slices.Contains([]string{"bin", "sbin", "usr", "etc", "tmp", "var", "root", "home", "node_modules"}, name) || strings.HasPrefix(name, "lib") {
		return true
	}
	for _, g := range slices.Concat(c.Policy.ReadPaths, c.Policy.WritePaths) {
		if hostfs.Within(g.At, top) || hostfs.Within(g.Path, top) {
			return true
		}
	}
	roots := []string{"/"}
	if base != nil {
		roots = nil
		for _, name := range base.Layers {
			roots = append(roots, filepath.Join(layer.Store{State: s.State()}.Folder(), name))
		}
	}
	return slices.ContainsFunc(roots, func(root string) bool {
		_, err := os.Lstat(filepath.Join(root, top))
		return !errors.Is(err, fs.ErrNotExist)
	})
}

// OnHost adds, for each glob that names paths beneath the workdir, the one that names them as the host does.
func (s *Scope) OnHost(globs []protect.Glob) []protect.Glob {
	workdir, all := s.Workdir(), slices.Clip(globs)
	if workdir == s.Policy.Workspace {
		return globs
	}
	for _, g := range globs {
		for i := range len(g.Pattern) + 1 {
			if head, rest := g.Pattern[:i], g.Pattern[i:]; i > 0 && (rest == "" || rest[0] == '/') && doublestar.MatchUnvalidated(head, workdir) {
				if strings.HasSuffix(head, "/**") {
					rest = "/**" + rest
				}
				moved := g
				moved.Pattern = path.Clean(protect.Quote(s.place.Path) + rest)
				all = append(all, moved)
			}
		}
	}
	return all
}

// ToolChanges lists the host's folders that hold what tools and servers have changed in their own images.
func (s *Scope) ToolChanges() (dirs []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, slot := range s.sides {
		if root := slot.root.Load(); root != nil {
			dirs = append(dirs, root.Upper())
		}
	}
	return dirs
}
