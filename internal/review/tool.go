package review

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

// Effect is a set of things that a call can do, within its policy.
type Effect uint

// The effects of a call.
const (
	Read Effect = 1 << iota
	Write
	Delete
	Connect
	// Run starts programs that the model chooses, and Hooks those that a
	// repository names.
	Run
	Hooks

	// Anything is what code that Mitten knows nothing about may do.
	Anything = Read | Write | Delete | Connect
)

// Tool is a tool with all that bounds it.
type Tool struct {
	tool.Entry
	// Own is its sandbox, if that is not the session's.
	Own *scope.Confinement
	// Policy is what it runs under, and Setting is where the config holds
	// that, such as "policy". Tools with one Setting have one Policy.
	Policy  policy.Policy
	Setting string
	Can     Effect
	// Hosts, when set, are the only ones that it connects to.
	Hosts []string
	// Remembered holds, for network:request, the hosts that a person has allowed for the workspace.
	Remembered []policy.Destination
	// Asks says that each call needs approval, unless a rule decides.
	Asks bool
}

const shellTool = "system:shell"

// builtIn gives the effects of the tools that can do less than their policy allows.
var builtIn = map[string]Effect{
	"fs:read_file":   Read,
	"fs:list_dir":    Read,
	"fs:glob":        Read,
	"fs:grep":        Read,
	"fs:write_file":  Write,
	"fs:str_replace": Read | Write,
	"fs:patch":       Read | Write | Delete,
	"fs:delete":      Delete,
	"git:status":     Read,
	"git:diff":       Read,
	"git:log":        Read,
	"git:clone":      Read | Write | Connect,
	"git:checkout":   Anything | Hooks,
	"git:commit":     Anything | Hooks,
	"git:pull":       Anything | Hooks,
	"git:push":       Anything | Hooks,
	"history:diff":   Read,
	"history:undo":   Write | Delete,
	"process:list":   Read,
	"process:output": Read,
	"process:stop":   Read,
	"repl:list":      Read,
	"http:fetch":     Connect,
	"web:search":     Connect,
	"weather:get":    Connect,
}

// Describe returns a tool that runs under its own policy, or else under the
// session's, p. One that it does not know is taken to run any program.
func Describe(entry tool.Entry, own *scope.Confinement, p policy.Policy, web config.Web) Tool {
	t := Tool{Entry: entry, Own: own, Policy: p, Setting: "policy", Can: cmp.Or(builtIn[entry.Name], Anything|Run)}
	if own != nil {
		t.Policy, t.Setting, t.Can = own.Policy, entry.Name+": policy", Anything
		if server, _, ok := strings.Cut(entry.Name, ":"); ok {
			t.Setting = "mcp_servers." + server + ".policy"
		}
		return t
	}
	switch entry.Name {
	case "fs:delete", "git:push", "tools:create":
		t.Asks = true
	case "network:request":
		t.Can, t.Asks = 0, true
	case "web:search":
		t.Hosts = []string{host(web.SearchURL, "api.search.brave.com")}
	case "weather:get":
		t.Hosts = slices.Compact([]string{host(web.GeocodingURL, "geocoding-api.open-meteo.com"), host(web.ForecastURL, "api.open-meteo.com")})
	}
	return t
}

// host leaves out the rest of a URL, which may hold a key.
func host(address, otherwise string) string {
	if u, err := url.Parse(address); err == nil && u.Host != "" {
		return u.Host
	}
	return otherwise
}

// effects is what t can do once its policy has had its say.
func (t Tool) effects() Effect {
	can := t.Can
	if len(t.Policy.WritePaths) == 0 {
		can &^= Write | Delete
	}
	if len(readable(t.Policy)) == 0 && !t.Policy.Flags.AllowHome {
		can &^= Read
	}
	if t.Policy.Network.IsNone() {
		can &^= Connect
	}
	if !t.Policy.Spawn {
		can &^= Hooks
	}
	return can
}

// asItsLike is t as the rules on the tool that it is like see it.
func (t Tool) asItsLike() tool.Entry {
	entry := t.Entry
	entry.Name = t.Like
	return entry
}

func (t Tool) usesAllowlist() bool { return t.Name == shellTool || t.Like == shellTool }

func (t Tool) isFileTool() bool { return strings.HasPrefix(t.Name, "fs:") }

// isHistoryTool says that t reaches only what history keeps, which leaves out the private /tmp.
func (t Tool) isHistoryTool() bool { return t.Own == nil && strings.HasPrefix(t.Name, "history:") }

// startsPrograms says that the limits of commands bind t, and that it sees the system.
func (t Tool) startsPrograms() bool {
	return !t.isFileTool() && !t.isHistoryTool() && t.Can != Connect
}

func readable(p policy.Policy) []policy.Path { return slices.Concat(p.WritePaths, p.ReadPaths) }

func names(tools []Tool) []string {
	list := make([]string, len(tools))
	for i, t := range tools {
		list[i] = t.Name
	}
	return list
}

func filter[T any](list []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(list), func(item T) bool { return !keep(item) })
}
