package server

import (
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"connectrpc.com/grpcreflect"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/mitten/mitten/internal/server/token"
)

// only stands for a server that has no paths but those with a prefix.
type only struct {
	prefix string
	next   http.RoundTripper
}

func (o only) RoundTrip(r *http.Request) (*http.Response, error) {
	if !strings.HasPrefix(r.URL.Path, o.prefix) {
		r = r.Clone(r.Context())
		r.URL.Path = "/missing/Method"
	}
	return o.next.RoundTrip(r)
}

func TestReflectionServesWholeDescriptors(t *testing.T) {
	r := start(t, "")
	c := r.as("bot", token.Agent)
	for _, version := range []string{"v1", "v1alpha"} {
		// The client tries v1 first, and v1alpha where that is missing.
		web := &http.Client{Transport: only{"/grpc.reflection." + version + ".", c.web.Transport}}
		client := grpcreflect.NewClient(web, r.url, connect.WithGRPC())
		stream := client.NewStream(t.Context())
		defer stream.Close()

		services, err := stream.ListServices()
		if err != nil || len(services) != 2 {
			t.Fatalf("%s lists %v, %v", version, services, err)
		}
		for _, symbol := range append(services, "mitten.v1.MittenService.CallTool", "grpc.health.v1.HealthCheckResponse", "google.protobuf.Value") {
			fresh := client.NewStream(t.Context()) // a stream is sent each import only once
			defer fresh.Close()
			files, err := fresh.FileContainingSymbol(symbol)
			if err != nil {
				t.Fatalf("%s: %v", symbol, err)
			}
			linked, err := protodesc.NewFiles(&descriptorpb.FileDescriptorSet{File: files})
			if err != nil {
				t.Fatalf("%s: %v", symbol, err)
			}
			if _, err := linked.FindDescriptorByName(symbol); err != nil {
				t.Errorf("%s: %v", symbol, err)
			}
			if again, err := stream.FileByFilename(files[0].GetName()); err != nil || again[0].GetName() != files[0].GetName() {
				t.Errorf("%s by its name: %v", files[0].GetName(), err)
			}
		}
		for _, symbol := range []protoreflect.FullName{"mitten.v1.Missing", "missing.Service"} {
			if _, err := stream.FileContainingSymbol(symbol); connect.CodeOf(err) != connect.CodeNotFound {
				t.Errorf("%s gives %v", symbol, err)
			}
		}
	}
	for _, request := range []string{"", "\x0a\x01h", "\x22\x7fcut short", "\xff"} {
		frame := string([]byte{0, 0, 0, 0, byte(len(request))}) + request
		reply, err := c.web.Post(r.url+"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", "application/grpc", strings.NewReader(frame))
		succeed(t, err)
		_, _ = io.Copy(io.Discard, reply.Body)
		_ = reply.Body.Close()
		if code := reply.Header.Get("Grpc-Status") + reply.Trailer.Get("Grpc-Status"); code != strconv.Itoa(int(connect.CodeInvalidArgument)) {
			t.Errorf("the request %q gives the status %s", request, code)
		}
	}
}
