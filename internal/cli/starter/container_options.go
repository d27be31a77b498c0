package starter

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// An option is one of docker run's, by its long name.
type option struct{ name, value string }

var shortOptions = map[string]string{
	"a": "attach", "d": "detach", "e": "env", "h": "hostname", "i": "interactive", "l": "label", "m": "memory",
	"p": "publish", "P": "publish-all", "q": "quiet", "t": "tty", "u": "user", "v": "volume", "w": "workdir",
}

const (
	// switches take no value. Every other option takes one.
	switches = "detach init interactive no-healthcheck privileged publish-all quiet read-only replace rm sig-proxy tty"
	// needless options ask for what a sandbox does anyway, or concern only the engine.
	needless = "attach cap-drop init interactive label log-driver log-opt name no-healthcheck pull quiet replace rm sig-proxy tty"
	// dropped options have no equivalent, and a server can usually do without them.
	dropped = "add-host dns expose hostname memory-swap platform publish publish-all read-only restart security-opt shm-size " +
		"stop-signal stop-timeout tmpfs ulimit user userns"
	// privileged options hand over a part of the host.
	privileged = "cap-add cgroupns device gpus group-add ipc pid privileged uts volumes-from"
	carried    = "cpus detach entrypoint env env-file memory mount net network pids-limit volume workdir"
)

func among(word, list string) bool { return slices.Contains(strings.Fields(list), word) }

// cutOptions splits the words after run into options, and the image with its arguments.
func cutOptions(words []string) (options []option, rest []string, err error) {
	for len(words) > 0 && strings.HasPrefix(words[0], "-") {
		word := words[0]
		if words = words[1:]; word == "--" {
			break
		}
		name, value, joined := strings.Cut(strings.TrimPrefix(word, "--"), "=")
		if !strings.HasPrefix(word, "--") && len(word) > 1 {
			// As in -it, -eNAME and -e=NAME.
			name, value, joined = shortOptions[word[1:2]], strings.TrimPrefix(word[2:], "="), len(word) > 2
			if joined && word[2] != '=' && among(name, switches) {
				words, value = slices.Concat([]string{"-" + word[2:]}, words), ""
			}
		}
		switch {
		case !among(name, needless+" "+dropped+" "+privileged+" "+carried):
			flag, _, _ := strings.Cut(word, "=")
			return nil, nil, fmt.Errorf("Mitten does not know its option %s; write its image and grants by hand", label(flag)) //nolint:staticcheck // a name
		case among(name, switches) && value == "false":
			continue
		case !joined && !among(name, switches) && len(words) > 0:
			value, words = words[0], words[1:]
		}
		options = append(options, option{name, value})
	}
	if len(words) == 0 || words[0] == "" {
		return nil, nil, errors.New("it names no image")
	}
	return options, words, nil
}

// A mount is a folder or file that a container shares with the host.
type mount struct {
	source, target string
	readOnly       bool
}

// parseMount reads the value of --volume or --mount. The source is empty for what ends with the container.
func parseMount(o option) (m mount, err error) {
	if o.name == "volume" {
		parts := splitOutsideBraces(o.value, ':')
		if len(parts) == 1 {
			return m, nil
		}
		m = mount{source: parts[0], target: parts[1], readOnly: len(parts) > 2 && slices.Contains(strings.Split(parts[2], ","), "ro")}
		if len(parts) > 3 || len(m.source) == 1 && !strings.ContainsAny(m.source, "/.~") {
			return m, errors.New("it mounts a Windows path; write its grants by hand")
		}
		return m, m.checkShared(!isRelative(m.source) || m.source[0] == '.')
	}
	kind := "volume"
	for _, field := range splitOutsideBraces(o.value, ',') {
		switch key, value, _ := strings.Cut(field, "="); strings.ToLower(key) {
		case "type":
			kind = value
		case "source", "src":
			m.source = value
		case "target", "destination", "dst":
			m.target = value
		case "readonly", "ro":
			m.readOnly = value != "false" && value != "0"
		}
	}
	if kind == "bind" && m.source == "" || strings.Contains(o.value, `"`) {
		return m, errors.New("one of its mounts cannot be read; write its grants by hand")
	}
	return m, m.checkShared(kind == "bind")
}

func (m mount) checkShared(isPath bool) error {
	if m.source == "" || isPath {
		return nil
	}
	return fmt.Errorf("it keeps its files in the engine's volume %s; copy them to a folder, and grant that with "+
		"policy: {write_paths: [{path: FOLDER, at: %s}]}", label(m.source), label(m.target))
}

// splitOutsideBraces leaves whole a variable such as ${env:HOME}.
func splitOutsideBraces(text string, separator rune) (parts []string) {
	start, inside := 0, false
	for i, r := range text {
		if inside = r == '{' || inside && r != '}'; r == separator && !inside {
			parts, start = append(parts, text[start:i]), i+1
		}
	}
	return append(parts, text[start:])
}
