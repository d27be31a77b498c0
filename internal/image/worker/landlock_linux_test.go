package worker

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"testing"
)

var createJob = Define("create on the host", func(file string, _ io.Reader, _ io.Writer) (string, error) {
	users, _ := os.Readlink("/proc/self/ns/user")
	return users, os.WriteFile(file, nil, 0o600)
})

func TestOwnFoldersNeedNoNamespace(t *testing.T) {
	dir, other := t.TempDir(), t.TempDir()
	view, at := OwnFolders(true, dir)
	ours, _ := os.Readlink("/proc/self/ns/user")
	if theirs, err := createJob.Run(t.Context(), view, at[0]+"/file"); err != nil || theirs != ours {
		t.Fatalf("the job ran in %q, and this process in %q: %v", theirs, ours, err)
	}
	if _, err := createJob.Run(t.Context(), view, other+"/file"); !errors.Is(err, fs.ErrPermission) {
		t.Errorf("a write elsewhere gives %v", err)
	}
	view, at = OwnFolders(false, dir)
	if _, err := createJob.Run(t.Context(), view, at[0]+"/second"); !errors.Is(err, fs.ErrPermission) {
		t.Errorf("a write to a folder that is not writable gives %v", err)
	}
}
