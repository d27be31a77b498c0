//go:build amd64 || arm64

package gvisor

import (
	"bytes"
	"context"
	"debug/elf"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/mitten/mitten/internal/box/launch"
	"github.com/mitten/mitten/internal/box/plan"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/pid1"
)

// installed is a runtime that is there, and that no sandbox of this plan can change.
type installed struct {
	path  string
	flags []string
	// sidecars mount the programs that it comes with.
	sidecars []wire.Mount
	// opensEach says that it can open a file on the host for each open inside.
	opensEach bool
}

// find checks the runtime before anything runs it.
func (r Runtime) find(ctx context.Context, planned *plan.Plan) (*installed, error) {
	if key, err := r.Check(); err != nil {
		return nil, fmt.Errorf("gvisor.%s: %w", key, err)
	}
	const install = "install runsc (on Debian, apt-get install runsc), or name it under gvisor.path"
	program := r.program()
	if program == "" {
		return nil, hint.With(errors.New("gVisor is not installed: there is no "+strings.Join(usualPlaces, " or ")), install)
	}
	file, err := locate(planned, program)
	if err == nil {
		err = checkStatic(file)
	}
	var beside []wire.Mount
	if err == nil {
		beside, err = sidecars(planned, file)
	}
	var known string
	if err == nil {
		known, err = ask(ctx, file, "flags")
	}
	if _, explained := errors.AsType[*hint.Error](err); explained {
		return nil, err
	} else if err != nil {
		return nil, hint.With(fmt.Errorf("cannot use %s as the gVisor runtime: %w", program, err), install)
	}
	flags := slices.Concat(r.Flags, fixedFlags)
	if !strings.Contains(known, "-directfs") { // it is older than that feature
		flags = slices.DeleteFunc(flags, func(flag string) bool { return flag == noDirectFS })
	}
	// Otherwise the runtime keeps a file open for writing, and a later call's open never reaches the broker.
	// It refuses the option on an overlay.
	found := &installed{path: file, flags: flags, sidecars: beside, opensEach: mentions(file, noSharing) && !planned.WritesOverlay()}
	if found.opensEach {
		found.flags = slices.DeleteFunc(flags, func(flag string) bool { return flag == noCache })
	}
	return found, nil
}

// noSharing is a mount option. A runtime refuses to start with one that it lacks, and has no way to list them.
const noSharing = "disable_file_handle_sharing"

// mentions reports whether a program holds a text.
func mentions(file, text string) bool {
	answer, _ := remembered(file, text, func() (string, error) {
		program, err := os.Open(file)
		if err != nil {
			return "", err
		}
		defer program.Close()
		piece := make([]byte, 1<<20)
		for at := int64(0); err == nil; at += int64(len(piece) - len(text)) {
			var n int
			if n, err = program.ReadAt(piece, at); bytes.Contains(piece[:n], []byte(text)) {
				return "yes", nil
			}
		}
		return "no", nil
	})
	return answer == "yes"
}

func checkStatic(file string) error {
	program, err := elf.Open(file)
	if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
		return err
	} else if err == nil {
		defer program.Close()
		if !slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
			return nil
		}
	}
	return errors.New("it is not a statically linked program, and runs where there is no other")
}

var answers sync.Map

// remembered finds an answer once for each version of the runtime's file.
func remembered(file, question string, find func() (string, error)) (string, error) {
	info, err := os.Stat(file)
	if err != nil {
		return "", err
	}
	key := fmt.Sprint(file, question, info.Size(), info.ModTime())
	if answer, ok := answers.Load(key); ok {
		return answer.(string), nil
	}
	answer, err := find()
	if err == nil {
		answers.Store(key, answer)
	}
	return answer, err
}

// ask runs a command of the runtime that only prints.
func ask(ctx context.Context, file, command string) (string, error) {
	return remembered(file, command, func() (string, error) { return run(ctx, file, command) })
}

func run(ctx context.Context, file, command string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, file, command)
	cmd.Env, cmd.Dir = []string{}, "/"
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("runsc %s: %w", command, err)
	}
	return string(out), nil
}

// version is the first line of what the runtime says of itself.
func (i *installed) version(ctx context.Context) string {
	text, _ := ask(ctx, i.path, "--version") // it has run before; without a version the report does without
	line, _, _ := strings.Cut(text, "\n")
	return line
}

// programs returns the mounts of the runtime, its sidecars and PID 1, to go after the
// plan's own. Their targets are as stage expects them.
func (i *installed) programs() ([]wire.Mount, error) {
	self, err := os.Readlink("/proc/self/exe")
	if err == nil {
		_, err = os.Stat(self)
	}
	if err != nil {
		return nil, hint.With(fmt.Errorf("cannot find this program's own file, which gVisor must load: %w", err), "if it was replaced, start it again")
	}
	return append([]wire.Mount{
		{Kind: wire.Bind, Source: i.path, Target: runtimeAt, Own: true},
		{Kind: wire.Bind, Source: self, Target: stageRoot + initProgram, Own: true},
	}, i.sidecars...), nil
}

// stage returns the set-up of the namespaces around the runtime. The plan's
// mounts must end with those from programs.
func (i *installed) stage(planned *plan.Plan) *wire.Setup {
	c := planned.Setup
	first := len(c.Mounts) - 2 - len(i.sidecars)
	own, programs := c.Mounts[:first], c.Mounts[first:]
	volumes := append(planned.Volumes(), plan.Volume{Path: initDir})

	mounts := []wire.Mount{{Kind: wire.Scaffold, Target: stageRoot, Own: true, Plain: true}}
	scaffold := func(dir string) {
		mounts = append(mounts, wire.Mount{Kind: wire.Scaffold, Target: stageRoot + dir, Own: true})
	}
	if c.Image != nil {
		mounts[0], own = own[0], own[1:]
		mounts[0].Target = stageRoot
		scaffold("/.mitten")
	}
	for _, dir := range []string{"/proc", "/dev", "/sys", initDir} {
		scaffold(dir)
	}
	// The runtime would put a writable /tmp and /dev/shm where the bundle has none.
	for _, dir := range []string{"/tmp", "/dev/shm"} {
		switch {
		case slices.ContainsFunc(own, func(m wire.Mount) bool { return m.Target == dir }):
		case c.Image != nil && dir == "/tmp":
			volumes = append([]plan.Volume{{Path: dir, Writable: true}}, volumes...)
		default:
			scaffold(dir)
			volumes = append([]plan.Volume{{Path: dir}}, volumes...)
		}
	}
	for _, m := range own {
		switch top := strings.SplitN(m.Target, "/", 3)[1]; {
		case m.Target == "/dev/null": // for the runtime itself
			mounts = append(mounts, m)
		case top == "proc" || top == "sys" || top == "dev" && !strings.HasPrefix(m.Target+"/", "/dev/shm/"): // gVisor has its own
		default:
			m.Target = stageRoot + m.Target
			mounts = append(mounts, m)
		}
	}
	c.Mounts = slices.Concat(mounts, programs, []wire.Mount{
		{Kind: wire.WholeProc, Target: "/proc", Own: true},
		{Kind: wire.Scratch, Source: "runtime", Target: scratch, Writable: true, Own: true},
		{Kind: wire.File, Source: spec(volumes, i.opensEach, c.Image != nil), Target: bundleDir + "/config.json", Own: true},
	})
	c.Rules, c.Files = nil, wire.Files{}
	// With no Landlock, a private folder lends no rights, and the runtime can write it by itself.
	c.Writes = wire.Writes{Seen: goferRoot, Local: stageRoot, Roots: slices.Clone(c.Writes.Roots), Pinned: c.Writes.Pinned}
	for i, root := range c.Writes.Roots {
		if root.Kind == wire.Served {
			c.Writes.Roots[i].Kind = wire.Direct
		}
	}
	flags := i.flags
	if c.Image != nil { // or the runtime would hold changes back from a checkpoint
		flags = append(slices.Clip(flags), "--file-access=shared")
	}
	c.Stage = &wire.Stage{Args: slices.Concat([]string{runtimeAt}, flags, []string{"run", "--bundle=" + bundleDir, "mitten"})}
	return &c
}

// spec is the bundle's config.json.
func spec(volumes []plan.Volume, opensEach, image bool) string {
	mounts := []specs.Mount{{Destination: "/proc", Type: "proc", Source: "proc"}}
	for _, v := range volumes {
		access := []string{"ro"}
		if v.Writable && opensEach {
			access = []string{"rw", noSharing}
		} else if v.Writable {
			access = []string{"rw"}
		}
		mounts = append(mounts, specs.Mount{Destination: v.Path, Type: "bind", Source: stageRoot + v.Path, Options: append([]string{"rbind", "rslave", "nosuid"}, access...)})
	}
	// PID 1 gives these up before it starts a command.
	capabilities := []string{"CAP_CHOWN", "CAP_NET_ADMIN", "CAP_SETUID", "CAP_SETPCAP"}
	if image { // whose root keeps these
		capabilities = append(capabilities, "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_NET_BIND_SERVICE")
	}
	text, _ := json.Marshal(specs.Spec{ // it holds nothing that JSON lacks
		Version: "1.0.2", Hostname: "mitten", Mounts: mounts, Root: &specs.Root{Path: stageRoot, Readonly: !image},
		Process: &specs.Process{
			Args: []string{pid1.GuestName}, Cwd: "/", NoNewPrivileges: true, Env: append(launch.Environment(), "PATH="+initBin, "HOME=/"),
			Capabilities: &specs.LinuxCapabilities{Bounding: capabilities, Effective: capabilities, Permitted: capabilities},
			Rlimits:      []specs.POSIXRlimit{{Type: "RLIMIT_NOFILE", Soft: 1 << 16, Hard: 1 << 16}},
		},
		Linux: &specs.Linux{
			RootfsPropagation: "rslave",
			Namespaces:        []specs.LinuxNamespace{{Type: "pid"}, {Type: "network"}, {Type: "ipc"}, {Type: "uts"}, {Type: "mount"}},
		},
	})
	return string(text)
}
