//go:build linux

package e2e

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// networkHost is a machine with a token in its environment, and servers on its
// loopback that go by the names svc.test and other.test. Only svc.test may
// receive the token.
type networkHost struct {
	*mcpHost
	token       string
	certificate tls.Certificate
	// allowed is the policy's network.
	allowed []string
}

func newNetworkHost(t *testing.T, programs ...string) *networkHost {
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			t.Skipf("%s is not installed", program)
		}
	}
	h := &networkHost{mcpHost: newMCPHost(t), token: "token-" + rand.Text()}
	root := h.issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: "test root"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil)
	h.certificate = h.issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: "svc.test"}, DNSNames: []string{"svc.test", "other.test"},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, &root)
	h.write(h.outside+"/roots.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate[0]})))
	h.env = append(h.env, "API_TOKEN="+h.token, "SSL_CERT_FILE="+h.outside+"/roots.pem")
	// HOME has moved, and the Python on PATH may lie under the real one.
	h.env = append(h.env, "PYENV_ROOT="+cmp.Or(os.Getenv("PYENV_ROOT"), os.Getenv("HOME")+"/.pyenv"))
	return h
}

// issue signs a certificate, by itself if it has no parent.
func (h *networkHost) issue(template *x509.Certificate, parent *tls.Certificate) tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	h.check(err)
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	if parent == nil {
		parent = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent.Leaf, key.Public(), parent.PrivateKey)
	h.check(err)
	leaf, err := x509.ParseCertificate(der)
	h.check(err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}

// networkServer is an HTTPS server that notes the credentials it is sent.
type networkServer struct {
	url string

	mu   sync.Mutex
	seen []string
}

// serve starts a server, and allows it under a name.
func (h *networkHost) serve(name string, handler http.Handler) *networkServer {
	s := &networkServer{}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		s.seen = append(s.seen, credential(r))
		s.mu.Unlock()
		handler.ServeHTTP(w, r)
	}))
	server.EnableHTTP2 = true
	server.TLS = &tls.Config{Certificates: []tls.Certificate{h.certificate}, NextProtos: []string{"h2", "http/1.1"}}
	server.StartTLS()
	h.Cleanup(server.Close)
	s.url = "https://" + h.allow(name, server.Listener.Addr())
	return s
}

func (h *networkHost) allow(name string, address net.Addr) string {
	target := fmt.Sprintf("%s:%d", name, address.(*net.TCPAddr).Port)
	h.allowed = append(h.allowed, target)
	return target
}

// received returns the credential of each request since it was last called.
func (s *networkServer) received() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	seen := s.seen
	s.seen = nil
	return seen
}

func credential(r *http.Request) string {
	if _, password, ok := r.BasicAuth(); ok {
		return password
	}
	return strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
}

// guarded demands the token.
func (h *networkHost) guarded(handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if credential(r) != h.token {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		handler.ServeHTTP(w, r)
	})
}

// configure writes a config for the servers so far, and returns the flags that use it.
func (h *networkHost) configure(withSecret bool) []string {
	config := fmt.Sprintf(`shell: {unlisted: allow}
rules: [{tool: system:shell, action: allow}] # a push too
policy:
  network: ["%s"]
  hosts: {svc.test: 127.0.0.1, other.test: 127.0.0.1}
`, strings.Join(h.allowed, `", "`))
	if withSecret {
		hosts := slices.DeleteFunc(slices.Clone(h.allowed), func(target string) bool { return !strings.HasPrefix(target, "svc.test:") })
		config += fmt.Sprintf("secrets:\n  API_TOKEN: {from_env: API_TOKEN, hosts: [\"%s\"]}\n", strings.Join(hosts, `", "`))
	}
	file := h.home + "/network.yaml"
	h.write(file, config)
	return []string{"--config", file, "--state", h.state}
}

// succeeds runs a script that must exit with 0, and returns its trimmed output.
func (a *mcpAgent) succeeds(script string) string {
	a.Helper()
	reply := a.shell("set -e\n" + script)
	if reply.ExitCode != 0 {
		a.Fatalf("%s: %s", script, reply.whole)
	}
	return strings.TrimSpace(reply.Stdout)
}
