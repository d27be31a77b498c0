package gateway

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"unique"
)

const certFileVariable = "SSL_CERT_FILE"

// systemBundles are where distributions keep their roots.
var systemBundles = []string{
	"/etc/ssl/certs/ca-certificates.crt",                // Debian, Arch, Gentoo
	"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", // Fedora, RHEL
	"/etc/pki/tls/certs/ca-bundle.crt",                  // older RHEL
	"/etc/ssl/ca-bundle.pem",                            // openSUSE
	"/etc/ssl/cert.pem",                                 // Alpine, macOS
}

// TrustBundle returns, as PEM, the roots that a sandbox should trust: the
// operator's, and the gateway's own authority if there are secrets. It returns
// "" when the sandbox needs nothing but the system's.
func (g *Gateway) TrustBundle() (string, error) {
	if g.isNone() && g.opened == nil || len(g.secrets) == 0 && g.getenv(certFileVariable) == "" {
		return "", nil
	}
	roots, err := g.rootsPEM()
	if err != nil || len(g.secrets) == 0 {
		return roots.Value(), err
	}
	a, err := g.authority()
	if err != nil {
		return "", err
	}
	return roots.Value() + string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.cert.Raw})), nil
}

// shareRoots lets all gateways hold one copy, which is larger than the rest of a session together.
func (g *Gateway) shareRoots() (unique.Handle[string], error) {
	text, err := g.readRoots()
	return unique.Make(string(text)), err
}

func (g *Gateway) readRoots() ([]byte, error) {
	file := g.getenv(certFileVariable)
	if file == "" {
		for _, file := range systemBundles {
			if text, err := os.ReadFile(file); err == nil {
				return append(text, '\n'), nil
			}
		}
		return nil, nil
	}
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", certFileVariable, err)
	}
	// The operator's file may hold a private key too, which must stay outside.
	var certs []byte
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			certs = append(certs, pem.EncodeToMemory(block)...)
		}
	}
	if certs == nil {
		return nil, fmt.Errorf("%s: %s holds no PEM certificate", certFileVariable, file)
	}
	return certs, nil
}

// parseRoots returns the roots for upstream servers; nil stands for the system's.
func (g *Gateway) parseRoots() (*x509.CertPool, error) {
	if g.getenv(certFileVariable) == "" {
		return nil, nil
	}
	text, err := g.rootsPEM()
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM([]byte(text.Value()))
	return pool, nil
}
