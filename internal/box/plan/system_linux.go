package plan

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/mitten/mitten/internal/box/plan/toolchain"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/policy"
)

const (
	defaultPath   = "/usr/local/bin:/usr/bin:/bin"
	gitConfig     = "/.mitten/git/config"
	gitIgnore     = "/.mitten/git/ignore"
	gitAttributes = "/.mitten/git/attributes"
	varTmp        = "/var/tmp"
	spareHome     = "/.mitten/home"
)

func (p *Plan) add(o origin, m wire.Mount) { p.places = append(p.places, place{Mount: m, origin: o}) }

// show adds a host path read-only, if it is there and no sandbox had a say in where it leads.
func (p *Plan) show(o origin, file string, devices bool) {
	if r, ok := p.trusted(file); ok {
		p.links = append(p.links, r.links...)
		p.add(o, wire.Mount{Kind: wire.Bind, Source: r.real, Target: r.real, Devices: devices})
	}
}

func (p *Plan) trusted(file string) (route, bool) {
	r := resolveKnowing(p.folders, file)
	_, planted := r.planted(p.writable)
	return r, path.IsAbs(file) && r.err == nil && !planted && !hostfs.WithinAny(r.real, p.writable) && r.real != "/" && utf8.ValidString(r.real)
}

func (p *Plan) setEnv(name, value string) {
	p.Env = slices.DeleteFunc(p.Env, func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
	p.Env = append(p.Env, name+"="+value)
}

func (p *Plan) addSystem(o Options) error {
	p.addDevices()
	p.add(builtIn, wire.Mount{Kind: wire.Proc, Target: "/proc"})
	if p.policy.Flags.AllowTmp {
		p.add(private, wire.Mount{Kind: wire.Scratch, Source: "shm", Target: "/dev/shm", Writable: true})
	}
	if p.policy.Flags.AllowTmp && !o.Volume.HasImage() { // an image has its own
		p.add(private, wire.Mount{Kind: wire.Scratch, Source: "tmp", Target: "/tmp", Writable: true})
		// Without mounts there is only $TMPDIR, and a grant around the host's /var/tmp goes on showing that.
		if p.Setup.Landlock == nil && len(resolve(varTmp).links) == 0 && !slices.ContainsFunc(p.places, func(g place) bool { return hostfs.Within(varTmp, g.Target) }) {
			p.add(private, wire.Mount{Kind: wire.Scratch, Source: "vartmp", Target: varTmp, Writable: true})
		}
	}
	p.Setup.ScratchSize = int64(ScratchSize(p.policy.Limits))

	p.setEnv("PATH", defaultPath)
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		if _, secret := withheld.Load(name); !secret && slices.ContainsFunc(p.policy.EnvPassthrough, func(pattern string) bool {
			prefix, wild := strings.CutSuffix(pattern, "*")
			return name == pattern || wild && strings.HasPrefix(name, prefix)
		}) {
			p.setEnv(name, value)
		}
	}

	if o.Volume.HasImage() {
		return p.addImage(o)
	}
	for _, dir := range systemFolders {
		if r := resolveKnowing(p.folders, dir); p.policy.Flags.AllowSystemRead {
			p.show(system, dir, false)
		} else if slices.ContainsFunc(p.places, func(g place) bool { return g.Kind == wire.Bind && hostfs.Within(r.real, g.Target) }) {
			// Programs under /usr find their loader through /lib64.
			p.links = append(p.links, r.links...)
		}
	}
	if p.policy.Flags.AllowSystemRead {
		p.show(system, "/sys/devices/system/cpu", false)
		p.addToolchains()
		p.addEtc(o)
		p.addGitConfig(p.addGitCredentials(o.Network.Secrets))
	}
	return nil
}

// ScratchSize is the size of /tmp, /var/tmp and /dev/shm together, or 0 for the kernel's
// default. A full tmpfs stays charged as memory, so it must leave room to run.
func ScratchSize(l policy.Limits) policy.Size {
	if l.Tmp > 0 {
		return l.Tmp
	}
	return l.Memory * 2 / 5 &^ (policy.MiB - 1)
}

func (p *Plan) addDevices() {
	if p.policy.Flags.AllowDevices {
		p.show(builtIn, "/dev", true)
		p.show(system, "/sys", false)
		// Terminals and message queues stay the sandbox's own.
		for _, dir := range []string{"/dev/shm", "/dev/mqueue"} {
			if r := resolve(dir); r.err == nil && r.real == dir && (dir != "/dev/shm" || !p.policy.Flags.AllowTmp) {
				p.add(builtIn, wire.Mount{Kind: wire.Scaffold, Target: dir})
			}
		}
	} else {
		for _, name := range []string{"null", "zero", "full", "random", "urandom", "tty"} {
			p.show(builtIn, "/dev/"+name, true)
		}
		p.links = append(p.links, link{"/dev/ptmx", "pts/ptmx"}, link{"/dev/fd", "/proc/self/fd"},
			link{"/dev/stdin", "fd/0"}, link{"/dev/stdout", "fd/1"}, link{"/dev/stderr", "fd/2"})
	}
	p.add(builtIn, wire.Mount{Kind: wire.Devpts, Target: "/dev/pts"})
}

func (p *Plan) addToolchains() {
	if !slices.Contains(p.policy.EnvPassthrough, "PATH") {
		return
	}
	set := toolchain.Discover(p.host, hostHome(), os.Getenv, func(file string) (string, bool) {
		r, ok := p.trusted(file)
		return r.real, ok
	})
	for _, dir := range set.Dirs {
		p.show(system, dir, false)
	}
	p.lendCaches(set)
	for _, file := range set.Hidden {
		p.subjects = append(p.subjects, subject{path: file, hint: "it may hold a toolchain's credentials"})
	}
	for _, entry := range set.Env {
		name, value, _ := strings.Cut(entry, "=")
		p.setEnv(name, value)
	}
}

// addEtc replaces the files that describe the host's network and name services, neither of which the sandbox has.
func (p *Plan) addEtc(o Options) {
	files := map[string]string{
		"/etc/hosts":         wire.Hosts,
		"/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
	}
	// An account from a directory service has no line here, and some tools insist on one.
	uid := strconv.Itoa(os.Geteuid())
	passwd := p.host.ReadStart("/etc/passwd", 16<<20)
	name, dir, named := accountIn(o.Env)
	if named {
		files["/etc/group"] = fmt.Sprintf("%s:x:%d:\n%s", name, os.Getegid(), p.host.ReadStart("/etc/group", 16<<20))
	} else {
		name, dir = cmp.Or(os.Getenv("USER"), "mitten"), hostHome()
	}
	if passwd != nil && (named || !strings.Contains(string(passwd), ":x:"+uid+":")) {
		files["/etc/passwd"] = fmt.Sprintf("%s:x:%s:%d::%s:/bin/bash\n%s", name, uid, os.Getegid(), dir, passwd)
	}
	for file, text := range files {
		if p.host.Lstat(file) != nil && !hostfs.WithinAny(file, p.writable) {
			p.add(builtIn, wire.Mount{Kind: wire.File, Source: text, Target: file})
		}
	}
}

// accountIn returns USER and HOME, if both are set and fit in a line of /etc/passwd.
func accountIn(env []string) (name, dir string, ok bool) {
	for _, entry := range env {
		switch key, value, _ := strings.Cut(entry, "="); key {
		case "USER":
			name = value
		case "HOME":
			dir = value
		}
	}
	return name, dir, name != "" && path.IsAbs(dir) && utf8.ValidString(name+dir) && !strings.ContainsAny(name+dir, ":\n")
}

// hostHome is the user's home folder, or a stand-in where there is no usable one.
func hostHome() string {
	dir := filepath.Clean(os.Getenv("HOME"))
	if !path.IsAbs(dir) || dir == "/" || dir == "/tmp" || dir == varTmp || !utf8.ValidString(dir) ||
		hostfs.WithinAny(dir, []string{"/dev", "/proc", "/sys"}) || slices.Contains(systemFolders, dir) {
		return "/home/mitten"
	}
	return dir
}

// addHome puts a private folder at the home folder's own path, so that
// toolchains beneath it are found where they expect to be.
func (p *Plan) addHome(o Options) error {
	if o.Volume.HasImage() {
		return nil
	}
	r := resolve(hostHome())
	if r.err != nil {
		r = route{real: hostHome()}
	}
	p.links = append(p.links, r.links...)
	p.setEnv("HOME", hostHome())
	if p.policy.Flags.AllowHome && r.folder {
		p.add(granted, wire.Mount{Kind: wire.Bind, Source: r.real, Target: r.real})
	}

	m := wire.Mount{Kind: wire.Scratch, Source: "home", Target: r.real, Writable: true}
	for _, g := range p.places {
		if g.Kind != wire.Bind || !hostfs.Within(r.real, g.Target) || g.origin != granted && r.folder {
			continue
		}
		if g.Writable {
			return nil
		}
		m.Target = spareHome
		p.setEnv("XDG_CACHE_HOME", spareHome+"/.cache")
	}
	if o.Volume != nil {
		m.Kind, m.Source = wire.Bind, o.Volume.Root()+layer.Home
	} else if p.state != "" {
		m.Kind, m.Source = wire.Bind, path.Join(p.state, "homes", o.Owner, p.homeKey(o))
		if o.Program != "" {
			earlier := m.Source // earlier releases kept it by policy
			m.Source = path.Join(path.Dir(earlier), shortHash(fmt.Sprintf("%q", []string{o.Name, o.Program, p.workspaceID(o)})))
			_ = os.Rename(earlier, m.Source) // it fails once there is nothing to take over
		}
		if err := os.MkdirAll(m.Source, 0o700); err != nil {
			return fmt.Errorf("cannot make the sandbox's home folder: %w", err)
		}
		if o.Owner == "" && p.workspace != "" { // a server removes its own
			_ = os.Symlink(p.workspace, m.Source+HomeLabel) // it is there from the second time on
		}
	}
	p.places = append(p.places, place{Mount: m, origin: home, from: o.Volume})
	return nil
}

// Home returns where the sandbox sees its lasting, writable home folder.
func (p *Plan) Home() string {
	for _, g := range p.places {
		if g.origin == home {
			return g.Target
		}
	}
	if dir, _ := p.getenv("HOME"); p.Setup.Image != nil {
		return dir
	}
	return hostHome() // a grant covers the real one
}

// homeKey differs between policies that can reach different things. What one
// leaves in its home folder, such as a shell profile, must not run in another.
func (p *Plan) homeKey(o Options) string {
	q := p.policy
	hidden := slices.DeleteFunc(slices.Clone(q.HiddenPaths), func(entry policy.Path) bool {
		_, everywhere := hiddenFromAll.Load(entry.Path)
		return everywhere
	})
	parts := []any{o.Name, p.workspaceID(o), q.Network.Full, q.Hosts, q.Spawn, q.EnvPassthrough,
		q.Flags.AllowSystemRead, q.Flags.AllowHome, q.Flags.AllowDevices}
	for _, s := range o.Network.Secrets {
		parts = append(parts, s.Name)
	}
	for _, d := range q.Network.Allow {
		parts = append(parts, d.Host, d.Port)
	}
	for _, list := range [][]policy.Path{q.ReadPaths, q.WritePaths, q.ExecPaths, hidden} {
		parts = append(parts, len(list))
		for _, entry := range list {
			file := resolve(p.absolute(entry.Path)).real
			if o.WorkspaceID != "" && hostfs.Within(file, p.workspace) {
				file = o.WorkspaceID + file[len(p.workspace):]
			}
			parts = append(parts, withoutRevision(file), entry.NonRecursive, entry.At)
		}
	}
	return shortHash(fmt.Sprintf("%#v", parts))
}

// revision is the folder in which Kubernetes keeps the files of a Secret or a ConfigMap. Each pod names it anew.
var revision = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`/\.\.\d{4}(_\d\d){5}\.\d+/`) })

func withoutRevision(file string) string {
	if !strings.Contains(file, "/..") {
		return file
	}
	return revision().ReplaceAllString(file, "/..data/")
}

func (p *Plan) workspaceID(o Options) string { return cmp.Or(o.WorkspaceID, p.workspace) }

func shortHash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}
