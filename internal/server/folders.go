package server

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/policy"
)

// checkFolders refuses host folders that nest: a session in the outer one could
// read the inner one, or swap it for a link to anywhere.
func checkFolders(folders []config.Folder, state string) ([]config.Folder, error) {
	folders = slices.Clone(folders)
	var places []string
	state = hostfs.Real(state)
	for i, folder := range folders {
		real, err := filepath.EvalSymlinks(folder.Path)
		if err != nil {
			return nil, fmt.Errorf("serve.folders: %w", err)
		}
		if info, err := os.Stat(real); err != nil || !info.IsDir() {
			return nil, fmt.Errorf("serve.folders: %s is not a folder", folder.Path)
		}
		if hostfs.Within(real, state) || hostfs.Within(state, real) {
			return nil, hint.With(fmt.Errorf("serve.folders: %s overlaps the state folder, %s", folder.Path, state), "choose another with --state")
		}
		folders[i].Path, places = filepath.Clean(folder.Path), append(places, real)
	}
	for i, inner := range folders {
		for j, outer := range folders {
			if inner.Path != outer.Path && (hostfs.Within(inner.Path, outer.Path) || hostfs.Within(inner.Path, places[j]) || hostfs.Within(places[i], places[j])) {
				return nil, hint.With(fmt.Errorf("serve.folders: %s lies in %s", inner.Path, outer.Path), "list only one of them")
			}
		}
	}
	return folders, nil
}

// readOnly takes away the config's write paths in the workspace, such as .git.
func readOnly(p policy.Policy) (policy.Policy, error) {
	workspace := hostfs.Real(p.Workspace)
	var outside []policy.Path
	for _, entry := range p.WritePaths {
		path := entry.Path
		if !filepath.IsAbs(path) {
			path = filepath.Join(p.Workspace, path)
		}
		switch {
		case hostfs.Within(path, p.Workspace) || hostfs.Within(hostfs.Real(path), workspace):
			p.ReadPaths = append(slices.Clip(p.ReadPaths), entry)
		case hostfs.Within(workspace, hostfs.Real(path)):
			return p, fmt.Errorf("read_only cannot hold while the server's write_paths has %s, around the workspace", entry.Path)
		default:
			outside = append(outside, entry)
		}
	}
	p.WritePaths = outside
	return p, nil
}

// allowFolder is asked whenever a session opens, since the config may have changed.
func (s *Server) allowFolder(r store.Session) error {
	if r.Folder == "" || r.Folder == s.Workspace || slices.ContainsFunc(s.folders, func(f config.Folder) bool {
		return f.Path == r.Folder && (slices.Contains(f.Users, r.User) || slices.Contains(f.Users, "*"))
	}) {
		return nil
	} else if s.Workspace != "" {
		return status(connect.CodePermissionDenied, "a private server works only in %s: give no folder, or start another for %.200q", s.Workspace, r.Folder)
	}
	return status(connect.CodePermissionDenied, "%s may not work in %.200q: the operator can list that exact folder under serve.folders", r.User, r.Folder)
}

func (s *Server) workspaceOf(r store.Session) string { return cmp.Or(r.Folder, s.folderOf(r)) }

// folderOf is where a session's own workspace lies, or the empty folder that stands for one in its volume.
func (s *Server) folderOf(r store.Session) string {
	if !s.shared() {
		return filepath.Join(s.private.Name(), r.ID)
	}
	return filepath.Join(s.State, "users", r.User, r.ID)
}

// foldersOf lists the plain folders that the server keeps for a session.
func (s *Server) foldersOf(r store.Session) []string {
	homes := box.Homes(s.State, r.ID)
	if r.Folder != "" {
		return []string{homes}
	}
	return []string{homes, s.workspaceOf(r)}
}
