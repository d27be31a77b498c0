//go:build amd64 || arm64

package microvm

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/backend"
	"github.com/mitten/mitten/internal/box/microvm/boot"
	"github.com/mitten/mitten/internal/box/namespaces"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/pid1"
	"github.com/mitten/mitten/internal/pid1/procs"
	"github.com/mitten/mitten/policy"
)

// sharedRoot is the stage's folder that holds the sandbox's files. It is all that a guest is served.
const sharedRoot = "/rootfs"

// A stage is the sandbox of the default kind in which a machine's programs run.
type stage struct {
	namespaces.Base
	// shared are the rights that the policy gives beneath sharedRoot, without those that only the broker has.
	shared []wire.Rule
	state  string
	proc   procs.Table
}

// launch starts the stage's PID 1 and plans. Nothing may run the parts before it has returned.
func (s *stage) launch(spec backend.Spec, parts boot.Parts) error {
	if err := s.Launch(pid1.Name, nil, spec, func(c *wire.Client) { go c.Receive(nil) }); err != nil {
		return err
	}
	s.state = spec.Plan.State
	return s.refuseWritable(parts.Paths()...)
}

func (s *stage) refuseWritable(files ...string) error {
	for _, file := range files {
		found, writable, _ := s.Planned.Locate(file) // one that is missing fails when it is used
		// The state folder is hidden, even inside a writable grant.
		if writable && (s.state == "" || found != file || !hostfs.Within(file, boot.CacheIn(hostfs.Real(s.state)))) {
			return hint.With(fmt.Errorf("a sandbox may write %s, which is a part of its virtual machine", file), "move it out of the workspace and write_paths")
		}
	}
	return nil
}

// build makes the stage's root and puts up its guards. It returns the private tmpfs, or -1.
func (s *stage) build(spec backend.Spec, bounds policy.Limits, programs ...program) (scratch int, err error) {
	setup := &s.Planned.Setup
	planned := len(setup.Mounts)
	for _, p := range programs {
		for _, m := range p.files {
			if err := s.refuseWritable(m.Source); err != nil {
				return -1, err
			}
			if !slices.ContainsFunc(setup.Mounts[planned:], func(other wire.Mount) bool { return other.Target == m.Target }) {
				setup.Mounts = append(setup.Mounts, m)
			}
		}
	}
	trees, err := s.ChooseUser()
	defer wire.CloseAll(trees)
	for _, m := range setup.Mounts[planned:] {
		if err == nil && m.Tree > 0 {
			err = lendToUnprivileged(m, &trees[m.Tree-1])
		}
	}
	if err != nil {
		return -1, namespaces.StartError(fmt.Errorf("map the user: %w", err))
	}
	// With nobody at the other end, the broker fails every connection.
	calls, network, err := wire.Pair(0)
	if err != nil {
		return -1, namespaces.StartError(err)
	}
	_ = calls.Close()
	defer unix.Close(network)

	// The plan goes on describing the sandbox as commands see it.
	inside := *setup
	inside.Mounts = inside.Mounts[:planned]
	*setup = s.around(inside, setup.Mounts[planned:], programs)
	sockets, err := s.SetUp(bounds, append(slices.Clip(trees), network, spec.Writes), true)
	*setup = inside
	if wire.CloseAll(sockets); err != nil {
		return -1, namespaces.StartError(err)
	}
	if _, scratch, err = s.Attach(spec.Policy, sharedRoot); err != nil {
		return -1, err
	}
	proc, err := s.OpenFolder(unix.AT_FDCWD, "/proc/"+strconv.Itoa(s.PID)+"/root/proc")
	if err != nil {
		return -1, namespaces.StartError(fmt.Errorf("open the stage's /proc: %w", err))
	}
	s.proc = procs.Table{FD: proc}
	s.Table = s.proc
	return scratch, s.Mounts.Raise()
}

// lendToUnprivileged lets the stage that root starts use a part that only its owner could.
func lendToUnprivileged(m wire.Mount, tree *int) error {
	if m.Source == kvmDevice {
		return replaceKVM(tree)
	}
	if info, err := os.Stat(m.Source); err != nil || info.Mode()&0o004 != 0 {
		return err
	}
	return namespaces.MapOwner(*tree)
}

// around returns the stage's set-up: the sandbox's, moved beneath sharedRoot, and the programs' files.
func (s *stage) around(inside wire.Setup, files []wire.Mount, programs []program) wire.Setup {
	c := inside
	own := inside.Mounts
	c.Mounts = []wire.Mount{{Kind: wire.Scaffold, Target: sharedRoot, Own: true}}
	empty := slices.Clone(kind.Own)
	if c.Image != nil {
		c.Mounts[0], own, empty = own[0], own[1:], append(empty, "/.mitten")
		c.Mounts[0].Target = sharedRoot
	}
	for _, dir := range empty {
		c.Mounts = append(c.Mounts, wire.Mount{Kind: wire.Scaffold, Target: sharedRoot + dir, Own: true})
	}
	for _, m := range own {
		if !kind.Owns(m.Target) {
			m.Target = sharedRoot + m.Target
			c.Mounts = append(c.Mounts, m)
		}
	}
	c.Mounts = slices.Concat(c.Mounts, files, []wire.Mount{{Kind: wire.Proc, Target: "/proc", Own: true}})

	for _, rule := range inside.CommandRules() {
		if !kind.Owns(rule.Path) {
			s.shared = append(s.shared, wire.Rule{Path: path.Join(sharedRoot, rule.Path), Access: rule.Access &^ wire.Execute})
		}
	}
	c.Rules = slices.Clone(s.shared)
	for _, p := range programs {
		c.Rules = append(c.Rules, p.rules()...)
	}
	c.Writes.Roots, c.Writes.Pinned = slices.Clone(c.Writes.Roots), slices.Clone(c.Writes.Pinned)
	for i, root := range c.Writes.Roots {
		c.Writes.Roots[i].At = path.Join(sharedRoot, root.At)
	}
	for i, file := range c.Writes.Pinned {
		c.Writes.Pinned[i] = path.Join(sharedRoot, file)
	}
	// These bind the commands, in the guest.
	c.Files, c.NoSpawn, c.NoMemfd = wire.Files{}, false, false
	return c
}

// Close follows the end of all its processes.
func (s *stage) Close() {
	if s.Client != nil {
		s.Client.End(nil) // or it would, later, signal a descriptor that is no longer ours
	}
	s.Base.Close()
}

// run starts a program. Its output goes to a pipe, and it gets fds from 3 on. ended hears why it is gone.
func (s *stage) run(p program, helper wire.Helper, output int, fds []int, ended func(error)) error {
	helper.FDs, helper.Rules = len(fds), append(p.rules(), helper.Rules...)
	r := s.Client.NewRequest()
	defer s.Client.Deadline(6 * wire.StopTimeout)()
	reply, err := s.Client.Exchange(r, &wire.Message{
		Op: wire.OpSpawn, FDs: append([]int{output, output}, fds...), Data: []byte("/\x00" + strings.Join(p.args, "\x00") + "\x00"),
		Spawn: &wire.Spawn{Args: len(p.args), Streams: [3]wire.Stream{wire.Null, wire.Passed, wire.Passed}, Helper: &helper},
	})
	if err == nil && reply.Failure != nil {
		err = errors.Join(reply.Failure, reply.Failure.Unwrap())
	}
	if err != nil {
		s.Client.Forget(r)
		return fmt.Errorf("cannot start %s: %w", p.args[0], err)
	}
	go func() {
		defer s.Client.Forget(r)
		if m, err := s.Client.Await(r); err != nil || m.Exit == nil {
			ended(fmt.Errorf("the sandbox around %s has ended", p.name))
		} else {
			ended(fmt.Errorf("%s exited with %d", p.name, m.Exit.Code))
		}
	}()
	return nil
}
