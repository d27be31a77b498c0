package starter

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// dialect says what ${…} means to a client.
type dialect int

const (
	// plain clients, Codex and Loom, expand nothing.
	plain dialect = iota
	// editor clients expand ${env:NAME} and the like, but leave ${NAME} alone.
	editor
	// shell clients expand ${NAME} too.
	shell
)

// entry is one server as its client wrote it.
type entry struct {
	name    string
	fields  object
	dialect dialect
	// project is the folder in which the client used it, if there is just one.
	project string
}

// findings are the servers in a file, and the keys that held none.
type findings struct {
	entries []entry
	unread  []string
}

func sortedKeys[V any](table map[string]V) []string { return slices.Sorted(maps.Keys(table)) }

func findServers(document any, project string) (*findings, error) {
	f := new(findings)
	top, isObject := document.(object)
	var err error
	switch {
	case !isObject, holdsOnlyServers(top):
		err = f.add("the file", document, plain, project)
	default:
		err = f.search(top, "", project)
	}
	if err == nil && len(f.entries) == 0 {
		err = errors.New("it holds no MCP server under mcpServers, servers, mcp_servers or mcp; name the client's file that does")
	}
	return f, err
}

// holdsOnlyServers recognises Loom's object, which is keyed by name and has no heading.
func holdsOnlyServers(top object) bool {
	for _, value := range top {
		fields, _ := value.(object)
		if !slices.ContainsFunc(append([]string{"command"}, urlKeys...), func(key string) bool {
			_, ok := fields[key].(string)
			return ok
		}) {
			return false
		}
	}
	return true
}

func (f *findings) search(settings object, prefix, project string) error {
	for _, key := range sortedKeys(settings) {
		value := settings[key]
		inner, _ := value.(object)
		var err error
		switch {
		case key == "mcpServers":
			err = f.add(key, value, shell, project)
		case key == "servers", key == "mcp.servers":
			err = f.add(key, value, editor, project)
		case key == "mcp_servers", key == "mcp" && holdsTables(inner):
			err = f.add(key, value, plain, project)
		case key == "mcp" && inner != nil:
			err = f.search(inner, "mcp.", project)
		case key == "projects" && inner != nil:
			err = f.searchProjects(inner)
		default:
			f.unread = append(f.unread, prefix+key)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// holdsTables tells Loom's [mcp.NAME] from the mcp settings of VS Code and Gemini.
func holdsTables(mcp object) bool {
	for key, value := range mcp {
		if _, ok := value.(object); !ok || key == "servers" && !holdsOnlyServers(object{key: value}) {
			return false
		}
	}
	return mcp != nil
}

// searchProjects reads the servers that Claude keeps for single projects.
func (f *findings) searchProjects(projects object) error {
	for _, folder := range sortedKeys(projects) {
		settings, _ := projects[folder].(object)
		if err := f.add("mcpServers", settings["mcpServers"], shell, folder); err != nil {
			return err
		}
		disabled, _ := settings["disabledMcpServers"].([]any)
		for _, e := range f.entries {
			if e.project == folder && slices.Contains(disabled, any(e.name)) {
				e.fields["disabled"] = true
			}
		}
		for key := range settings {
			if key = "projects.*." + key; key != "projects.*.mcpServers" && !slices.Contains(f.unread, key) {
				f.unread = append(f.unread, key)
			}
		}
	}
	slices.Sort(f.unread)
	return nil
}

func (f *findings) add(where string, servers any, d dialect, project string) error {
	switch servers := servers.(type) {
	case nil:
	case object:
		for _, name := range sortedKeys(servers) {
			fields, ok := servers[name].(object)
			if !ok {
				f.unread = append(f.unread, where+"."+name)
				continue
			}
			f.entries = append(f.entries, entry{name, fields, d, project})
		}
	case []any:
		for i, item := range servers {
			fields, _ := item.(object)
			name, _ := fields["name"].(string)
			if name == "" {
				return fmt.Errorf(`server %d of %s has no name; add one, as in {"name": "files", "command": …}`, i+1, where)
			}
			f.entries = append(f.entries, entry{name, fields, d, project})
		}
	default:
		return fmt.Errorf("%s holds a single value; it takes servers, keyed by name", where)
	}
	return nil
}
