package toolchain

import (
	"bytes"
	"cmp"
	"path/filepath"
	"regexp"
	"strings"
)

const (
	// MaxCopy bounds each of [Set.Copies].
	MaxCopy = 1 << 20
	// maxHooks bounds the mounts for pre-commit's repositories.
	maxHooks = 128
)

// Lent is a package manager whose cache is lent.
type Lent struct {
	// Registry is where Manager downloads from, unless it has a mirror.
	Manager, Registry string
	// Own returns the variables that have it use dir instead. getenv gives the sandbox's.
	Own func(dir string, getenv func(string) string) []string
}

func (d *finder) lent(manager, registry, variable string) {
	d.set.Lent = append(d.set.Lent, Lent{manager, registry, func(dir string, _ func(string) string) []string { return []string{variable + "=" + dir} }})
}

// lentGo keeps the lent cache in use as the first proxy, since it has a proxy's layout.
func (d *finder) lentGo(cache string) {
	const registry = "proxy.golang.org"
	d.set.Lent = append(d.set.Lent, Lent{"go", registry, func(dir string, getenv func(string) string) []string {
		return []string{"GOMODCACHE=" + dir, "GOPROXY=file://" + cache + "/cache/download," + cmp.Or(getenv("GOPROXY"), "https://"+registry+",direct")}
	}})
}

// lentMaven does likewise, from Maven 3.9 on.
func (d *finder) lentMaven(cache string) {
	d.set.Lent = append(d.set.Lent, Lent{"maven", "repo.maven.apache.org", func(dir string, getenv func(string) string) []string {
		return []string{"MAVEN_OPTS=" + strings.TrimSpace("-Dmaven.repo.local="+dir+" -Dmaven.repo.local.tail="+cache+" "+getenv("MAVEN_OPTS"))}
	}})
}

// layer lends a folder of the home folder beneath a private layer.
func (d *finder) layer(name string) bool {
	path := filepath.Join(d.home, name)
	_, mode, _ := d.mode(path)
	_, ok := d.showable(path)
	if ok = ok && mode.IsDir(); ok {
		d.set.Layered = append(d.set.Layered, path)
	}
	return ok
}

func (d *finder) uvCache() {
	if !d.layer(".cache/uv") {
		return
	}
	d.lent("uv", "pypi.org", "UV_CACHE_DIR")
	// Clones keep their remotes' URLs.
	d.hide(filepath.Join(d.home, ".cache/uv"), "git-v0")
}

// npm lends no cache, since that keeps each URL with any password in it.
func (d *finder) npm() {
	// Otherwise it asks the registry for news of itself, and a command that needs no network reports a refusal.
	d.set.Env = append(d.set.Env, "npm_config_update_notifier=false")
}

// preCommit lends the hooks' clones one by one, with a copy of their index. The folder itself
// also holds the unstaged changes of every project, and pre-commit must be able to write there.
func (d *finder) preCommit() {
	dir := filepath.Join(d.home, ".cache/pre-commit")
	real, ok := d.showable(filepath.Join(dir, "db.db"))
	if !ok {
		return
	}
	// The index has each clone's URL, and so any credential in one.
	index := d.host.ReadStart(real, MaxCopy+1)
	if len(index) > MaxCopy || regexp.MustCompile(`https?://[^/\s]*@`).Match(index) {
		return
	}
	var clones []string
	for _, e := range d.list(dir) {
		if e.IsDir() && strings.HasPrefix(e.Name(), "repo") && bytes.Contains(index, []byte("/"+e.Name())) {
			clones = append(clones, filepath.Join(dir, e.Name()))
		}
	}
	if len(clones) == 0 || len(clones) > maxHooks {
		return
	}
	for _, clone := range clones {
		d.lend(clone)
	}
	d.set.Copies = append(d.set.Copies, filepath.Join(dir, "db.db"))
}
