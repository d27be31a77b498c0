//go:build linux

package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

// clientTools returns the folder in which scripts/test installed grpcurl and the conformance suite.
func clientTools(t *testing.T) string {
	folder := os.Getenv("MITTEN_TEST_CLIENTS")
	if folder == "" {
		t.Skip("MITTEN_TEST_CLIENTS is not set; scripts/test installs the clients and sets it")
	}
	return folder
}

// serveOn starts mitten serve under a config's text, and returns its URL.
func (h *mcpHost) serveOn(address, config string) (url string) {
	h.Helper()
	h.write(h.home+"/.config/serve.yaml", config)
	log, err := os.CreateTemp(h.home, "log")
	h.check(err)
	defer log.Close()
	logged := func() []byte {
		text, err := os.ReadFile(log.Name())
		h.check(err)
		return text
	}
	server := h.command(binary, "serve", "--listen", address, "--state", h.state, "--config", h.home+"/.config/serve.yaml")
	server.Stderr = log
	h.check(server.Start())
	h.Cleanup(func() {
		h.check(server.Process.Signal(syscall.SIGTERM))
		if err := server.Wait(); err != nil {
			h.Errorf("mitten serve: %v\n%s", err, logged())
		}
	})
	h.eventually("the server listens", func() bool {
		if found := regexp.MustCompile(`"url":"(.+?)"`).FindSubmatch(logged()); found != nil {
			url = string(found[1])
		}
		return url != ""
	})
	return url
}

func (h *mcpHost) tokenFor(role string) string {
	h.Helper()
	out, err := h.command(binary, "token", "create", "--state", h.state, "--user", "ada", "--role", role).Output()
	h.check(err)
	return strings.TrimSpace(string(out))
}

// runClient returns all that a program printed.
func (h *mcpHost) runClient(wantOK bool, program string, args ...string) string {
	h.Helper()
	out, err := h.command(program, args...).CombinedOutput()
	if (err == nil) != wantOK {
		h.Fatalf("%s: %v\n%s", program, err, out)
	}
	return string(out)
}

// Only a command that ran can turn this into 42.
const multiply = `{"command": "echo $((6 * 7))"}`

func (h *mcpHost) wantProduct(reply string) {
	h.Helper()
	var got struct {
		Result struct{ Output, StructuredContent mcpReply }
	}
	if err := json.Unmarshal([]byte(reply), &got); err != nil || got.Result.Output.Stdout+got.Result.StructuredContent.Stdout != "42\n" {
		h.Errorf("got %s (%v), want the output 42", reply, err)
	}
}

func TestCurlRunsATool(t *testing.T) {
	h := newMCPHost(t)
	url := h.serveOn("127.0.0.1:0", "shell: {unlisted: allow}")
	auth := "Authorization: Bearer " + h.tokenFor("agent")
	post := func(wantOK bool, header, path, body string) string {
		return h.runClient(wantOK, "curl", "-sS", "--fail-with-body", "-H", header, "-H", "Content-Type: application/json", "-d", body, url+path)
	}
	h.wantInReply(h.runClient(true, "curl", "-fsS", url+"/healthz"), "ok")

	call := `{"tool": "system:shell", "arguments": ` + multiply + `}`
	h.wantProduct(post(true, auth, "/mitten.v1.MittenService/CallTool", call))
	h.wantInReply(post(false, "Authorization:", "/mitten.v1.MittenService/CallTool", call), "401", "mitten token create")

	call = `{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "system_shell", "arguments": ` + multiply + `}}`
	_, event, _ := strings.Cut(post(true, auth, "/mcp", call), "data: ")
	h.wantProduct(event)
	h.wantInReply(post(false, "Authorization:", "/mcp", call), "401", "mitten token create")
}

func TestGrpcurlRunsATool(t *testing.T) {
	grpcurl := clientTools(t) + "/bin/grpcurl"
	for _, network := range []string{"tcp", "unix"} {
		t.Run(network, func(t *testing.T) {
			h, address := newMCPHost(t), "127.0.0.1:0"
			if network == "unix" {
				address = "unix:" + h.home + "/socket"
			}
			target := strings.TrimPrefix(h.serveOn(address, "shell: {unlisted: allow}"), "http://")
			auth := "Authorization: Bearer " + h.tokenFor("agent")
			call := `{"tool": "system:shell", "arguments": ` + multiply + `}`

			// No .proto file is given, so each of these goes through reflection.
			h.wantInReply(h.runClient(true, grpcurl, "-plaintext", "-H", auth, target, "list"), "mitten.v1.MittenService", "grpc.health.v1.Health")
			h.wantProduct(h.runClient(true, grpcurl, "-plaintext", "-H", auth, "-d", call, target, "mitten.v1.MittenService/CallTool"))
			h.wantInReply(h.runClient(false, grpcurl, "-plaintext", "-reflect-header", auth, "-d", call, target, "mitten.v1.MittenService/CallTool"), "Unauthenticated")
			h.wantInReply(h.runClient(false, grpcurl, "-plaintext", target, "list"), "Unauthenticated")
			// The health check itself needs no token.
			h.wantInReply(h.runClient(true, grpcurl, "-plaintext", "-reflect-header", auth, target, "grpc.health.v1.Health/Check"), `"SERVING`)
		})
	}
}

func TestMCPPythonClientRunsAToolOverHTTP(t *testing.T) {
	python := os.Getenv("MITTEN_TEST_PYTHON")
	if python == "" {
		t.Skip("set MITTEN_TEST_PYTHON to the absolute path of a Python that has e2e/requirements.txt installed")
	}
	h := newMCPHost(t)
	script, err := filepath.Abs("testdata/http_client.py")
	h.check(err)
	h.runClient(true, python, script, h.serveOn("127.0.0.1:0", "shell: {unlisted: allow}\nrules: [{tool: 'fs:delete', action: ask}]")+"/mcp", h.tokenFor("agent"), h.tokenFor("approver"))
}
