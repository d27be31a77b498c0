//go:build amd64 || arm64

package pid1

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// runNamespaces turns a fresh process with every capability in its namespaces into one
// whose commands have none, in a root of its own.
func runNamespaces() error {
	// Go then starts no other thread from this one, which alone is confined as commands are.
	runtime.LockOSThread()
	// This needs no plan, and the supervisor is still making one.
	unclosed := closeInherited()
	conn, request, err := receiveSetup(socketFD, maxSetupFDs)
	if err != nil {
		return err
	}
	c, last := request.Setup, len(request.FDs)-2
	trees, network, writes := request.FDs[:last], request.FDs[last], request.FDs[last+1]
	s := newServer(conn, c)
	return s.run(request, []step{
		// First, because a leaked folder would lead back to the host's files.
		{"close inherited descriptors", func() error { return unclosed }},
		// Before any file is made, so that it has an owner in the namespace.
		{"change user", func() error { return become(c.Become) }},
		// After the change of user, which clears it. The socket is the lifeline;
		// this one also works when PID 1 is stuck.
		{"tie to the supervisor", func() error { return unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0) }},
		{"bring up the network", func() (err error) { s.network, err = openNetwork(); return err }},
		{"build the root", func() error { return buildRoot(c, trees) }},
		{"open /proc", s.open},
		// Commands share our user. This keeps them out of our memory, descriptors and binary.
		{"become non-dumpable", func() error { return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) }},
		{"drop capabilities", s.dropPrivileges},
		{"apply seccomp", s.applySeccomp},
		// After the mounts, since a thread under Landlock cannot mount.
		{"confine commands", func() error { return s.confineCommands(network, writes) }},
		// After the steps above, because they reach other threads by signal.
		{"ignore signals", ignoreSignals},
		{"watch the deadline", exitAtDeadline},
	})
}
