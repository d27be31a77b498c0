package plan

import (
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/box/plan/secretfile"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/history/protect"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/policy"
)

const secretHint = "untracked secret files such as .env are hidden, so programs find them empty; show this one with --read, or under policy.read_paths"

// blankFilter keeps git from storing the empty stand-in of a hidden file, as
// git add -f would. A later checkout outside would put that in the real file's place.
const blankFilter = `[filter "mitten-hidden"]
	required = true
	smudge = cat
	clean = "if test -e %f && ! test -s %f && ! test -w %f; then echo mitten: %f is hidden, so git cannot store it >&2; exit 1; fi; cat"
`

// secrets is what a plan knows of the secrets that lie in the workspace.
type secrets struct {
	files   *secretfile.Set
	configs *gitConfigs
	// gitFiles holds what the sandbox started with.
	gitFiles map[string]string
}

// Survey finds what a sandbox with this policy and state folder would have hidden.
func Survey(p policy.Policy, state string) (found Found, err error) {
	plan := &Plan{policy: p}
	defer plan.Close()
	err = plan.run(Options{State: state}, plan.findRoots, plan.addGrants, plan.addRepository, plan.findSecrets, func(Options) (err error) {
		found, err = plan.survey()
		return err
	})
	return found, err
}

func (p *Plan) survey() (found Found, err error) {
	_, err = p.lookForSecrets(false, true)
	for _, s := range p.secretSubjects() {
		if s.text != "" {
			found.Configs = append(found.Configs, s.path)
		} else if !s.readable {
			found.Files = append(found.Files, s.path)
		}
	}
	if p.secrets.files != nil {
		found.Missed = p.secrets.files.Missed()
	}
	return found, err
}

func (p *Plan) findSecrets(o Options) (err error) {
	if p.workspace == "" || !slices.ContainsFunc(p.places, func(g place) bool {
		return hostfs.Within(p.workspace, g.Source) || hostfs.Within(g.Source, p.workspace)
	}) {
		return nil
	}
	if record := p.secretsRecord(o); p.tree == p.workspace {
		p.secrets.files, err = secretfile.Open(p.workspace, p.repo, record, p.state)
	} else {
		// All workspaces in a repository write one index, so they keep one record.
		shared := (&Plan{workspace: p.tree, state: p.state}).secretsRecord(Options{})
		p.secrets.files, err = secretfile.OpenAround(p.tree, p.workspace, p.repo, shared, record, p.state)
	}
	if err != nil {
		return err
	}
	p.secrets.configs = &gitConfigs{known: map[string]*gitConfigFile{}, lent: o.Network.Lent}
	p.secrets.configs.add(p.repo.Configs...)
	for _, file := range p.secrets.configs.look(p.host, p.secrets.files.Repositories()) {
		if p.unlocks(file) {
			p.notice("%s holds a credential, which commands can read because they may change that file; move it to a credential helper", file)
		}
	}
	return nil
}

// secretsRecord is the file that remembers what was hidden, if there is one.
func (p *Plan) secretsRecord(o Options) string {
	switch {
	case p.state == "":
		return ""
	case o.Owner != "" && hostfs.Within(p.workspace, p.state):
		return path.Join(p.state, "homes", o.Owner, "workspace.json") // it goes when that workspace does
	default:
		return path.Join(p.state, "workspaces", shortHash(p.workspaceID(o))+".json")
	}
}

// Close frees what the plan holds to follow the workspace.
func (p *Plan) Close() {
	p.noteStaged()
	if p.secrets.files != nil {
		p.secrets.files.Close()
	}
}

// Missed says where the last search for secret files fell short.
func (p *Plan) Missed() []string {
	if p.secrets.files == nil || p.secrets.files.Missed() == "" {
		return nil
	}
	return []string{"some secret files may be readable: " + p.secrets.files.Missed() + "; list them under policy.hidden_paths, or use a smaller workspace"}
}

// lookForSecrets returns strings that change when the secrets' guards do.
func (p *Plan) lookForSecrets(ours, thorough bool) (key []string, err error) {
	files := p.secrets.files
	if files == nil {
		return nil, nil
	}
	if ours {
		err = files.Glance()
	}
	if thorough && err == nil {
		err = files.Search()
	}
	for _, file := range files.Hidden() {
		key = append(key, file.Path, file.InRepo)
	}
	for _, file := range p.secrets.configs.look(p.host, files.Repositories()) {
		key = append(key, file, p.secrets.configs.text(file))
	}
	return key, err
}

func (p *Plan) secretFiles() (subjects []subject) {
	if p.secrets.files == nil {
		return nil
	}
	for _, file := range p.secrets.files.Hidden() {
		s := subject{path: file.Path, secret: true, hint: secretHint}
		if slices.Contains(p.unlocked, s.path) {
			continue
		} else if slices.Contains(p.named, s.path) {
			s.readable, s.hint = true, "allow changes to it with --write, or under policy.write_paths"
		}
		subjects = append(subjects, s)
	}
	return subjects
}

func (p *Plan) secretSubjects() []subject {
	if p.secrets.files == nil {
		return nil
	}
	subjects := p.secretFiles()
	// These come last, and so lose to any other guard that hides the same file. A command
	// can have a config include any path, and the copy must show it nothing new.
	for _, file := range p.secrets.configs.scrubbed() {
		if !p.unlocks(file) && !slices.Contains(p.named, file) && !p.onlyRootReads(file) {
			subjects = append(subjects, subject{path: file, secret: true, text: p.secrets.configs.text(file), hint: protect.GitHint})
		}
	}
	return subjects
}

// onlyRootReads reports whether a file is closed to the workspace's owner, as whom root's sandbox acts.
func (p *Plan) onlyRootReads(file string) bool {
	stat, _ := statOf(file)
	workspace, _ := statOf(p.workspace)
	return os.Geteuid() == 0 && stat.Uid != workspace.Uid && stat.Mode&0o004 == 0
}

// unlocks reports whether the policy lets commands change a git config, by its name or its git folder's.
func (p *Plan) unlocks(config string) bool {
	return slices.ContainsFunc(p.unlocked, func(dir string) bool {
		return dir == config || strings.HasSuffix(dir, ".git") && hostfs.Within(config, dir)
	})
}

// mayBeBlank reports whether a file may read as empty. Git would take a tracked
// one for emptied, and knows nothing of one that a secret's link leads to.
func (p *Plan) mayBeBlank(file string) bool {
	hidden := p.secrets.files.Hidden()
	i := slices.IndexFunc(hidden, func(f secretfile.File) bool { return f.Path == file })
	return i >= 0 && !hidden[i].Tracked && !slices.Contains(p.named, file)
}

// gitFiles returns the ignore file and the attributes that keep git away from hidden files.
func (p *Plan) gitFiles() map[string]string {
	ignore, attributes := secretfile.Ignore, p.git.Attributes+"# hidden files\n"
	if p.secrets.files != nil {
		for _, file := range p.secrets.files.Hidden() {
			pattern := []byte("/" + file.InRepo)
			for i, c := range pattern {
				if c <= ' ' || c > '~' || strings.IndexByte(`\*[`, c) >= 0 {
					pattern[i] = '?' // the two formats quote differently
				}
			}
			if file.InRepo != ".env" {
				ignore += string(pattern) + "\n"
			}
			attributes += string(pattern) + " filter=mitten-hidden\n"
		}
	}
	return map[string]string{gitIgnore: ignore + "\n" + p.git.Ignore, gitAttributes: attributes}
}

// gitFileGuards brings those two up to date, once other files are hidden than at the start.
func (p *Plan) gitFileGuards() (guards []Guard) {
	if p.secrets.gitFiles == nil {
		return nil
	}
	now := p.gitFiles()
	for _, file := range slices.Sorted(maps.Keys(now)) {
		if now[file] != p.secrets.gitFiles[file] {
			p.secrets.gitFiles[file] = "" // a guard cannot be taken back, only covered
			guards = append(guards, Guard{Path: file, Text: now[file]})
		}
	}
	return guards
}

// excludeSecrets hides those in the read-only rest of the repository, as they are now.
func (p *Plan) excludeSecrets(Options) error {
	if p.tree == p.workspace {
		return nil
	}
	_, err := p.lookForSecrets(false, true)
	for _, s := range p.secretFiles() {
		s.real = resolve(s.path).real
		if _, open := p.writableAround(route{real: s.real}); !open && !s.readable && hostfs.Within(s.real, p.tree) {
			p.excludedPaths = append(p.excludedPaths, s)
		}
	}
	return err
}

// noticeSecrets names what any other kind would hide.
func (p *Plan) noticeSecrets(Options) error {
	if _, shown := around(p.places, p.workspace); !shown {
		return nil
	}
	found, err := p.survey()
	files := slices.DeleteFunc(slices.Concat(found.Files, found.Configs), func(file string) bool {
		_, shown := around(p.places, file)
		return !shown || slices.ContainsFunc(p.excludedPaths, func(excluded subject) bool { return hostfs.Within(file, excluded.real) })
	})
	if len(files) > 10 {
		files = append(files[:10], fmt.Sprintf("and %d more", len(files)-10))
	}
	if len(files) > 0 {
		p.notice("isolation: landlock cannot hide .env files and other secrets, so commands and file tools can read %s; move out what is secret", strings.Join(files, ", "))
	}
	return err
}

// Secrets returns the workspace's secret files, or nil where none are hidden.
func (p *Plan) Secrets() *secretfile.Set { return p.secrets.files }

// Hides returns a test for the paths of the host whose content a policy keeps from a model, or might.
func Hides(p policy.Policy) func(file string) bool {
	plan := &Plan{workspace: resolve(p.Workspace).real}
	var hidden []string
	for _, entry := range p.HiddenPaths {
		hidden = append(hidden, resolve(plan.absolute(entry.Path)).real)
	}
	return func(file string) bool {
		return hostfs.WithinAny(file, hidden) || secretfile.IsCandidate(path.Base(file))
	}
}

// Withholds is [Hides], and also takes in all that a sandbox is not shown by the policy or as its repository.
// A tool with grants of its own may have changed that.
func Withholds(p policy.Policy, o Options) func(file string) bool {
	plan, hides := &Plan{policy: p}, Hides(p)
	if plan.run(o, plan.findRoots, plan.addGrants, plan.addRepository) != nil {
		plan.places = nil // no sandbox would start
	}
	return func(file string) bool {
		return hides(file) || !slices.ContainsFunc(plan.places, func(g place) bool {
			return g.Kind == wire.Bind && hostfs.Within(file, g.Source) && (!g.shallow || file == g.Source || path.Dir(file) == g.Source)
		})
	}
}
