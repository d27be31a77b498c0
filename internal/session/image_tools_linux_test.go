package session

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/image/imagetest"
	"github.com/mitten/mitten/internal/tools/mcp"
	"github.com/mitten/mitten/tool"
)

// imageBed is a config's folder, and a session under that config.
type imageBed struct {
	*testing.T
	dir string
	*Session
}

func newImageBed(t *testing.T) *imageBed {
	t.Parallel()
	return &imageBed{T: t, dir: t.TempDir()}
}

func (b *imageBed) write(name, text string) {
	file := filepath.Join(b.dir, name)
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		b.Fatal(err)
	} else if err := os.WriteFile(file, []byte(text), 0o644); err != nil {
		b.Fatal(err)
	}
}

func (b *imageBed) open(yaml string, terms Terms) {
	b.write("config.yaml", "{"+yaml+"}")
	rt := must(New(Options{Config: must(config.Load(b.dir + "/config.yaml")), State: b.dir + "/state", Logger: slog.New(slog.DiscardHandler)}))
	b.Cleanup(func() { _ = rt.Close() })
	b.Session = must(rt.Open(terms))
}

func (b *imageBed) call(name, args string) tool.Result {
	return b.Call(b.Context(), name, json.RawMessage(args), CallOptions{Approved: true})
}

// want checks what a model would be shown, which must never hold the stand-in's path.
func (b *imageBed) want(name, args string, ok bool, phrases ...string) tool.Result {
	b.Helper()
	r := b.call(name, args)
	shown := r.Text() + string(r.Output)
	if r.OK != ok || strings.Contains(shown, "/state/users/") {
		b.Errorf("%s %s: ok is %v: %s", name, args, r.OK, shown)
	}
	for _, phrase := range phrases {
		if !strings.Contains(shown, phrase) {
			b.Errorf("%s %s: no %q in %s", name, args, phrase, shown)
		}
	}
	return r
}

func (b *imageBed) shell(line string, phrases ...string) {
	b.Helper()
	b.want("system:shell", fmt.Sprintf(`{"command": %q}`, line), true, phrases...)
}

func (b *imageBed) eventually(holds func() bool) {
	b.Helper()
	for limit := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(limit) {
			b.Fatal("gave up waiting")
		}
	}
}

func TestTheShellOfAnImage(t *testing.T) {
	b := newImageBed(t)
	b.open("", Terms{Image: imagetest.Tiny(t), Own: true})
	for _, shell := range []string{"bash", "sh"} {
		b.shell(`echo "$0 in $PWD: $(cat hello.txt) $IMAGE"`, shell+" in /app: hello tiny")
		b.want("system:shell", `{"command": "cd /etc; export KEPT='by `+shell+`'; unset IMAGE", "keep_state": true}`, true)
		b.want("system:shell", `{"command": "echo \"$PWD $KEPT [$IMAGE]\"; cd /app", "keep_state": true}`, true, "/etc by "+shell+" []")
		b.shell("rm /usr/bin/" + shell)
	}
	b.want("system:shell", `{"command": "true"}`, false, "neither bash nor sh", "pass args")
}

func TestToolsInAnImageWithoutAShell(t *testing.T) {
	b := newImageBed(t)
	b.open("", Terms{Image: imagetest.Bare(t), Own: true, Workdir: "/testbed"})
	b.want("fs:write_file", `{"path": "src/a.txt", "content": "one\n"}`, true)
	b.want("fs:str_replace", `{"path": "/testbed/src/a.txt", "old_str": "one", "new_str": "two"}`, true)
	b.want("system:shell", `{"command": "/cat", "args": ["a.txt", "/hello.txt"], "cwd": "src"}`, true, "two\nhello")
	b.want("fs:read_file", `{"path": "/hello.txt"}`, true, "hello")
	b.want("fs:grep", `{"pattern": "two"}`, true, "src/a.txt")
	b.want("fs:glob", `{"pattern": "**/*.txt"}`, true, "src/a.txt")
	b.want("fs:list_dir", `{"path": "."}`, true, "src")
	b.want("fs:delete", `{"path": "src/a.txt"}`, true)
	b.want("history:diff", `{}`, true, "-two")
	b.want("history:undo", `{}`, true, "src/a.txt")
	b.want("fs:read_file", `{"path": "src/a.txt"}`, true, "two")
	// The host has all three.
	b.want("process:start", `{"command": "true"}`, false, "neither bash nor sh")
	b.want("repl:run", `{"language": "python", "code": "1"}`, false, "python3")
	b.want("git:status", `{}`, false, "git cannot start")
}

func TestProcessesAndTheWebInAnImage(t *testing.T) {
	b := newImageBed(t)
	outside := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "from outside") }))
	defer outside.Close()
	url := strings.Replace(outside.URL, "127.0.0.1", "localhost", 1)
	b.open(`policy: {network: ["`+strings.TrimPrefix(url, "http://")+`"]}`, Terms{Image: imagetest.Tiny(t), Own: true})
	b.want("http:fetch", `{"url": "`+url+`"}`, true, "from outside")
	b.shell("wget -qO- "+url, "from outside")

	var started struct {
		ID    string
		Ports map[string]string
	}
	_ = json.Unmarshal(b.want("process:start", `{"command": "httpd -f -p 8000", "publish": [8000]}`, true).Output, &started)
	b.eventually(func() bool {
		reply, err := http.Get("http://" + strings.Trim(strings.TrimPrefix(started.Ports["8000"], "http://"), "/") + "/hello.txt")
		if err != nil {
			return false
		}
		defer reply.Body.Close()
		body, _ := io.ReadAll(reply.Body)
		return string(body) == "hello\n"
	})
	b.want("process:list", `{}`, true, "httpd")
	b.want("process:stop", `{"id": "`+started.ID+`"}`, true)

	_ = json.Unmarshal(b.want("process:start", `{"command": "read name; echo $name in $PWD on $(tty)", "terminal": true}`, true).Output, &started)
	b.want("process:input", `{"id": "`+started.ID+`", "text": "Ada\n"}`, true)
	b.eventually(func() bool {
		return strings.Contains(b.call("process:output", `{"id": "`+started.ID+`"}`).Text(), "Ada in /app on /dev/pts/")
	})
}

func TestRulesFollowTheWorkdir(t *testing.T) {
	b := newImageBed(t)
	b.open(`rules: [{tool: "fs:read_file", args: {path: "private/**"}, action: deny}, {tool: "fs:read_file", args: {path: "/app/hello.*"}, action: deny},
		{tool: "system:shell", args: {cwd: "private"}, action: deny}, {writes: "frozen/**", action: deny}, {writes: "/*/*.lock", action: deny}]`,
		Terms{Image: imagetest.Tiny(t, imagetest.File("app/private/a", "a", 0o644), imagetest.Dir("app/frozen", 0o755)), Own: true})
	// The first call too, before which the workdir is unknown.
	b.want("fs:write_file", `{"path": "a.lock", "content": ""}`, false, "rule 5")
	for _, path := range []string{"private/a", "/app/private/a", "hello.txt", "/app/../app/hello.txt"} {
		b.want("fs:read_file", `{"path": "`+path+`"}`, false, "denies this call")
	}
	b.want("system:shell", `{"command": "true", "cwd": "/app/private"}`, false, "rule 3")
	b.shell("touch frozen/a; touch b.lock; touch free; echo $(find . -type f | sort)", "./free ./hello.txt ./private/a\n", "rule 4", "rule 5")
	b.want("fs:read_file", `{"path": "free"}`, true)
	b.shell("touch /etc/a.lock && echo unbound", "unbound")
}

// report prints a tool's view as JSON.
const report = `echo "\"[$IMAGE] $MITTEN_WORKSPACE: $(cat $MITTEN_WORKSPACE/note 2>/dev/null || echo unseen)\""`

func TestToolsHaveTheirOwnImages(t *testing.T) {
	b := newImageBed(t)
	other := imagetest.TinyImage(t)
	other.Env[1] = "IMAGE=other"
	ref := other.Archive(t)
	for name, keys := range map[string]string{"blind": "image: " + ref, "reader": "workspace: read\nimage: " + ref, "plain": "workspace: read"} {
		b.write("tools/"+name+"/tool.yaml", "description: d\nrun: [sh, main.sh]\n"+keys)
		b.write("tools/"+name+"/main.sh", "touch /usr/left 2>/dev/null; "+report)
	}
	b.open("tools_dir: tools", Terms{Image: imagetest.Tiny(t), Own: true, Workdir: "/testbed"})
	b.shell("echo noted > note")
	b.want("blind", `{}`, true, "[other] /testbed: unseen")
	b.want("reader", `{}`, true, "[other] /testbed: noted")
	b.want("plain", `{}`, true, "[] /testbed: noted")
	b.shell("ls /usr/left || echo apart", "apart")

	b.want("tools:create", fmt.Sprintf(`{"name": "made", "description": "d", "language": "shell", "source": %q, "parameters": {"type": "object"}, "workspace": "read"}`, report), true)
	b.want("made", `{}`, true, "[tiny] /testbed: noted")
	b.want("tools:create", `{"name": "py", "description": "d", "language": "python", "source": "1", "parameters": {"type": "object"}}`, false, "python3")

	if err := b.Close(); err != nil {
		t.Fatal(err)
	}
	if left := must(os.ReadDir(b.dir + "/state/volumes")); len(left) > 0 {
		t.Errorf("volumes are left: %v", left)
	}

	// A workdir never covers a tool's own files.
	b.open("tools_dir: tools", Terms{Image: imagetest.Bare(t), Own: true, Workdir: "/usr/bin"})
	b.want("fs:write_file", `{"path": "note", "content": "moved"}`, true)
	for _, name := range []string{"reader", "plain"} {
		if text := b.call(name, `{}`).Text(); !strings.Contains(text, ": moved") || strings.Contains(text, "/usr/bin") {
			t.Errorf("%s: %s", name, text)
		}
	}

	made := must(filepath.Glob(b.dir + "/tools/_created/*/made/tool.yaml"))[0]
	b.write(strings.TrimPrefix(made, b.dir), string(must(os.ReadFile(made)))+"image: "+ref)
	b.open("tools_dir: tools", Terms{Workspace: t.TempDir()})
	b.want("made", `{}`, false, "cannot name an image")
}

func TestHiddenPathsFollowTheWorkspaceIntoAToolsSandbox(t *testing.T) {
	b := newImageBed(t)
	ref := imagetest.Tiny(t, imagetest.File("usr/src/open", "shown", 0o644), imagetest.File("usr/src/key", "canary", 0o644),
		imagetest.File("usr/src/linked", "canary", 0o644), imagetest.Symlink("short", "usr/src"), imagetest.File("vault/inner/key", "canary", 0o644))
	b.write("ws/open", "shown")
	b.write("ws/key", "canary")
	for name, keys := range map[string]string{"plain": "", "imaged": "image: " + ref} {
		b.write("tools/"+name+"/tool.yaml", "description: d\nrun: [sh, main.sh]\nworkspace: read\n"+keys)
		b.write("tools/"+name+"/main.sh", `echo "\"[$(cat $MITTEN_WORKSPACE/* 2>/dev/null)]\""`)
	}
	for _, c := range []struct {
		terms Terms
		want  string
	}{
		{Terms{Image: ref, Own: true, Workdir: "/usr/src"}, "[shown]"},
		{Terms{Image: ref, Workspace: b.dir + "/ws", Workdir: "/usr/src"}, "[shown]"},
		{Terms{Image: ref, Own: true, Workdir: "/vault/inner"}, "[]"},
	} {
		b.open("tools_dir: tools, policy: {hidden_paths: [/usr/src/key, /short/linked, /vault]}", c.terms)
		b.want("plain", `{}`, true, c.want)
		b.want("imaged", `{}`, true, c.want)
	}
}

// tinyServer is an MCP server whose one tool says how it was started.
const tinyServer = `while read -r line; do
	id=$(echo "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
	case $line in
	*'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}' ;;
	*tools/list*) result='{"tools":[{"name":"how","inputSchema":{"type":"object"}}]}' ;;
	*) result='{"content":[{"type":"text","text":"'"[$*] in $PWD, $IMAGE, $(cat /data/note)"'"}]}' ;;
	esac
	[ -z "$id" ] || echo '{"jsonrpc":"2.0","id":'$id',"result":'"$result"'}'
done`

func TestServersRunInImagesThatArePinnedAndProtected(t *testing.T) {
	b := newImageBed(t)
	place := func(version string) {
		img := imagetest.TinyImage(t, imagetest.File("app/server.sh", tinyServer, 0o644))
		img.Env[1], img.Entrypoint, img.Cmd = "IMAGE="+version, []string{"sh", "server.sh"}, []string{"usual"}
		b.write("ws/server.tar", string(must(os.ReadFile(strings.TrimPrefix(img.Archive(t), "docker-archive:")))))
	}
	place("first")
	b.write("ws/data/note", "noted")
	b.write("ws/data/mounted.sh", tinyServer)
	servers := strings.NewReplacer("IMAGE", `image: "docker-archive:ws/server.tar"`, "DATA", b.dir+"/ws/data").Replace(`mcp_servers: {a: {IMAGE}, b: {IMAGE, args: [given]},
		c: {IMAGE, command: sh, args: [mounted.sh], cwd: /data, policy: {read_paths: [{path: DATA, at: /data}]}}}`)
	b.open(servers, Terms{Workspace: b.dir + "/ws"})
	b.want("a:how", `{}`, true, "[usual] in /app, first")
	b.want("b:how", `{}`, true, "[given] in /app")
	b.want("c:how", `{}`, true, "[] in /data, first, noted")
	b.shell("for f in server.tar data/mounted.sh data/note; do echo >> $f && echo wrote $f || echo kept $f; done", "kept server.tar\nkept data/mounted.sh\nwrote data/note")

	_ = b.Close()
	place("second")
	b.open(servers, Terms{Workspace: b.dir + "/ws"})
	b.want("a:how", `{}`, false, "has changed since it was pinned", "mitten tools accept a")
	if changes := must(mcp.Accept(t.Context(), mcp.Storage{State: b.dir + "/state"}, "a", b.runtime.options.Config.MCPServers["a"])); len(changes) != 1 || changes[0].Tool != mcp.ImageChange {
		t.Errorf("accepted %v", changes)
	}
	b.open(servers, Terms{Workspace: b.dir + "/ws"})
	b.want("a:how", `{}`, true, "second")
	b.want("b:how", `{}`, false, "has changed since it was pinned")
}
