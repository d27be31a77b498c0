package python

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/session/grant"
	"github.com/mitten/mitten/policy"
)

// maxEntries bounds the search of a tool's folder.
const maxEntries = 200_000

// A source is a tool's entry with its files found. Path is absolute, or empty.
type source struct {
	config.PythonTool
	installation
	configFile string
	// fault says why it cannot work in any session.
	fault error
}

func locate(host *hostfs.Reader, e config.PythonTool, configFile string) source {
	dir := filepath.Dir(configFile)
	s := source{PythonTool: e, configFile: configFile}
	if s.Image = grant.ImageFrom(dir, e.Image); s.Image == "" {
		s.installation, s.fault = findInstallation(host, e.Python, dir)
	} else {
		s.program = cmp.Or(e.Python, "python3") // the sandbox looks it up
	}
	if e.Path == "" {
		return s
	}
	s.Path = hostfs.Anchor(dir, e.Path)
	s.files = append(s.files, s.Path)
	if info, err := os.Stat(s.Path); err != nil || !info.IsDir() {
		s.fault = fmt.Errorf("there is no folder at %s; correct the tool's path key, which starts at the config file", s.Path)
	}
	return s
}

// confine returns the tool's policy in a session, and a hash of its code.
func (s source) confine(host *hostfs.Reader, session policy.Policy) (policy.Policy, []byte, error) {
	if s.fault != nil {
		return policy.Policy{}, nil, s.fault
	}
	p, err := grant.Policy(session, s.Workspace, s.Policy)
	if err != nil {
		return p, nil, err
	}
	if err := s.checkWritable(session.Workspace, slices.Concat(session.WritePaths, p.WritePaths)); err != nil {
		return p, nil, err
	}
	named := slices.Concat(p.ReadPaths, p.WritePaths)
	for _, file := range s.files {
		// Granting part of the system would make it the sandbox's own, root's files included.
		if !p.Flags.AllowSystemRead || file == s.Path || !hostfs.Within(hostfs.Real(file), "/usr") || host.Exists(filepath.Join(file, "pyvenv.cfg")) {
			p = p.AllowRead(file)
		}
	}
	if s.Image == "" {
		err = s.checkElsewhere(session, p, editables(host, prefixOf(s.program)))
	}
	if err != nil || s.Path == "" {
		return p, nil, err
	}
	private, links, digest, err := survey(host, hostfs.Real(s.Path))
	if err == nil {
		err = s.checkElsewhere(session, p, links)
	}
	// The config may hold secrets, and path: . is an easy thing to write.
	if hostfs.Within(hostfs.Real(s.configFile), hostfs.Real(s.Path)) {
		private = append(private, s.configFile)
	}
	for _, file := range private {
		if !slices.ContainsFunc(named, func(g policy.Path) bool { return hostfs.Real(hostfs.Anchor(p.Workspace, g.Path)) == hostfs.Real(file) }) {
			p.HiddenPaths = append(p.HiddenPaths, policy.Path{Path: file})
		}
	}
	return p, digest, err
}

// checkWritable refuses the layouts in which a sandbox could still
// choose the code that runs under this tool's policy.
func (s source) checkWritable(workspace string, writable []policy.Path) error {
	code := slices.DeleteFunc(slices.Clone(s.files), func(file string) bool { return file == s.Path })
	if top, _, _ := strings.Cut(strings.Replace(s.Use, ":", ".", 1), "."); s.Path != "" {
		code = append(code, filepath.Join(s.Path, top))
	}
	for _, g := range writable {
		dir := hostfs.Real(hostfs.Anchor(workspace, g.Path))
		if s.searched && hostfs.Within(hostfs.Real(filepath.Dir(s.program)), dir) {
			return fmt.Errorf("PATH leads to %s, where a sandbox may write; if that is the interpreter you mean, name it under the tool's python key", s.program)
		}
		for _, file := range code {
			if file = hostfs.Real(file); file != dir && hostfs.Within(dir, file) {
				return fmt.Errorf("the writable folder %s lies inside its code at %s; move one of them", dir, file)
			}
		}
	}
	return nil
}

// survey lists the .env files in and above dir and its links to code, and hashes the Python source in it.
func survey(host *hostfs.Reader, dir string) (dotenvs, links []string, digest []byte, err error) {
	for at := dir; ; at = filepath.Dir(at) {
		// The usual name is hidden even before it exists.
		if usual := filepath.Join(at, ".env"); !host.Exists(usual) {
			dotenvs = append(dotenvs, usual)
		}
		entries := host.ReadDir(at) // the sandbox cannot list it either
		for _, e := range entries {
			if file := filepath.Join(at, e.Name()); at != dir && grant.IsDotenv(file) {
				dotenvs = append(dotenvs, file)
			}
		}
		if at == filepath.Dir(at) {
			break
		}
	}
	sum, seen := sha256.New(), 0
	err = filepath.WalkDir(dir, func(file string, e fs.DirEntry, err error) error {
		if err == nil && e.Type() == fs.ModeSymlink && isCode(host, file) {
			links = append(links, file)
		}
		switch seen++; {
		case !host.OK(err): // the sandbox cannot read it either
		case seen > maxEntries:
			return fmt.Errorf("%s holds too many files to search for .env files; set path to the folder of the code alone", dir)
		case e.IsDir() && file != dir:
			if slices.Contains([]string{".git", "node_modules", "__pycache__"}, e.Name()) || host.Exists(filepath.Join(file, "pyvenv.cfg")) {
				return fs.SkipDir
			}
		case grant.IsDotenv(file):
			dotenvs = append(dotenvs, file)
		case filepath.Ext(file) == ".py":
			_, _ = fmt.Fprintf(sum, "%q %x\n", file[len(dir):], sha256.Sum256(host.ReadStart(file, 16<<20)))
		}
		return nil
	})
	return dotenvs, links, sum.Sum(nil), err
}
