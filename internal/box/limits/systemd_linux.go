package limits

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
	"golang.org/x/sys/unix"
)

// A manager is a systemd that can lend a sandbox a cgroup. Only the sandbox
// moves there, so a program that embeds Mitten stays in its own unit, and the
// cgroup goes when the sandbox does, even if Mitten is killed.
type manager struct {
	name, socket string
	slice        string // for the scope; empty means the manager's default
}

// findManager picks the systemd to ask, given the cgroups from the top down to
// Mitten's own. The scope goes into the slice that Mitten is in, where it can.
// With a Lack, that systemd must not be asked for a scope.
func (fs *cgroupFS) findManager(chain []string, uid int) (manager, *Lack) {
	m, shared := manager{name: "the system's systemd", socket: "/run/systemd/private"}, 0
	named := func(format string) int {
		return slices.IndexFunc(chain, func(dir string) bool { return path.Base(dir) == fmt.Sprintf(format, uid) })
	}
	inSlice := func() bool { return shared+1 < len(chain) && strings.HasSuffix(chain[shared+1], ".slice") }
	if uid != 0 {
		m = manager{name: "the user's systemd", socket: fmt.Sprintf("/run/user/%d/systemd/private", uid)}
		// From a login session, the way to the user's systemd leads through the user's slice.
		if shared = max(named("user-%d.slice"), named("user@%d.service")); shared < 0 {
			return manager{}, &Lack{"Mitten has no cgroup of its own, and is in no login session of this user", fixByUnit}
		}
	}
	for ; inSlice(); shared++ {
		m.slice = path.Base(chain[shared+1])
	}
	if uid == 0 && m.slice == "" && path.Base(chain[len(chain)-1]) != "init.scope" {
		return m, &Lack{"Mitten shares its cgroup, and systemd does not manage it", "start Mitten alone in a cgroup that has the memory, pids and cpu controllers"}
	}
	if i := slices.IndexFunc(chain[shared+1:], fs.capped); i >= 0 {
		return m, &Lack{
			"a scope from systemd would escape the limits of " + path.Base(chain[shared+1+i]),
			"add Delegate=yes to that unit and start nothing but Mitten in it, or put the limits on its slice",
		}
	}
	return m, nil
}

func (m manager) fix(err error) string {
	if strings.HasPrefix(m.socket, "/run/user/") && (errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ECONNREFUSED)) {
		return "start the user's systemd: loginctl enable-linger"
	}
	return fixByScope
}

// keeps reports whether the cgroup that we are in is a unit that systemd has
// not delegated. It may be writable, but the next reload undoes our limits in it.
func (m manager) keeps(fs *cgroupFS, own string) bool {
	kind, isUnit := map[string]string{".scope": "Scope", ".service": "Service"}[path.Ext(own)]
	if !isUnit || m.socket == "" {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), answerTimeout)
	defer cancel()
	conn, err := connect(ctx, m.socket)
	if fs.note(err) != nil {
		return false
	}
	defer conn.Close()
	delegate, err := conn.GetUnitTypePropertyContext(ctx, path.Base(own), kind, "Delegate")
	return err == nil && delegate.Value.Value() == false
}

// startScope has systemd move a child of ours into a new, delegated scope, and returns the scope's folder.
func (m manager) startScope(fs *cgroupFS, unit string, pid int) (string, error) {
	properties := []systemd.Property{
		systemd.PropDescription("Mitten sandbox"), systemd.PropPids(uint32(pid)),
		{Name: "Delegate", Value: dbus.MakeVariant(true)},
		{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")},
	}
	if m.slice != "" {
		properties = append(properties, systemd.PropSlice(m.slice))
	}
	ctx, cancel := context.WithTimeout(context.Background(), answerTimeout)
	defer cancel()
	conn, err := connect(ctx, m.socket)
	if fs.note(err) != nil {
		return "", err
	}
	defer conn.Close()
	ended := make(chan string, 1)
	if _, err := conn.StartTransientUnitContext(ctx, unit, "fail", properties, ended); err != nil {
		return "", err
	}
	select {
	case result := <-ended:
		if result != "done" {
			return "", fmt.Errorf("its job ended as %q", result)
		}
	case <-ctx.Done():
		return "", ctx.Err()
	}
	dir := fs.cgroupsOf(strconv.Itoa(pid))[unified]
	if path.Base(dir) != unit {
		return "", errors.New("the sandbox was not moved into it")
	}
	return dir, nil
}
