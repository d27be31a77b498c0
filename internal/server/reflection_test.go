package server

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"connectrpc.com/connect"
	"connectrpc.com/grpcreflect"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
)

func TestReflectionServesWholeDescriptors(t *testing.T) {
	for _, version := range []string{"v1", "v1alpha"} {
		mux := http.NewServeMux()
		mux.Handle(reflectionHandler(version))
		server := httptest.NewUnstartedServer(mux)
		server.EnableHTTP2 = true
		server.StartTLS()
		defer server.Close()
		stream := grpcreflect.NewClient(server.Client(), server.URL, connect.WithGRPC()).NewStream(t.Context())
		defer stream.Close()

		services, err := stream.ListServices()
		if err != nil || len(services) != 2 {
			t.Fatalf("%s lists %v, %v", version, services, err)
		}
		for _, symbol := range append(services, "mitten.v1.MittenService.CallTool", "grpc.health.v1.HealthCheckResponse", "google.protobuf.Value") {
			files, err := stream.FileContainingSymbol(symbol)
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
		for _, symbol := range []protoreflect.FullName{"mitten.v1.Missing", "io.prometheus.client.Metric", healthPrefix + "grpc.health.v1.Health"} {
			if _, err := stream.FileContainingSymbol(symbol); connect.CodeOf(err) != connect.CodeNotFound {
				t.Errorf("%s gives %v", symbol, err)
			}
		}
	}
	for _, request := range []string{"", "\x0a\x01h", "\x22\x7fcut short", "\xff"} {
		if _, err := reflectOn([]byte(request)); connect.CodeOf(err) != connect.CodeInvalidArgument {
			t.Errorf("the request %q gives %v", request, err)
		}
	}
}
