//go:build linux

package e2e

import (
	"bufio"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"io"
	"math/big"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"
)

// daemon is a running mitten serve.
type daemon struct {
	*mcpHost
	cmd      *exec.Cmd
	url      string
	greeting string
	web      *http.Client
}

// startDaemon returns once it listens, and on a first start has said how to get in.
func (h *mcpHost) startDaemon(first bool, flags ...string) *daemon {
	h.Helper()
	d := &daemon{mcpHost: h, web: &http.Client{Transport: new(http.Transport)}}
	d.cmd = h.command(binary, append([]string{"serve", "--state", h.state}, flags...)...)
	stderr, err := d.cmd.StderrPipe()
	h.check(err)
	h.check(d.cmd.Start())
	h.Cleanup(func() {
		_ = d.cmd.Process.Kill()
		_ = d.cmd.Wait()
	})
	lines := bufio.NewScanner(stderr)
	for (d.url == "" || first && !strings.Contains(d.greeting, "token create")) && lines.Scan() {
		var entry struct{ URL string }
		if d.greeting += lines.Text() + "\n"; json.Unmarshal(lines.Bytes(), &entry) == nil && entry.URL != "" {
			d.url = entry.URL
		}
	}
	go func() { _, _ = io.Copy(io.Discard, stderr) }()
	return d
}

func (d *daemon) post(token, method, body string) string {
	request, err := http.NewRequest(http.MethodPost, d.url+"/mitten.v1.MittenService/"+method, strings.NewReader(body))
	d.check(err)
	request.Header.Set("Authorization", "Bearer "+token)
	request.Header.Set("Content-Type", "application/json")
	reply, err := d.web.Do(request)
	if err != nil {
		return err.Error()
	}
	defer reply.Body.Close()
	text, _ := io.ReadAll(reply.Body)
	return string(text)
}

func (d *daemon) want(token, method, body, words string) {
	if got := d.post(token, method, body); !strings.Contains(got, words) {
		d.Helper()
		d.Fatalf("%s %s gave %s, without %q\n%s", method, body, got, words, d.greeting)
	}
}

func (d *daemon) viaSocket() {
	path := strings.TrimPrefix(d.url, "unix://")
	d.url = "http://any.example.com"
	d.web.Transport = &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", path) }}
}

var tokenText = regexp.MustCompile(`mitten_\w{8}_\w{26}`)

func TestServerSurvivesBeingKilled(t *testing.T) {
	h := newMCPHost(t)
	flags := []string{"--listen", "unix:" + h.home + "/socket"}
	d := h.startDaemon(true, flags...)
	admin := tokenText.FindString(d.greeting)
	d.viaSocket()
	d.want(admin, "GetIdentity", "{}", `"admin"`)
	d.want(admin, "CallTool", `{"tool": "tools:create"}`, "runtime_tools")
	d.want(admin, "GetReview", "{}", "fs:read_file")
	const call = `{"tool": "system:shell", "id": "cut", "arguments": {"command": "echo ran >> runs; tail -f runs"}}`
	const runs = `{"tool": "fs:read_file", "arguments": {"path": "runs"}}`
	go d.post(admin, "CallTool", call)
	h.eventually("the call runs", func() bool { return strings.Contains(d.post(admin, "CallTool", runs), `"ran\n"`) })
	h.check(d.cmd.Process.Kill())
	_ = d.cmd.Wait()

	d = h.startDaemon(false, flags...)
	d.viaSocket()
	d.want(admin, "CallTool", call, "will not run it again")
	d.want(admin, "CallTool", runs, `lost]\nran\n"`)
	h.check(d.cmd.Process.Signal(syscall.SIGTERM))
	h.check(d.cmd.Wait())
}

func TestAStateFolderHasOneServer(t *testing.T) {
	h := newMCPHost(t)
	first := h.startDaemon(true, "--listen", "127.0.0.1:0")
	second := h.startDaemon(false, "--listen", "127.0.0.1:0")
	if second.url != "" || !strings.Contains(second.greeting, "another mitten serve is using the state folder") {
		t.Fatalf("the second said %s", second.greeting)
	}
	h.check(first.cmd.Process.Signal(syscall.SIGTERM))
	h.check(first.cmd.Wait())
	// A restart waits a moment for a server on its way out. The test stands in for that one, whose last writes may take longer.
	lock, err := os.Open(h.state + "/serve.lock")
	h.check(err)
	h.check(syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
	time.AfterFunc(300*time.Millisecond, func() { lock.Close() })
	h.startDaemon(false, "--listen", "127.0.0.1:0").want(tokenText.FindString(first.greeting), "GetIdentity", "{}", `"admin"`)
}

func TestServerSaysWhenNobodyCanApprove(t *testing.T) {
	h := newMCPHost(t)
	h.tokenFor("agent")
	d := h.startDaemon(true, "--listen", "127.0.0.1:0")
	if !strings.Contains(d.greeting, "no token can settle approvals") || tokenText.MatchString(d.greeting) {
		t.Errorf("it said %s", d.greeting)
	}
}

func TestServerUnderTLS(t *testing.T) {
	h := newMCPHost(t)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	h.check(err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{{127, 0, 0, 1}}}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	h.check(err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	h.check(err)
	dir, chain := h.home+"/tls", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})
	h.write(dir+"/cert.pem", string(chain))
	h.write(dir+"/key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})))

	d := h.startDaemon(true, "--listen", "127.0.0.1:0", "--tls-cert", dir+"/cert.pem", "--tls-key", dir+"/key.pem", "--read", dir)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(chain)
	d.web.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}
	admin := tokenText.FindString(d.greeting)
	d.want(admin, "CallTool", `{"tool": "fs:read_file", "arguments": {"path": "`+dir+`/cert.pem"}}`, "BEGIN CERTIFICATE")
	d.want(admin, "CallTool", `{"tool": "fs:read_file", "arguments": {"path": "`+dir+`/key.pem"}}`, "is hidden")
}

func TestLocalServerEndsWithItsParent(t *testing.T) {
	h := newMCPHost(t)
	cmd := h.command(binary, "serve", "--local", "--workspace", h.workspace, "--state", h.state)
	stdin, err := cmd.StdinPipe()
	h.check(err)
	defer stdin.Close()
	stdout, err := cmd.StdoutPipe()
	h.check(err)
	h.check(cmd.Start())
	var line map[string]string
	h.check(json.NewDecoder(stdout).Decode(&line))
	d := &daemon{mcpHost: h, url: line["address"], web: new(http.Client)}
	d.viaSocket()
	d.want(line["agent_token"], "CallTool", `{"tool": "fs:list_dir"}`, "sum.go")
	d.want(line["approver_token"], "GetIdentity", "{}", `"approver"`)
	h.check(stdin.Close())
	h.check(cmd.Wait())
	if _, err := os.Stat(strings.TrimPrefix(line["address"], "unix://")); err == nil {
		t.Error("the socket is still there")
	}
}
