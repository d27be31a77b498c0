package plan

import (
	"cmp"
	"crypto/rand"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/mitten/mitten/internal/box/plan/gitmeta"
	"github.com/mitten/mitten/internal/box/plan/secretfile"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/policy"
)

const (
	maxGitConfigs = 4096
	maxLent       = 16
	// minLent keeps the gateway from redacting a value so short that replies hold it by chance.
	minLent = 8
)

// gitConfigs follows git's config files, to show a copy in place of each that holds a credential.
type gitConfigs struct {
	files []string
	known map[string]*gitConfigFile
	lent  []Secret
}

type gitConfigFile struct {
	stamp secretfile.Stamp
	text  string // of the copy, or "" if it has never needed one
}

func (c *gitConfigs) add(files ...string) {
	for _, file := range files {
		if c.known[file] == nil && len(c.files) < maxGitConfigs {
			c.files, c.known[file] = append(c.files, file), &gitConfigFile{}
		}
	}
}

// look reads the files that have changed, with those of nested repositories, and returns the ones that need a copy.
func (c *gitConfigs) look(host *hostfs.Reader, repositories []string) []string {
	for _, dir := range repositories {
		c.add(path.Join(dir, ".git/config"))
	}
	now := time.Now()
	for i := 0; i < len(c.files); i++ { // includes are added on the way
		file, old := c.files[i], c.known[c.files[i]]
		stamp, err := secretfile.StampOf(file)
		if !host.OK(err) {
			*old = gitConfigFile{}
		}
		if stamp == old.stamp {
			continue
		}
		scrubbed := gitmeta.Scrub(host, file, c.standIn)
		// A copy that is in place cannot be taken back, so it has to follow the file from then on.
		if scrubbed.Found || old.text != "" {
			old.text = scrubbed.Text
		}
		if stamp.SettledAt(now) {
			old.stamp = stamp
		}
		c.add(scrubbed.Includes...)
	}
	return c.scrubbed()
}

func (c *gitConfigs) scrubbed() []string {
	return slices.DeleteFunc(slices.Clone(c.files), func(file string) bool { return c.text(file) == "" })
}

func (c *gitConfigs) text(file string) string { return c.known[file].text }

func (c *gitConfigs) standIn(credential gitmeta.Credential) string {
	if i := slices.IndexFunc(c.lent, func(s Secret) bool { return s.Value == credential.Value }); i >= 0 {
		return c.lent[i].Placeholder
	}
	return ""
}

// GitSecrets returns the credentials that the repository's config sends to HTTPS
// hosts. As secrets of the gateway they go on working, and stay outside. A tool's
// own sandbox, which has a name, gets none.
func GitSecrets(p policy.Policy, o Options) (lent []Secret, err error) {
	if o.Name != "" || p.Network.IsNone() && !o.Network.MayOpen {
		return nil, nil
	}
	plan := &Plan{policy: p}
	err = plan.run(o, plan.findRoots, plan.addGrants, plan.addRepository, func(Options) error {
		lent = plan.gitSecrets()
		return nil
	})
	return lent, err
}

func (p *Plan) gitSecrets() (lent []Secret) {
	for _, file := range p.repo.Configs {
		own := p.repo.GitDir != "" && hostfs.Within(file, cmp.Or(p.repo.Shared, p.repo.GitDir))
		if !own || p.unlocks(file) || slices.Contains(p.named, file) {
			continue
		}
		gitmeta.Scrub(p.host, file, func(credential gitmeta.Credential) string {
			i := slices.IndexFunc(lent, func(s Secret) bool { return s.Value == credential.Value })
			for _, host := range credential.Hosts {
				d, err := policy.ParseDestination(host)
				if err != nil || len(credential.Value) < minLent || i < 0 && len(lent) == maxLent {
					continue
				}
				if i < 0 {
					// It has the form user:password, so that it also fits in a URL.
					i, lent = len(lent), append(lent, Secret{Name: "in git's config", Value: credential.Value, Placeholder: "mitten:" + strings.ToLower(rand.Text())})
				}
				lent[i].Hosts = append(lent[i].Hosts, d)
			}
			return ""
		})
	}
	return lent
}
