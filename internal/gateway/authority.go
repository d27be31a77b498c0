package gateway

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"net/netip"
	"strings"
	"sync"
	"time"
)

const (
	// Programs read their roots once, so the authority must outlast a sandbox.
	authorityLife = 30 * 24 * time.Hour
	leafLife      = 24 * time.Hour
	clockSkew     = time.Hour
	// A wildcard lets a sandbox ask for any number of names.
	maxLeaves = 256
)

// authority signs certificates for the secrets' hosts. Its key never leaves memory.
type authority struct {
	cert *x509.Certificate
	key  *ecdsa.PrivateKey

	mu     sync.Mutex
	leaves map[string]*tls.Certificate
}

func newAuthority(secrets []secret) (*authority, error) {
	now := time.Now()
	template := &x509.Certificate{
		// Verifiers look a root up by its subject, so each authority has its own.
		Subject:   pkix.Name{Organization: []string{"Mitten"}, CommonName: "Mitten gateway " + rand.Text()[:8]},
		NotBefore: now.Add(-clockSkew), NotAfter: now.Add(authorityLife),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
	constrain(template, secrets)
	cert, key, err := issue(template, nil)
	if err != nil {
		return nil, err
	}
	return &authority{cert: cert, key: key, leaves: map[string]*tls.Certificate{}}, nil
}

// constrain makes the authority worthless for any host but the secrets'.
func constrain(c *x509.Certificate, secrets []secret) {
	c.PermittedDNSDomainsCritical = true
	for _, s := range secrets {
		for _, r := range s.hosts {
			if r.hasHost(localhost) {
				c.PermittedDNSDomains = append(c.PermittedDNSDomains, localhost)
				for _, addr := range loopbacks() {
					c.PermittedIPRanges = append(c.PermittedIPRanges, ipNet(netip.PrefixFrom(addr, addr.BitLen())))
				}
			}
			if r.prefix.IsValid() {
				c.PermittedIPRanges = append(c.PermittedIPRanges, ipNet(r.prefix))
			} else if r.Host != localhost {
				c.PermittedDNSDomains = append(c.PermittedDNSDomains, strings.TrimPrefix(r.Host, "*."))
			}
		}
	}
	// A kind of name that is left out would be unconstrained.
	if c.PermittedDNSDomains == nil {
		c.PermittedDNSDomains = []string{"invalid"}
	}
	if c.PermittedIPRanges == nil {
		c.ExcludedIPRanges = []*net.IPNet{ipNet(netip.MustParsePrefix("0.0.0.0/0")), ipNet(netip.MustParsePrefix("::/0"))}
	}
}

func ipNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}

// leaf returns a certificate for host with at least half of its life ahead.
func (a *authority) leaf(host string, now time.Time) (*tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if leaf := a.leaves[host]; leaf != nil && leaf.Leaf.NotAfter.Sub(now) > leafLife/2 {
		return leaf, nil
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"Mitten"}, CommonName: "Mitten gateway"},
		NotBefore: now.Add(-clockSkew), NotAfter: now.Add(leafLife),
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if addr, err := netip.ParseAddr(host); err == nil {
		template.IPAddresses = []net.IP{addr.AsSlice()}
	} else {
		template.DNSNames = []string{host}
	}
	if host == localhost {
		for _, addr := range loopbacks() {
			template.IPAddresses = append(template.IPAddresses, addr.AsSlice())
		}
	}
	cert, key, err := issue(template, a)
	if err != nil {
		return nil, err
	}
	if len(a.leaves) >= maxLeaves {
		clear(a.leaves)
	}
	a.leaves[host] = &tls.Certificate{Certificate: [][]byte{cert.Raw}, PrivateKey: key, Leaf: cert}
	return a.leaves[host], nil
}

// issue makes a key and its certificate, self-signed if by is nil. The library
// adds the serial number, and the key identifiers that strict verifiers demand.
func issue(template *x509.Certificate, by *authority) (*x509.Certificate, *ecdsa.PrivateKey, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	if by == nil {
		by = &authority{cert: template, key: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, by.cert, &key.PublicKey, by.key)
	if err != nil {
		return nil, nil, err
	}
	cert, err := x509.ParseCertificate(der)
	return cert, key, err
}
