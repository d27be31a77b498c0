package plan

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/policy"
)

// A subject is a host path to hide wherever the sandbox would see it.
type subject struct {
	path string
	// real is where path led when the plan was made.
	real     string
	children children
	// readable makes it only read-only, and overrides makes it beat a grant that lies beneath it.
	readable, overrides bool
	// secret says that it was found and not asked for, so its guards must disturb as little as they can.
	secret bool
	// text is shown in its place.
	text string
	hint string
}

// children narrows a subject to some entries of its folder.
type children int

const (
	itself children = iota
	subfolders
	plainFiles
)

const (
	listedHint   = "it is listed under policy.hidden_paths"
	rootOnlyHint = "only root may read it"
	loginHint    = "it holds logins for registries; show it by its own name with --read, or under policy.read_paths"
	stateHint    = "it is Mitten's state, which no setting opens"
)

// CheckHidden refuses the hidden paths that [New] would, for a caller that
// starts its sandbox much later. The workspace need not exist yet.
func CheckHidden(p policy.Policy) error {
	plan := &Plan{policy: p, workspace: resolve(p.Workspace).real}
	_ = plan.findRoots(Options{}) // what is wrong with the workspace is New's to report
	return plan.checkHidden()
}

func (p *Plan) checkHidden() error {
	for _, entry := range p.policy.HiddenPaths {
		r := resolve(p.absolute(entry.Path))
		if _, planted := r.planted(p.writable); r.real == "/" && !planted && !entry.NonRecursive {
			return hint.With(fmt.Errorf("hidden_paths: %s leads to /, and would hide the system's programs too", entry.Path), "remove it, since what is not granted is hidden already")
		}
	}
	return nil
}

func (p *Plan) hiddenSubject(entry policy.Path) subject {
	s := subject{path: p.absolute(entry.Path), overrides: true, hint: listedHint}
	if entry.NonRecursive && resolve(s.path).folder {
		s.children = plainFiles
	}
	return s
}

func (p *Plan) addSubjects(o Options) error {
	if err := p.checkHidden(); err != nil {
		return err
	}
	for _, entry := range p.policy.HiddenPaths {
		files := []string{p.absolute(entry.Path)}
		if file := path.Clean(entry.Path); o.Workdir != "" && p.workspace != "" && hostfs.Within(file, o.Workdir) { // as commands spell it
			files = append(files, rebase(file, o.Workdir, p.workspace))
		}
		for _, file := range files {
			var err error
			if entry.Path, err = followInVolume(o, file); err != nil {
				return err
			} else if entry.Path != "" {
				p.subjects = append(p.subjects, p.hiddenSubject(entry))
			}
		}
	}
	if p.state != "" {
		p.subjects = append(p.subjects, subject{path: p.state, hint: stateHint})
	}
	p.subjects = slices.Concat(p.subjects, p.otherLogins, p.registryLogins())
	for i := range p.subjects {
		s := &p.subjects[i]
		r := resolveKnowing(p.folders, s.path)
		s.real = r.real
		if _, planted := r.planted(p.writable); planted && hostfs.WithinAny(r.real, systemFolders) {
			s.overrides = false
		}
	}
	return nil
}

// registryLogins are the files from which Mitten signs in to registries, but for those that a grant names.
func (p *Plan) registryLogins() (logins []subject) {
	files, _ := hostfs.RegistryLogins()
	for _, file := range files {
		// A variable may name /dev/null.
		if info, err := os.Stat(file); (err != nil || info.Mode().IsRegular()) && !slices.Contains(p.named, resolveKnowing(p.folders, file).real) {
			logins = append(logins, subject{path: file, hint: loginHint})
		}
	}
	return logins
}

// HidePrivileged hides the system's files that only root may read. It is for a
// sandbox that root starts and that cannot run as another user. It reads every
// folder of the system, so it takes time.
func (p *Plan) HidePrivileged() error { return p.search(p.hidePrivileged) }

func (p *Plan) hidePrivileged() error {
	for _, g := range p.places {
		if g.Kind != wire.Bind || g.origin == builtIn || p.owned(g) {
			continue
		}
		shown := func(file string) bool {
			inner, _ := around(p.places, rebase(file, g.Source, g.Target))
			return inner.Target == g.Target
		}
		p.findRootOnly(g.Source, shown, func(file string) {
			p.subjects = append(p.subjects, subject{path: file, real: file, hint: rootOnlyHint})
		})
	}
	return nil
}

// findRootOnly reports the topmost paths beneath dir that others may not read. It enters only what is wanted.
func (p *Plan) findRootOnly(dir string, wanted func(file string) bool, found func(file string)) {
	_ = filepath.WalkDir(dir, func(file string, entry fs.DirEntry, err error) error {
		if !p.host.OK(err) || entry.Type() == fs.ModeSymlink {
			return nil // what root cannot read, the sandbox cannot
		}
		if !wanted(file) {
			return skip(entry)
		}
		needed := uint32(0o004)
		if entry.IsDir() {
			needed = 0o005
		}
		if stat, ok := statOf(file); !ok || stat.Mode&needed == needed {
			return nil
		}
		found(file)
		return skip(entry)
	})
}

func skip(entry fs.DirEntry) error {
	if entry.IsDir() {
		return fs.SkipDir
	}
	return nil
}
