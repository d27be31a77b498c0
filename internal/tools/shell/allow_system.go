package shell

import (
	"cmp"
	"context"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/permit/cmdline"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/tools/fs"
)

// maxLookups bounds the files that one call has the sandbox look for. A program beyond them counts as the system's.
const maxLookups = 1000

// systemPrograms returns the commands that lead to a program which the sandbox cannot write:
// neither the workspace's own, nor one that a command built or installed, nor a missing one.
// All of an image can be written, so there the place decides. With a workspace of its own too, nothing is the system's.
func systemPrograms(ctx context.Context, call *scope.Call, in input, line cmdline.Line, commands []cmdline.Command) (system []cmdline.Command, err error) {
	// A relative path is the workspace's own, and a listed program is listed wherever it lies.
	commands = slices.DeleteFunc(commands, func(c cmdline.Command) bool {
		return strings.Contains(c.Name, "/") && (!path.IsAbs(c.Name) || isBuiltIn(path.Base(c.Name)))
	})
	if len(commands) == 0 {
		return nil, nil
	}
	volume, err := call.Volume(ctx)
	if err != nil || volume.HasImage() && call.Origin.Own {
		return nil, err
	}
	sb, err := call.Box(ctx)
	if err != nil {
		return nil, err
	}
	cwd := hostfs.Anchor(call.Workdir(), in.Cwd)
	folders := slices.Concat(activated(line), filepath.SplitList(cmp.Or(in.Env["PATH"], sb.SearchPath())))
	lookups := 0
	isSystem := func(program string) (bool, error) {
		search := folders
		if path.IsAbs(program) {
			search = []string{"/"}
		}
		for _, folder := range search {
			if lookups++; lookups > maxLookups {
				return true, nil
			}
			file := hostfs.Anchor(cwd, path.Join(folder, program))
			if found, err := fs.IsFile(ctx, call, file); err != nil {
				return false, err
			} else if found && volume.HasImage() {
				own := []string{call.Workdir(), "/tmp", "/var/tmp", byName(sb.Environ())["HOME"]}
				return !slices.ContainsFunc(own, func(folder string) bool { return len(folder) > 1 && hostfs.Within(file, folder) }), nil
			} else if found {
				_, readOnly := sb.Explain(file, true)
				return readOnly && !hostfs.Within(file, call.Workdir()), nil
			}
		}
		return false, nil
	}
	for _, c := range commands {
		if is, err := isSystem(c.Written); err != nil {
			return nil, err
		} else if is {
			system = append(system, c)
		}
	}
	return system, nil
}

// activated lists the folders of the virtual environments that a line puts first on its PATH.
func activated(line cmdline.Line) (folders []string) {
	for _, c := range line.Commands {
		if (c.Name == "source" || c.Name == ".") && len(c.Args) > 0 && c.Args[0].Literal && path.Base(c.Args[0].Text) == "activate" {
			folders = append(folders, path.Dir(c.Args[0].Text))
		}
	}
	return folders
}
