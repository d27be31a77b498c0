package custom

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/session/grant"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

// folder is one tool as it was read from the disk.
type folder struct {
	manifest
	dir string
	// broken says why it cannot work.
	broken error
	// hash covers its files.
	hash string
	// outside is its code that lies elsewhere, and granted the part of that which it may read.
	outside, granted []string
	dotenv           []string
}

func (f *folder) file() string { return filepath.Join(f.dir, manifestFile) }

// readFolders puts first the tools that are named as their folders, so that a
// copy of a folder does not take the original's name.
func readFolders(host *hostfs.Reader, dir string) ([]*folder, error) {
	entries, err := os.ReadDir(dir)
	host.OK(err)
	var named, others []*folder
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if info, err := os.Stat(path); strings.ContainsAny(entry.Name()[:1], "._") || err == nil && !info.IsDir() {
			continue
		}
		if f := readFolder(host, path, true); f.Name == entry.Name() {
			named = append(named, f)
		} else {
			others = append(others, f)
		}
	}
	return append(named, others...), err
}

// readFolder reads one tool. trusted says that a person wrote it, and not a model.
func readFolder(host *hostfs.Reader, dir string, trusted bool) *folder {
	f := &folder{dir: dir, manifest: manifest{Name: filepath.Base(dir)}}
	data, err := readSmall(host, f.file())
	if errors.Is(err, fs.ErrNotExist) {
		err = errors.New("there is no such file: write it, or start the folder's name with _ if it is no tool")
	}
	if err == nil {
		err = f.decode(data, trusted)
	}
	f.Image = grant.ImageFrom(dir, f.Image)
	// Even a broken tool's code is protected: it may be mended later.
	if err = errors.Join(err, f.survey(host)); err != nil {
		f.broken = fmt.Errorf("%s: %w", f.file(), err)
	}
	return f
}

const maxSmall = 1 << 20

// readSmall looks before it opens, since opening a FIFO would hold up every other tool.
func readSmall(host *hostfs.Reader, path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxSmall {
		return nil, errors.New("it must be an ordinary file of at most 1MiB")
	}
	data, err := os.ReadFile(path)
	host.OK(err)
	return data, err
}

// bulky folders hold what a package manager or an interpreter made. Reading them would slow every start.
var bulky = []string{".git", ".venv", "venv", "node_modules", "vendor", "target", "__pycache__"}

// survey hashes the folder, and finds its .env files and the code that it has elsewhere.
func (f *folder) survey(host *hostfs.Reader) error {
	sum := sha256.New()
	// With the slash, a folder that is a link is entered too.
	err := filepath.WalkDir(f.dir+"/", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case !host.OK(err):
			return nil // what we cannot read, the tool cannot either
		case entry.IsDir() && path != f.dir+"/" && slices.Contains(bulky, entry.Name()):
			return fs.SkipDir
		case entry.IsDir():
			return nil
		case grant.IsDotenv(path):
			f.dotenv = append(f.dotenv, path)
			return nil
		case entry.Type() == fs.ModeSymlink:
			f.outside = append(f.outside, path)
		}
		fmt.Fprintf(sum, "%q ", strings.TrimPrefix(path, f.dir))
		fingerprint(host, sum, path)
		return nil
	})
	if info := host.Lstat(f.dir); info != nil && !info.IsDir() {
		f.outside = append(f.outside, f.dir)
	}
	for _, file := range grant.ImageFiles(f.Image) {
		fingerprint(host, sum, file)
		f.outside = append(f.outside, file)
	}
	for i, arg := range f.Run {
		if path, ok := f.codeIn(host, arg, i == 0); ok {
			fingerprint(host, sum, path)
			if i == 0 {
				path = environmentOf(host, path)
				f.granted = append(f.granted, path)
			}
			f.outside = append(f.outside, path)
		}
	}
	f.hash = fmt.Sprintf("%x", sum.Sum(nil))
	return err
}

func fingerprint(host *hostfs.Reader, sum io.Writer, path string) {
	if data, err := readSmall(host, path); err == nil {
		fmt.Fprintf(sum, "%x\n", sha256.Sum256(data))
	} else if info, err := os.Stat(path); err == nil {
		fmt.Fprintln(sum, info.Size(), info.ModTime().UnixNano())
	}
}

var scriptEndings = []string{".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".sh", ".pl", ".php", ".lua", ".jar"}

// codeIn returns the program or script outside the folder that a word of run names.
func (f *folder) codeIn(host *hostfs.Reader, word string, program bool) (string, bool) {
	if filepath.IsLocal(word) || f.Image != "" && filepath.IsAbs(word) || !program && !slices.Contains(scriptEndings, filepath.Ext(word)) {
		return "", false
	}
	if !filepath.IsAbs(word) {
		word = filepath.Join(f.dir, word)
	}
	return word, host.IsFile(word)
}

// environmentOf widens a program to the virtual environment that it lies in.
func environmentOf(host *hostfs.Reader, program string) string {
	root := filepath.Dir(filepath.Dir(program))
	if host.Exists(filepath.Join(root, "pyvenv.cfg")) {
		return root
	}
	return program
}

// policy is what the tool may do in a session.
func (f *folder) policy(session policy.Policy) (policy.Policy, error) {
	p, err := grant.Policy(session, f.Workspace, f.Policy, append([]string{f.dir}, f.granted...)...)
	if err != nil {
		return p, fmt.Errorf("%s: %w", f.file(), err)
	}
	// Look again, since people add a .env file after they have seen the tool fail.
	files := slices.Clone(f.dotenv)
	err = hostfs.Search(func(host *hostfs.Reader) error {
		for _, entry := range host.ReadDir(f.dir) { // the sandbox reports a folder that has gone
			if path := filepath.Join(f.dir, entry.Name()); grant.IsDotenv(path) && !slices.Contains(files, path) {
				files = append(files, path)
			}
		}
		return nil
	})
	return p.Hide(slices.DeleteFunc(files, func(file string) bool {
		return slices.ContainsFunc(p.ReadPaths, func(granted policy.Path) bool { return hostfs.Anchor(p.Workspace, granted.Path) == file })
	})...), err
}

// tool returns a person's tool as one session has it.
func (f *folder) tool(s *scope.Scope) (tool.Tool, scope.Confinement) {
	confine := func() (scope.Confinement, error) {
		p, err := f.policy(s.Policy)
		return scope.Confinement{Name: "tool " + f.Name, Program: f.dir, Policy: p, Secrets: f.Secrets, Isolation: string(f.Isolation), Image: f.Image}, err
	}
	first, err := confine()
	return f.describe(first.Policy, err, func(ctx context.Context, call *scope.Call, args json.RawMessage) (any, error) {
		c, err := confine()
		if err != nil {
			return nil, err
		}
		sb, err := s.BoxFor(ctx, c)
		if err != nil {
			return nil, err
		}
		return job{name: f.Name, argv: f.Run, dir: f.dir, policy: c.Policy, trace: call.Trace}.call(ctx, sb, args)
	}), first
}

// describe returns the tool under its policy, or with the reason why it has none.
func (f *folder) describe(p policy.Policy, fault error, run func(context.Context, *scope.Call, json.RawMessage) (any, error)) tool.Tool {
	if err := cmp.Or(f.broken, fault); err != nil {
		return tool.Tool{Name: f.Name, Description: f.Description, Unavailable: hint.Text(err)}
	}
	granted, _ := json.Marshal(p)
	return tool.Tool{
		Name: f.Name, Description: f.Description, Parameters: json.RawMessage(f.Parameters), Run: scope.Handler(run),
		Version: fmt.Sprintf("%x", sha256.Sum256(append(granted, f.hash...))), OwnTimeout: true, OwnOutputLimit: true,
	}
}

// readCreated reads a tool that a model wrote. A failure to read it makes it broken.
func readCreated(dir string) (f *folder) {
	err := hostfs.Search(func(host *hostfs.Reader) error {
		f = readFolder(host, dir, false)
		return f.broken
	})
	f.broken = err
	return f
}
