package server

import (
	"cmp"
	"crypto/sha256"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/mitten/mitten/internal/server/api"
)

const (
	rpcPath = "/" + api.MittenServiceName + "/"

	maxRoutes     = 1 << 16
	routeLifetime = 5 * time.Minute
	// maxPeek bounds the body that is read to find a route. A larger request takes the long way.
	maxPeek = 64 << 10
)

// A routeCache remembers where a good credential's requests for a session went, so that the next goes there with no query.
// It decides nothing: that replica checks the credential and its own claim to the session, and says if it has lost it.
type routeCache struct {
	mu     sync.Mutex
	routes map[routeKey]knownRoute
}

// A routeKey holds hashes, and so no secret and nothing large. With no target it says that the credential has routes.
type routeKey struct{ credential, target [sha256.Size]byte }

type knownRoute struct {
	replica string
	idle    *lobby
	expires time.Time
}

func (c *routeCache) get(key routeKey) (knownRoute, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	known := c.routes[key]
	return known, time.Now().Before(known.expires)
}

func (c *routeCache) put(key routeKey, replica string, idle *lobby) {
	if key == (routeKey{}) {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.routes == nil || len(c.routes) >= maxRoutes {
		c.routes = map[routeKey]knownRoute{}
	}
	known := knownRoute{replica, idle, time.Now().Add(routeLifetime)}
	c.routes[key], c.routes[routeKey{credential: key.credential}] = known, known
}

func (c *routeCache) drop(key routeKey) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.routes, key)
}

// routeOf returns the zero key for a request that names no session. It reads
// the body only of a credential that is good, or has been.
func (f *forwarder) routeOf(t *trip, good bool) routeKey {
	r := t.request
	credential, target := r.Header.Get("Authorization"), ""
	forE2B := f.e2b != nil && f.e2b.Takes(r)
	if forE2B {
		credential, target = f.e2b.Route(r)
	}
	key := routeKey{credential: sha256.Sum256([]byte(credential))}
	if _, known := f.routes.get(key); credential == "" || !known && !good {
		return routeKey{}
	}
	if !forE2B && f.labelOf(r) == "" {
		target = f.targetOf(t)
	}
	if target == "" {
		return routeKey{}
	}
	key.target = sha256.Sum256([]byte(target))
	return key
}

// targetOf names what a request is for: its route, and its session.
func (f *forwarder) targetOf(t *trip) string {
	switch path := t.request.URL.Path; {
	case path == "/mcp":
		return path + "/" + cmp.Or(namedSession(t.request))
	case strings.HasPrefix(path, filesPath), strings.HasPrefix(path, portPath):
		return strings.Join(strings.SplitN(path, "/", 4)[:3], "/")
	case strings.HasPrefix(path, rpcPath):
		if ref, ok := f.peekSession(t); ok {
			return path + "/" + ref
		}
	}
	return ""
}

// peekSession reads the session that an RPC names.
func (f *forwarder) peekSession(t *trip) (ref string, ok bool) {
	r := t.request
	method := api.File_mitten_v1_mitten_proto.Services().Get(0).Methods().ByName(protoreflect.Name(strings.TrimPrefix(r.URL.Path, rpcPath)))
	if method == nil || method.IsStreamingClient() || r.ContentLength > maxPeek {
		return "", false
	}
	control := http.NewResponseController(t)
	_ = control.SetReadDeadline(time.Now().Add(f.readTimeout))
	data, err := io.ReadAll(io.LimitReader(t.body.Reader(), maxPeek+1))
	_ = control.SetReadDeadline(time.Time{}) // it would otherwise end the call that follows
	if err != nil || len(data) > maxPeek {
		return "", false
	}
	contentType, unmarshal := r.Header.Get("Content-Type"), binaryCodec{}.Unmarshal
	if strings.Contains(contentType, "json") {
		unmarshal = jsonCodec("").Unmarshal
	}
	if strings.HasPrefix(contentType, "application/grpc") || strings.HasPrefix(contentType, "application/connect") {
		data = data[min(len(data), 5):] // a frame's flags and length
	}
	kind, _ := protoregistry.GlobalTypes.FindMessageByName(method.Input().FullName()) // the stubs register each
	message := kind.New().Interface()
	if unmarshal(data, message) != nil {
		return "", false
	}
	switch m := message.(type) {
	case *api.StreamCallRequest:
		return m.GetCall().GetSession(), true
	case interface{ GetSession() string }:
		return m.GetSession(), true
	}
	return "", false
}
