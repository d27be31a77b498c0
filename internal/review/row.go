package review

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/policy"
)

// Row is what one tool may do. An unavailable tool may do nothing.
type Row struct {
	Name      string `json:"name"`
	Available bool   `json:"available"`
	Reason    string `json:"reason,omitempty"`

	// Image is its root file system, if that is not the host's.
	Image string `json:"image,omitempty"`

	Read  []string `json:"read"`
	Write []string `json:"write"`
	Reach []string `json:"reach"`
	// Spend holds its limits, and the secrets that it can put to use.
	Spend []string `json:"spend"`
	// Approval is allow, ask or deny, for a call that meets no exception.
	Approval string `json:"approval"`
	// Approver says the same in words, followed by the exceptions.
	Approver []string `json:"approver"`
}

func (r *reviewer) row(t Tool) Row {
	g := r.gates[t.Name]
	row := Row{
		Name: t.Name, Reason: t.Unavailable, Approval: g.action, Approver: r.approver(t),
		Read: []string{}, Write: []string{}, Reach: []string{}, Spend: []string{},
	}
	if g.action == deny && row.Reason == "" {
		row.Reason = "a rule denies every call"
	}
	if row.Available = row.Reason == ""; !row.Available {
		return row
	}
	p := t.Policy
	row.Image = r.imageOf(t)
	if t.Can&Read != 0 {
		row.Read = reads(t, row.Image)
	}
	if t.Can&(Write|Delete) != 0 {
		row.Write = places(p, p.WritePaths)
		if p.Flags.AllowTmp && !t.isHistoryTool() {
			row.Write = append(row.Write, "tmp")
		}
		if row.Image != "" {
			row.Write = append(row.Write, "its copy of the image")
		}
	}
	if t.effects()&Connect != 0 {
		row.Reach = reaches(t)
	}
	if r.lasts(t) {
		t.Policy.Limits.CPUTime = 0
	}
	row.Spend = append(limits(t), r.secretsOf(t)...)
	return row
}

// lasts reports whether a tool's process outlives its calls, so that cpu_time spares it.
func (r *reviewer) lasts(t Tool) bool {
	python := slices.ContainsFunc(r.Config.Tools, func(p config.PythonTool) bool { return p.Name == t.Name })
	return python || t.Like == shellTool || strings.HasPrefix(t.Setting, "mcp_servers.")
}

func reads(t Tool, image string) []string {
	p := t.Policy
	list := places(p, readable(p))
	if p.Flags.AllowTmp && !t.isHistoryTool() {
		list = append(list, "tmp")
	}
	if image != "" {
		list = append(list, "image "+image)
	}
	if t.startsPrograms() {
		if p.Flags.AllowSystemRead && image == "" {
			list = append(list, "system")
		}
		if p.Flags.AllowHome {
			list = append(list, "home")
		}
		if p.Flags.AllowDevices {
			list = append(list, "devices")
		}
		usual := policy.ForTools(p.Workspace).EnvPassthrough
		for _, name := range p.EnvPassthrough {
			if !slices.Contains(usual, name) {
				list = append(list, "$"+name)
			}
		}
	}
	for _, hidden := range p.HiddenPaths {
		list = append(list, "not "+hidden.Path)
	}
	return list
}

func places(p policy.Policy, paths []policy.Path) []string {
	list := []string{}
	for _, path := range paths {
		name := place(p, path)
		if path.NonRecursive {
			name += "/*"
		}
		if !slices.Contains(list, name) {
			list = append(list, name)
		}
	}
	return list
}

// place names a path so that the name is the same in every checkout.
func place(p policy.Policy, path policy.Path) string {
	if hostfs.Anchor(p.Workspace, path.Path) == p.Workspace {
		return "workspace"
	}
	return path.Path
}

func reaches(t Tool) []string {
	if t.Hosts != nil {
		return t.Hosts
	}
	var list []string
	if t.Policy.Network.Full {
		list = append(list, "any public host")
	}
	for _, d := range t.Policy.Network.Allow {
		name := d.String()
		if address, pinned := t.Policy.Hosts[d.Host]; pinned {
			name += " at " + address
		}
		list = append(list, name)
	}
	return list
}

func limits(t Tool) []string {
	p, l := t.Policy, t.Policy.Limits
	list := []string{"no timeout"}
	if p.Timeout > 0 {
		list[0] = duration(p.Timeout)
	}
	if !t.startsPrograms() {
		return list
	}
	if t.OwnTimeout && p.Timeout > 0 && p.MaxTimeout == 0 {
		list[0] += " or more"
	} else if t.OwnTimeout && p.MaxTimeout > p.Timeout {
		list[0] += " to " + duration(p.MaxTimeout)
	}
	for _, limit := range []struct {
		set  bool
		text string
	}{
		{l.Memory > 0, l.Memory.String()},
		{l.Memory == 0, "any memory"},
		{l.Processes > 0, fmt.Sprintf("%d tasks", l.Processes)},
		{l.CPUs > 0, fmt.Sprintf("%g CPUs", l.CPUs)},
		{l.CPUTime > 0, duration(l.CPUTime) + " of CPU"},
		{l.OpenFiles > 0, fmt.Sprintf("%d open files", l.OpenFiles)},
		{l.FileSize > 0, l.FileSize.String() + " a file"},
	} {
		if limit.set {
			list = append(list, limit.text)
		}
	}
	return list
}

// duration writes 2m where Go writes 2m0s.
func duration(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}
