package image

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/display/hint"
)

// silenceTimeout ends a pull from a registry that has stopped sending.
const silenceTimeout = time.Minute

func openRegistry(ctx context.Context, ref name.Reference) (_ *source, err error) {
	registry := ref.Context().RegistryStr()
	web := newTransport(registry)
	defer func() {
		if err != nil {
			web.CloseIdleConnections()
		}
	}()
	if web.local { // the library tries plain HTTP on only some loopback addresses
		if ref, err = name.ParseReference(ref.String(), name.Insecure); err != nil {
			return nil, err
		}
	}
	login, err := findLogin(ctx, ref.Context())
	if err != nil {
		return nil, err
	}
	puller, err := remote.NewPuller(remote.WithAuth(login), remote.WithTransport(web), remote.WithUserAgent("mitten"))
	if err != nil {
		return nil, err
	}
	top, err := puller.Get(ctx, ref)
	if err != nil {
		return nil, explain(err, registry)
	} else if len(top.Manifest) > maxDocument {
		return nil, fmt.Errorf("its manifest is larger than %d MiB", maxDocument>>20)
	} else if err := checkPinned(ref, top.Manifest); err != nil {
		return nil, fmt.Errorf("read its manifest: %w", err)
	}
	src, err := resolve(top.Manifest, func(digest v1.Hash, isManifest bool) (io.ReadCloser, error) {
		content, err := download(ctx, puller, ref.Context().Digest(digest.String()), isManifest)
		return content, explain(err, registry)
	}, false)
	if err != nil {
		return nil, err
	}
	for i, b := range src.layers {
		src.layers[i].origin = registry + " " + b.digest.String()
		src.layers[i].offered = func() bool {
			layer, err := puller.Layer(ctx, ref.Context().Digest(b.digest.String()))
			if err == nil {
				_, err = layer.Size() // a HEAD request
			}
			return err == nil
		}
	}
	src.close = web.CloseIdleConnections
	return src, nil
}

// checkPinned checks a manifest against its reference's digest, if that has one.
// The library takes the registry's word for the digest of what it calls a signed manifest of schema 1.
func checkPinned(ref name.Reference, manifest []byte) error {
	pinned, is := ref.(name.Digest)
	if !is {
		return nil
	}
	digest, err := v1.NewHash(pinned.DigestStr())
	if err == nil {
		_, err = io.Copy(io.Discard, checking(bytes.NewReader(manifest), digest))
	}
	return err
}

// download asks the registry alone. It follows none of the addresses that a manifest may give for a layer.
func download(ctx context.Context, puller *remote.Puller, digest name.Digest, isManifest bool) (io.ReadCloser, error) {
	if isManifest {
		manifest, err := puller.Get(ctx, digest)
		if err != nil {
			return nil, err
		}
		return io.NopCloser(bytes.NewReader(manifest.Manifest)), nil
	}
	layer, err := puller.Layer(ctx, digest)
	if err != nil {
		return nil, err
	}
	return layer.Compressed()
}

// explain words the library's error, which may quote the registry.
func explain(err error, registry string) error {
	refusal, answered := errors.AsType[*transport.Error](err)
	switch {
	case err == nil || errors.Is(err, context.Canceled):
		return err
	case !answered:
		return fmt.Errorf("cannot reach %s: %s", registry, display.Line(err.Error(), 400))
	case refusal.StatusCode == http.StatusUnauthorized || refusal.StatusCode == http.StatusForbidden:
		return hint.With(fmt.Errorf("%s refuses access to it", registry), "check the name, or sign in with docker login %s", registry)
	case refusal.StatusCode == http.StatusNotFound:
		return hint.With(fmt.Errorf("%s does not have it", registry), "check the name and the tag")
	case refusal.StatusCode == http.StatusTooManyRequests:
		return hint.With(fmt.Errorf("%s limits how much is pulled", registry), "try again later, or sign in with docker login %s", registry)
	}
	return fmt.Errorf("%s answers: %s", registry, display.Line(err.Error(), 400))
}

// A webTransport speaks plain HTTP only on loopback, and only for a registry that is there. The library would in any private network.
type webTransport struct {
	*http.Transport
	local bool
}

func newTransport(registry string) webTransport {
	return webTransport{local: isLoopback(&url.URL{Host: registry}), Transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := (&net.Dialer{Timeout: 30 * time.Second}).DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return timedConn{conn}, nil
		},
	}}
}

func (t webTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != "https" && (!t.local || !isLoopback(request.URL)) {
		return nil, errors.New("plain HTTP is used only on loopback")
	}
	return t.Transport.RoundTrip(request)
}

func isLoopback(u *url.URL) bool {
	address, _ := netip.ParseAddr(u.Hostname())
	return u.Hostname() == "localhost" || address.IsLoopback()
}

type timedConn struct{ net.Conn }

func (c timedConn) Read(data []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(silenceTimeout)) // a closed connection fails below
	return c.Conn.Read(data)
}

// Write restarts the timeout of a connection that was idle.
func (c timedConn) Write(data []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(silenceTimeout))
	return c.Conn.Write(data)
}
