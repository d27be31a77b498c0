package starter

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/yamlfile"
)

const maxEnvFile = 1 << 20

// takeContainer turns docker run into an image with grants, in the config's syntax.
// It changes nothing if some part has no safe equivalent, and says which.
func (s *server) takeContainer() error {
	words := s.args
	if len(words) > 0 && words[0] == "container" {
		words = words[1:]
	}
	if len(words) == 0 || words[0] != "run" || s.program() == "docker-compose" {
		return fmt.Errorf("%s cannot run inside a sandbox, and only a plain run becomes an image; name the server's image, or run it yourself and give its url", s.program())
	}
	options, rest, err := cutOptions(words[1:])
	if err != nil {
		return err
	}
	c := container{server: *s, outer: s, limits: map[string]string{}}
	c.command, c.cwd, c.args, c.env, c.notes = "", "", rest[1:], map[string]string{}, slices.Clone(s.notes)
	c.translateAll()
	// A digest looks random, and is no credential.
	name, digest, _ := strings.Cut(rest[0], "@")
	if c.image = c.translate(name, "", false); digest != "" {
		c.image += "@" + escape(digest)
	}
	// Docker reads the files first, wherever they stand.
	for _, first := range []bool{true, false} {
		for _, o := range options {
			if first == (o.name == "env-file") {
				err = cmp.Or(err, c.take(o))
			}
		}
	}
	if err != nil {
		return err
	}
	c.finish()
	*s = c.server
	return nil
}

// A container is the server that a docker run is becoming.
type container struct {
	server
	// outer is the entry as the client has it: its env and cwd are docker's own.
	outer           *server
	reads, writes   []string
	limits          map[string]string
	left            []string
	offline, direct bool
}

func (c *container) take(o option) (err error) {
	switch o.name {
	case "env":
		if name, value, given := strings.Cut(o.value, "="); given {
			c.setVariable(name, value)
		} else {
			c.passVariable(name)
		}
	case "env-file":
		return c.takeEnvFile(o.value)
	case "volume", "mount":
		return c.takeMount(o)
	case "workdir":
		c.cwd = c.translate(o.value, "", false)
	case "entrypoint":
		if strings.HasPrefix(o.value, "[") {
			return errors.New("its entrypoint is a list; write it under command and args")
		}
		c.command, c.direct = c.translate(o.value, "", false), true
	case "memory":
		c.limits["memory"] = strings.TrimSuffix(strings.ToUpper(o.value), "B") // to Docker, 1gb is 1GiB
	case "cpus":
		c.limits["cpus"] = o.value
	case "pids-limit":
		c.limits["processes"] = strings.Replace(o.value, "-1", "0", 1)
	case "net", "network":
		c.offline = o.value == "none"
	case "detach":
		return errors.New("it runs in the background, where no client can speak to it over stdio")
	default:
		if among(o.name, privileged) {
			return fmt.Errorf("--%s hands the container a part of the host that no sandbox gets", o.name)
		} else if among(o.name, dropped) {
			c.left = append(c.left, "--"+o.name)
		}
	}
	return nil
}

// setVariable takes a value in the client's syntax.
func (c *container) setVariable(name, value string) {
	c.env[name] = value // so that a credential in it is called by this name
	c.env[name] = c.translateVariable(name, value)
}

// passVariable takes a variable that docker has from the entry, or else from the client's environment.
func (c *container) passVariable(name string) {
	if value, given := c.outer.env[name]; given {
		c.setVariable(name, value)
	} else {
		c.env[name] = c.variable(name)
	}
}

func (c *container) takeEnvFile(name string) error {
	file := yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: c.hostPath(name)}
	err := yamlfile.Expand(&file)
	// Opening a FIFO would block.
	if info, statErr := os.Stat(file.Value); err != nil || statErr != nil || !info.Mode().IsRegular() || info.Size() > maxEnvFile {
		return fmt.Errorf("its --env-file %s is not a file of at most 1MiB; write its variables under env", label(name))
	}
	text, err := os.ReadFile(file.Value)
	if err != nil {
		return fmt.Errorf("its --env-file %s cannot be read; write its variables under env", label(name))
	}
	for line := range strings.Lines(strings.TrimPrefix(string(text), "\ufeff")) {
		key, value, given := strings.Cut(strings.TrimLeft(strings.TrimRight(line, "\r\n"), " \t"), "=")
		switch {
		case key == "" || key[0] == '#':
		case !isVariable(key) || len(credentialsIn(key)) > 0:
			return fmt.Errorf("its --env-file %s has a line that is not NAME=value; write its variables under env", label(name))
		case given:
			c.env[key] = "" // as in setVariable
			c.env[key] = c.withhold(value, key)
		default:
			c.passVariable(key)
		}
	}
	c.note("The variables of %s were copied, and the file is not read again.", label(name))
	return nil
}

// hostPath translates a path that docker would start at its own working folder.
func (c *container) hostPath(text string) string {
	if text = c.translate(text, "", false); !isRelative(text) {
		return text
	}
	if text = path.Join(c.translate(c.outer.cwd, "", false), text); isRelative(text) {
		return c.inProject(text)
	}
	return text
}

func (c *container) takeMount(o option) error {
	m, err := parseMount(o)
	if err != nil || m.source == "" {
		return err
	}
	source := c.hostPath(m.source)
	switch clean := path.Clean(source); {
	case path.Ext(clean) == ".sock" && strings.Contains(clean, "docker"), path.Base(clean) == "podman.sock", path.Base(clean) == "containerd.sock":
		return errors.New("it mounts the container engine's socket, through which it could do anything on the host")
	case clean == "/" || clean == "/var" || hostfs.WithinAny(clean, []string{"/dev", "/proc", "/sys", "/run", "/var/run"}):
		return fmt.Errorf("it mounts %s, a part of the host that no sandbox gets", label(clean))
	case strings.Contains(source, ":-}"):
		return fmt.Errorf("its mount of %s would be of another folder while that variable is unset; write the path out", label(m.source))
	}
	grant := fmt.Sprintf("{path: %s, at: %s}", strconv.Quote(source), strconv.Quote(c.translate(m.target, "", false)))
	if m.readOnly {
		c.reads = append(c.reads, grant)
	} else {
		c.writes = append(c.writes, grant)
	}
	return nil
}

func (c *container) finish() {
	if c.direct && c.command == "" && len(c.args) > 0 { // an empty --entrypoint clears the image's
		c.command, c.args = c.args[0], c.args[1:]
	}
	for key, grants := range map[string][]string{"read_paths": c.reads, "write_paths": c.writes} {
		if grants != nil {
			c.policy = append(c.policy, key+": ["+strings.Join(grants, ", ")+"]")
		}
	}
	if len(c.limits) > 0 {
		c.policy = append(c.policy, "limits: {"+joined(sortedKeys(c.limits), func(key string) string { return key + ": " + yamlNumber(c.limits[key]) })+"}")
	}
	slices.Sort(c.policy)
	if !c.offline {
		c.note("The container had the whole network. Here it needs each host under its own policy.network, and a refusal names the host.")
	}
	if text := strings.Join(slices.AppendSeq(slices.Clone(c.args), maps.Values(c.env)), " "); strings.Contains(text, "host.docker.internal") {
		c.note("For host.docker.internal, write localhost, and allow localhost:PORT.")
	}
	unused := slices.DeleteFunc(sortedKeys(c.outer.env), func(name string) bool { _, passed := c.env[name]; return passed })
	if left := slices.Concat(c.left, unused); len(left) > 0 {
		c.note("Not carried over from %s: %s.", c.outer.program(), joined(slices.Compact(left), label))
	}
}

// yamlNumber leaves a number bare, and quotes all else.
func yamlNumber(text string) string {
	if text != "" && strings.Trim(text, "0123456789.") == "" {
		return text
	}
	return strconv.Quote(text)
}
