package starter_test

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"
)

// importRun imports a project's server that starts with docker and those words.
func importRun(t *testing.T, words string) (text, servers string) {
	t.Helper()
	entry, err := json.Marshal(map[string]any{
		"command": "docker", "args": strings.Fields(words), "env": map[string]string{"API_TOKEN": "canary", "MODE": "fast", "DOCKER_HOST": "x"},
	})
	check(t, err)
	path := save(t, ".mcp.json", `{"mcpServers": {"a": `+string(entry)+`}}`)
	text, servers = imported(t, path)
	if strings.Contains(text, "canary") {
		t.Errorf("%s: a credential was copied:\n%s", words, text)
	}
	return text, strings.ReplaceAll(servers, filepath.Dir(path), "/project")
}

func TestImportTakesOverDockerRun(t *testing.T) {
	for _, pair := range []string{"HOME=/home/ada", "API_TOKEN=real", "REGION=eu", "DB_PASSWORD=pw"} {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
	envFile := save(t, "env", "# comment\r\n\n  LEVEL=${literal} x\r\nDB_PASSWORD=canary\nMODE\nPORT=1\n")
	digest := "@sha256:" + strings.Repeat("0a1b", 16)
	for words, want := range map[string]string{
		"run -i --rm example.com/a:1":                                    `{"image":"example.com/a:1"}`,
		"container run -it --name=x --init img" + digest + " -v x":       `{"args":["-v","x"],"image":"img` + digest + `"}`,
		"run -e API_TOKEN -eMODE --env=A=b=c -ie REGION img":             `{"env":{"A":"b=c","API_TOKEN":"real","MODE":"fast","REGION":"eu"},"image":"img"}`,
		"run -e PORT=2 --env-file " + envFile + " img":                   `{"env":{"DB_PASSWORD":"pw","LEVEL":"${literal} x","MODE":"fast","PORT":"2"},"image":"img"}`,
		"run -w /app --entrypoint ./serve img --stdio":                   `{"args":["--stdio"],"command":"./serve","cwd":"/app","image":"img"}`,
		"run --entrypoint= img serve a":                                  `{"args":["a"],"command":"serve","image":"img"}`,
		"run --privileged=false -v /cache --mount type=tmpfs,dst=/t img": `{"image":"img"}`,
		"run -m 1gb --cpus 0.5 --pids-limit 64 img":                      `{"image":"img","policy":{"limits":{"cpus":0.5,"memory":"1G","processes":64}}}`,
		"run -v ${HOME}/a:/a:z,ro -v .:/src --mount type=bind,src=/srv/b,dst=/b,readonly --mount=type=bind,source=./c,target=/c img": `{"image":"img","policy":{` +
			`"read_paths":[{"at":"/a","path":"/home/ada/a"},{"at":"/b","path":"/srv/b"}],"write_paths":[{"at":"/src","path":"/project"},{"at":"/c","path":"/project/c"}]}}`,
	} {
		if text, got := importRun(t, words); got != `{"a":`+want+`}` {
			t.Errorf("%s gave %s from\n%s", words, got, text)
		}
	}
	text, _ := importRun(t, "run -u 1000 -p 80:80 -e MODE -e URL=http://host.docker.internal:81 img")
	for _, phrase := range []string{`"--user", "--publish", "API_TOKEN", "DOCKER_HOST"`, "the whole network", "write localhost"} {
		if !strings.Contains(text, phrase) {
			t.Errorf("no %q in\n%s", phrase, text)
		}
	}
}

func TestImportLeavesAContainerThatHasNoSafeEquivalent(t *testing.T) {
	for words, want := range map[string]string{
		"run -v /var/run/docker.sock:/var/run/docker.sock img":             "engine's socket",
		"run --mount type=bind,src=${HOME}/.docker/docker.sock,dst=/s img": "engine's socket",
		"run --privileged -e KEY=canary img":                               "--privileged hands",
		"run --device /dev/fuse img":                                       "--device hands",
		"run -v /:/host:ro img":                                            `mounts "/"`,
		"run -v memory:/data img":                                          `volume "memory"`,
		"run -v ${DATA}/x:/data img":                                       "while that variable is unset",
		`run -v C:\x:/data img`:                                            "Windows path",
		"run -v /srv:data img":                                             "must be an absolute path",
		"run -w app img":                                                   "whole path",
		"run -m lots img":                                                  "LOTS",
		"run --env-file /dev/zero img":                                     "not a file",
		"run --novel img":                                                  `option "--novel"`,
		"run -id img":                                                      "background",
		"run -i -e":                                                        "names no image",
		"exec -i running server":                                           "only a plain run",
	} {
		text, got := importRun(t, words)
		if prose := strings.ReplaceAll(text, "\n  # ", " "); got != "null" || !strings.Contains(prose, "Skipped a: ") || !strings.Contains(prose, want) {
			t.Errorf("%s gave %s, and no %q in\n%s", words, got, want, text[strings.Index(text, "Each MCP"):])
		}
	}
}
