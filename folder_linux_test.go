package mitten_test

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/mitten/mitten"
	"github.com/mitten/mitten/tool"
)

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// treeOf describes all that a folder holds, by name.
func treeOf(t *testing.T, folder string) map[string]string {
	t.Helper()
	tree := map[string]string{}
	check(t, filepath.Walk(folder, func(file string, info fs.FileInfo, err error) error {
		if err != nil || file == folder {
			return err
		}
		var content []byte
		if info.Mode().IsRegular() {
			content, err = os.ReadFile(file)
		}
		link, _ := os.Readlink(file)
		tree[file[len(folder):]] = fmt.Sprintf("%v %x %s", info.Mode(), sha256.Sum256(content), link)
		return err
	}))
	return tree
}

func folderOf(t *testing.T, files map[string]string) string {
	t.Helper()
	folder := t.TempDir()
	for name, content := range files {
		check(t, os.MkdirAll(filepath.Dir(folder+"/"+name), 0o755), os.WriteFile(folder+"/"+name, []byte(content), 0o644))
	}
	return folder
}

func TestFoldersTravelWhole(t *testing.T) {
	t.Parallel()
	// 1,100 files are more than one request carries, by count and by size.
	for isolation, count := range map[string]int{"namespaces": 1100, "landlock": 1} {
		a := newAgent(t, "isolation: "+isolation)
		files := map[string]string{"run": "#!/bin/sh", "empty": "", "big": string(noise(5 << 20)), "caf\xe9/\xff\n": "x", "closed/object": "y", strings.Repeat("long/", 60) + "name": "z"}
		for i := range count {
			files[fmt.Sprint("many/", i)] = strings.Repeat("x", 4*i+2000)
		}
		local, inside, back := folderOf(t, files), a.session.Workspace()+"/new/top", t.TempDir()+"/back"
		check(t,
			os.Chmod(local+"/run", 0o751), os.Chmod(local+"/big", 0o600), os.Chmod(local+"/closed/object", 0o444), os.Chmod(local+"/closed", 0o555), os.Mkdir(local+"/void", 0o700),
			os.Symlink("run", local+"/near"), os.Symlink("/no/where\xff", local+"/far"),
		)
		t.Cleanup(func() {
			for _, folder := range []string{local, inside, back} {
				_ = os.Chmod(folder+"/closed", 0o755)
			}
		})
		for round := range 2 {
			check(t, a.session.UploadFolder(t.Context(), "new/top", local))
			skipped, err := a.session.DownloadFolder(t.Context(), inside, back)
			check(t, err)
			if want := treeOf(t, local); !maps.Equal(treeOf(t, inside), want) || !maps.Equal(treeOf(t, back), want) || len(skipped) > 0 {
				t.Fatalf("under %s, round %d changed the folder, and skipped %q", isolation, round, skipped)
			}
			// The second round replaces what is there, and changes kinds, modes and content.
			check(t, os.Remove(local+"/near"), os.WriteFile(local+"/near", nil, 0o644), os.Remove(local+"/empty"), os.Symlink("big", local+"/empty"), os.Chmod(local+"/run", 0o640))
			check(t, os.WriteFile(local+"/caf\xe9/\xff\n", []byte("y"), 0o644))
			for _, folder := range []string{local, inside, back} {
				check(t, os.RemoveAll(folder+"/many"))
			}
		}
	}
}

func TestFoldersKeepToTheRules(t *testing.T) {
	t.Parallel()
	_, session := open(t, mitten.WithSecret("TOKEN", canary, "api.example.com"), load(t, t.TempDir(), `
rules:
  - {tool: "fs:write_file", args: {path: "docs/*.md"}, action: deny}
  - {tool: "fs:read_file", args: {path: "private/**"}, action: deny}
  - {writes: "locked/**", action: deny}`))
	ctx, workspace := t.Context(), session.Workspace()
	check(t, os.Mkdir(workspace+"/out", 0o755), os.WriteFile(workspace+"/out/.env", []byte("KEY=1"), 0o644), syscall.Mkfifo(workspace+"/out/pipe", 0o644))
	for name, allowed := range map[string]bool{"docs/a.txt": true, "private/a": true, "docs/a.md": false, "locked/a": false, ".git/hooks/pre-commit": false} {
		err := session.UploadFolder(ctx, ".", folderOf(t, map[string]string{name: "x"}))
		if _, missing := os.Stat(workspace + "/" + name); (missing == nil) != allowed || errors.Is(err, fs.ErrPermission) == allowed {
			t.Errorf("uploading %s gave %v", name, err)
		}
	}
	check(t, os.Symlink("docs", workspace+"/alias"))
	if err := session.UploadFolder(ctx, ".", folderOf(t, map[string]string{"alias/a.md": "x"})); !errors.Is(err, syscall.EEXIST) || len(treeOf(t, workspace+"/docs")) != 1 {
		t.Errorf("uploading through a link gave %v", err)
	}
	for from, to := range map[string]string{"docs/a.txt": "docs/a.md", "private": "locked"} {
		if err := session.Move(ctx, from, to); !errors.Is(err, fs.ErrPermission) {
			t.Errorf("moving %s to %s gave %v", from, to, err)
		}
	}

	back := t.TempDir() + "/back"
	for _, folder := range []string{".", "private"} {
		if _, err := session.DownloadFolder(ctx, folder, back); !errors.Is(err, fs.ErrPermission) {
			t.Errorf("downloading %s gave %v", folder, err)
		}
	}
	if _, err := os.Stat(back); err == nil {
		t.Error("a refused download made its folder")
	}
	padding := noise(3 << 20)
	check(t, os.WriteFile(workspace+"/out/small", []byte(canary), 0o644), os.WriteFile(workspace+"/out/large", append([]byte(canary), padding...), 0o644))
	skipped, err := session.DownloadFolder(ctx, "out", back)
	small, _ := os.ReadFile(back + "/small")
	large, _ := os.ReadFile(back + "/large")
	if err != nil || !slices.Equal(skipped, []string{".env", "pipe"}) || len(small) == 0 || string(small) == canary || !bytes.Equal(large, append(small, padding...)) {
		t.Errorf("got %v, skipped %q, and the secret reads %q", err, skipped, small)
	}
	if err := session.UploadFolder(ctx, "out", back); !errors.Is(err, syscall.EINVAL) {
		t.Errorf("writing what was redacted over the real value gave %v", err)
	}
}

func TestADownloadStaysInItsFolder(t *testing.T) {
	t.Parallel()
	_, session := open(t)
	check(t, session.UploadFolder(t.Context(), ".", folderOf(t, map[string]string{"a/file": "new", "b/sub/file": "new"})))
	outside, back := folderOf(t, map[string]string{"file": "old"}), t.TempDir()
	before := treeOf(t, outside)
	check(t, os.Symlink(outside+"/file", back+"/file"), os.Symlink(outside, back+"/sub"))
	_, replaced := session.DownloadFolder(t.Context(), "a", back)
	_, refused := session.DownloadFolder(t.Context(), "b", back)
	if got, _ := os.ReadFile(back + "/file"); replaced != nil || string(got) != "new" || !errors.Is(refused, fs.ErrExist) || !maps.Equal(treeOf(t, outside), before) {
		t.Errorf("got %q, %v and %v", got, replaced, refused)
	}
}

func TestFilesForAProgram(t *testing.T) {
	t.Parallel()
	_, s := open(t, load(t, t.TempDir(), "policy: {limits: {file_size: 1KiB}}"))
	ctx := t.Context()
	upload := func(path, content string) error {
		return s.Upload(ctx, path, io.MultiReader(strings.NewReader(content))).Err()
	}
	check(t, s.Mkdir(ctx, "a/b"), s.Mkdir(ctx, "a/b"), upload("a/file", "four"), os.Symlink("loop", s.Workspace()+"/a/loop"), s.Move(ctx, "a", "c/d"))
	list, err := s.List(ctx, "c/d")
	var described []string
	for _, info := range list {
		one, err := s.Stat(ctx, "c/d/"+info.Name)
		if described = append(described, info.Name+" "+info.Kind+" "+info.Link); one != info || err != nil {
			t.Errorf("Stat gives %+v and %v, and List %+v", one, err, info)
		}
	}
	onHost, _ := os.Stat(s.Workspace() + "/c/d/file")
	if err != nil || !slices.Equal(described, []string{"b folder ", "file file ", "loop link loop"}) || list[1].Size != 4 || list[1].Mode != onHost.Mode() || !list[1].Modified.Equal(onHost.ModTime()) {
		t.Fatalf("got %+v and %v", list, err)
	}

	download := func(path string) error { return s.Download(ctx, path, io.Discard).Err() }
	_, absent := s.Stat(ctx, "a")
	_, notFolder := s.List(ctx, "c/d/file")
	for i, c := range []struct {
		err  error
		want syscall.Errno
	}{
		{absent, syscall.ENOENT}, {notFolder, syscall.ENOTDIR}, {download("absent"), syscall.ENOENT}, {download("c"), syscall.EISDIR},
		{download("c/d/file/x"), syscall.ENOTDIR}, {download("c/d/loop"), syscall.ELOOP}, {download(strings.Repeat("x", 300)), syscall.ENAMETOOLONG},
		{upload("/usr/x", ""), syscall.EROFS}, {upload("c", ""), syscall.EISDIR}, {upload("big", strings.Repeat("x", 2000)), syscall.EFBIG}, {upload("", ""), syscall.EINVAL},
		{s.Mkdir(ctx, "c/d/file"), syscall.EEXIST}, {s.Move(ctx, "absent", "x"), syscall.ENOENT}, {s.Move(ctx, "c/d/b", "c"), syscall.ENOTEMPTY},
		{s.Remove(ctx, "c", false, mitten.Approved()), syscall.ENOTEMPTY}, {s.Remove(ctx, "c", true), syscall.EACCES},
	} {
		if e, ok := errors.AsType[*tool.Error](c.err); !ok || !errors.Is(c.err, c.want) {
			t.Errorf("case %d gave %v (%v), want %v", i, c.err, cmp.Or(e, new(tool.Error)).Errno, c.want)
		}
	}
	check(t, s.Remove(ctx, "c", true, mitten.Approved()))
	if _, err := s.Stat(ctx, "c"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("after its removal it gives %v", err)
	}
}
