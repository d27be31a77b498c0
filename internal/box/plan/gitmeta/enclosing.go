package gitmeta

import (
	"path/filepath"

	"github.com/mitten/mitten/internal/hostfs"
)

// Enclosing returns the nearest folder above the workspace that holds a .git, or "" if the workspace has one itself.
func Enclosing(host *hostfs.Reader, workspace string) string {
	if exists(host, filepath.Join(workspace, ".git")) {
		return ""
	}
	for dir := workspace; dir != filepath.Dir(dir); {
		if dir = filepath.Dir(dir); exists(host, filepath.Join(dir, ".git")) {
			return dir
		}
	}
	return ""
}

// InspectEnclosing is [Inspect] for such a folder. Its own git folder lies outside the workspace too, and so is Shared.
// Shared is "" if .git leads anywhere but to a repository of that working tree.
func InspectEnclosing(host *hostfs.Reader, top string, writable func(path string) bool) Repo {
	repo := Inspect(host, top, writable)
	if repo.GitDir == filepath.Join(top, ".git") && isGitFolder(host, repo.GitDir) {
		repo.Shared = repo.GitDir
	}
	return repo
}
