package cluster

import (
	"bufio"
	"bytes"
	"context"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"connectrpc.com/connect"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mitten/mitten/internal/cluster/clustertest"
	"github.com/mitten/mitten/internal/server/api"
)

// A forwardRig is a cluster whose sessions are made on its first replica, and used through the others.
type forwardRig struct {
	*clustertest.Cluster
	owner, front *clustertest.Replica
	// ada has the sessions, and eve is another user. Both are approvers.
	ada, eve string
}

func startForwardRig(t *testing.T) *forwardRig {
	c := clustertest.Start(t, clustertest.Options{
		Config: "shell: {unlisted: allow}\nrules: [{tool: 'process:list', action: ask}]\nserve: {e2b: true}\n",
	})
	return &forwardRig{c, c.Replicas[0], c.Replicas[1], c.Token(t, "ada", "approver"), c.Token(t, "eve", "approver")}
}

// forwardCheck ends a test at the first error.
type forwardCheck struct{ *testing.T }

func (t forwardCheck) ok(err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (t forwardCheck) has(got any, want string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(got), want) {
		t.Errorf("got %.500q, want %q in it", fmt.Sprint(got), want)
	}
}

func (t forwardCheck) status(err error, code connect.Code, words string) {
	t.Helper()
	if err == nil || connect.CodeOf(err) != code || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want %v with %q", err, code, words)
	}
}

// fetch speaks HTTP/1.1, follows no redirect, and returns the whole reply as text. Headers are in pairs.
func (t forwardCheck) fetch(method, address, token, body string, headers ...string) string {
	t.Helper()
	r, err := http.NewRequestWithContext(t.Context(), method, address, strings.NewReader(body))
	t.ok(err)
	if token != "" {
		r.Header.Set("Authorization", "Bearer "+token)
	}
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	r.Host = r.Header.Get("Host")
	reply, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(r)
	t.ok(err)
	defer reply.Body.Close()
	content, err := io.ReadAll(reply.Body)
	t.ok(err)
	return fmt.Sprintf("%s\n%v\n%s", reply.Status, reply.Header, content)
}

func (r *forwardRig) ownerOf(t *testing.T, session string) string {
	t.Helper()
	return strings.TrimSpace(clustertest.Query(t, r.Database, "SELECT owner FROM sessions WHERE id = '"+session+"'"))
}

// session makes one of ada's on a replica.
func (r *forwardRig) session(t forwardCheck, on *clustertest.Replica, name string) string {
	t.Helper()
	return r.makeOn(t, on, func() string {
		made, err := on.Client(r.ada).CreateSession(t.Context(), &api.CreateSessionRequest{Name: name})
		t.ok(err)
		return made.Session.Id
	})
}

// makeOn tries again if, on a busy machine, another replica has looked emptier.
func (r *forwardRig) makeOn(t forwardCheck, on *clustertest.Replica, create func() string) (id string) {
	t.Helper()
	clustertest.Eventually(t, func() error {
		id = strings.ToUpper(create())
		owner := r.ownerOf(t.T, id)
		if owner == on.Name {
			return nil
		}
		_, err := on.Client(r.ada).CloseSession(t.Context(), &api.CloseSessionRequest{Session: id})
		return errors.Join(err, fmt.Errorf("the session went to %q", owner))
	})
	return id
}

// publish starts a site that answers a request with that request, and returns its process and the path of its link.
func (r *forwardRig) publish(t forwardCheck, session string) (process, link string) {
	t.Helper()
	source, err := os.ReadFile("../../internal/server/testdata/site.py")
	t.ok(err)
	out, err := r.front.Client(r.ada).Call(t.Context(), clustertest.Request(session, "process:start",
		map[string]any{"command": "python3", "args": []string{"-c", string(source)}, "publish": []int{8000}}))
	t.ok(err)
	var started struct {
		ID    string
		Ports map[string]string
	}
	t.ok(json.Unmarshal([]byte(out.Result.OutputJson), &started))
	address, err := url.Parse(started.Ports["8000"])
	t.ok(err)
	clustertest.Eventually(t, func() error {
		if reply := t.fetch("GET", r.owner.URL+address.Path, "", ""); !strings.HasPrefix(reply, "200") {
			return fmt.Errorf("the site gives %s", reply)
		}
		return nil
	})
	return started.ID, address.Path
}

// upgrade opens a WebSocket's connection through the front, and checks that the site echoes on it.
func (r *forwardRig) upgrade(t forwardCheck, path string) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(r.front.URL, "http://"))
	t.ok(err)
	t.Cleanup(func() { conn.Close() })
	fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n", path, r.ada)
	lines := bufio.NewReader(conn)
	reply, err := http.ReadResponse(lines, nil)
	t.ok(err)
	defer reply.Body.Close()
	fmt.Fprint(conn, "ping\n")
	if echo, err := lines.ReadString('\n'); reply.StatusCode != http.StatusSwitchingProtocols || echo != "ping\n" {
		t.Fatalf("the upgrade gives %s, and then %q: %v", reply.Status, echo, err)
	}
	return conn
}

// startSecureFront adds a replica with a certificate for example.com until the test ends, and returns its address and that file.
func (r *forwardRig) startSecureFront(t forwardCheck) (address, certificate string) {
	lender := httptest.NewTLSServer(nil)
	lender.Close()
	pair, folder := lender.TLS.Certificates[0], filepath.Join(r.Dir, "secure")
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	t.ok(err)
	t.ok(os.WriteFile(folder+".crt", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]}), 0o600))
	t.ok(os.WriteFile(folder+".key", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	log, err := os.Create(folder + ".log")
	t.ok(err)
	defer log.Close()
	serve := r.Command(t, "serve", "--state", folder, "--listen", "127.0.0.1:0", "--tls-cert", folder+".crt", "--tls-key", folder+".key")
	serve.Stderr, serve.SysProcAttr = log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	t.ok(serve.Start())
	t.Cleanup(func() { t.ok(errors.Join(serve.Process.Signal(syscall.SIGTERM), serve.Wait())) })
	clustertest.Eventually(t, func() error {
		text, _ := os.ReadFile(log.Name())
		if found := regexp.MustCompile(`"url":"https://(.*?)"`).FindSubmatch(text); found != nil {
			address = string(found[1])
			return nil
		}
		return fmt.Errorf("it does not listen: %s", text)
	})
	return address, folder + ".crt"
}

// roundRobin returns the URL of a proxy that sends each request to the next replica.
func (r *forwardRig) roundRobin(t *testing.T) string {
	var turn atomic.Int64
	balancer := &httputil.ReverseProxy{
		FlushInterval: -1, Transport: &http.Transport{DisableCompression: true},
		Rewrite: func(pr *httputil.ProxyRequest) {
			next := r.Replicas[turn.Add(1)%int64(len(r.Replicas))]
			pr.Out.URL.Scheme, pr.Out.URL.Host = "http", strings.TrimPrefix(next.URL, "http://")
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, err.Error(), http.StatusBadGateway)
		},
	}
	proxy := httptest.NewServer(withWholeBodies(balancer))
	t.Cleanup(func() {
		proxy.CloseClientConnections()
		proxy.Close()
	})
	return proxy.URL
}

// withWholeBodies reads each request first. Otherwise a quick reply races the transport's last read of the body, and either end may hang up.
func withWholeBodies(proxy *httputil.ReverseProxy) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		proxy.ServeHTTP(w, r)
	})
}

type forwardBearer string

func (b forwardBearer) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+string(b))
	return http.DefaultTransport.RoundTrip(r)
}

// forwardMCP is the official Go client. It says yes to each question, and counts them.
type forwardMCP struct {
	*mcp.ClientSession
	asked *atomic.Int32
}

func (r *forwardRig) connectMCP(t forwardCheck, address, session, version string) forwardMCP {
	t.Helper()
	asked := new(atomic.Int32)
	client := mcp.NewClient(&mcp.Implementation{Name: "test"}, &mcp.ClientOptions{
		ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			asked.Add(1)
			return &mcp.ElicitResult{Action: "accept"}, nil
		},
	})
	transport := &mcp.StreamableClientTransport{Endpoint: address + "/mcp?session=" + session, HTTPClient: &http.Client{Transport: forwardBearer(r.ada)}}
	connected, err := client.Connect(t.Context(), transport, &mcp.ClientSessionOptions{ProtocolVersion: version})
	t.ok(err)
	t.Cleanup(func() { connected.Close() })
	return forwardMCP{connected, asked}
}

// call returns the whole result of one that must succeed, as JSON.
func (c forwardMCP) call(t forwardCheck, name string, arguments map[string]any) string {
	t.Helper()
	result, err := c.CallTool(t.Context(), &mcp.CallToolParams{Name: name, Arguments: arguments})
	t.ok(err)
	text, err := json.Marshal(result)
	if t.ok(err); result.IsError {
		t.Fatalf("%s: %s", name, text)
	}
	return string(text)
}
