package server

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"

	"connectrpc.com/connect"
	"connectrpc.com/grpchealth"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/mitten/mitten/internal/server/api"
)

// This is gRPC's server reflection. The libraries for it build descriptors in
// their initialisers, which every command and every PID 1 would wait for.

// Field numbers of ServerReflectionRequest and ServerReflectionResponse, which v1 and v1alpha share.
const (
	askFile, askSymbol, askExtension, askExtensions, askServices = 3, 4, 5, 6, 7
	sayRequest, sayFiles, sayServices, sayError                  = 2, 4, 6, 7
)

// healthPrefix is what grpchealth puts before its names in the registry.
const healthPrefix = "connectext."

func reflectionHandler(version string, limits connect.HandlerOption) (string, http.Handler) {
	service := "/grpc.reflection." + version + ".ServerReflection/"
	mux := http.NewServeMux()
	mux.Handle(service+"ServerReflectionInfo", connect.NewBidiStreamHandler(service+"ServerReflectionInfo",
		func(_ context.Context, stream *connect.BidiStream[[]byte, []byte]) error {
			for {
				request, err := stream.Receive()
				if errors.Is(err, io.EOF) {
					return nil
				} else if err != nil {
					return err
				}
				answer, err := reflectOn(*request)
				if err != nil {
					return err
				}
				if err := stream.Send(new(append(protoField(sayRequest, *request), answer...))); err != nil {
					return err
				}
			}
		}, connect.WithCodec(rawCodec{}), limits))
	return service, mux
}

// reflectOn answers the first question in a request.
func reflectOn(request []byte) ([]byte, error) {
	for len(request) > 0 {
		number, _, size := protowire.ConsumeField(request)
		if size < 0 {
			break
		}
		_, _, tag := protowire.ConsumeTag(request)
		name, _ := protowire.ConsumeString(request[tag:size])
		switch request = request[size:]; number {
		case askServices:
			service := func(name string) []byte { return protoField(1, protoField(1, []byte(name))) }
			return protoField(sayServices, service(api.MittenServiceName), service(grpchealth.HealthV1ServiceName)), nil
		case askFile, askSymbol:
			return reflectFile(name)
		case askExtension, askExtensions:
			return reflectNothing("no message has extensions"), nil
		}
	}
	return nil, status(connect.CodeInvalidArgument, "the reflection request asks for nothing")
}

// reflectFile returns the file that has this path or defines this symbol, then those that it imports.
func reflectFile(name string) ([]byte, error) {
	files, err := servedFiles()
	if err != nil {
		return nil, err
	}
	at := slices.IndexFunc(files, func(f servedFile) bool { return f.GetName() == name || f.defines(name) })
	if at < 0 {
		return reflectNothing("there is no such file or symbol"), nil
	}
	found := protoField(1, files[at].encoded)
	for _, f := range files {
		if slices.Contains(files[at].Dependency, f.GetName()) {
			found = append(found, protoField(1, f.encoded)...)
		}
	}
	return protoField(sayFiles, found), nil
}

func reflectNothing(message string) []byte {
	code := protowire.AppendVarint(protowire.AppendTag(nil, 1, protowire.VarintType), uint64(connect.CodeNotFound))
	return protoField(sayError, code, protoField(2, []byte(message)))
}

// protoField encodes a field that holds a string, bytes or a message.
func protoField(number protowire.Number, parts ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), slices.Concat(parts...))
}

type servedFile struct {
	*descriptorpb.FileDescriptorProto
	encoded    []byte
	registered protoreflect.FileDescriptor
}

func (f servedFile) defines(symbol string) bool {
	prefix := strings.TrimSuffix(string(f.registered.Package()), f.GetPackage())
	found, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(prefix + symbol))
	return err == nil && found.ParentFile() == f.registered
}

// servedFiles are the contract, its imports, and the health check's.
var servedFiles = sync.OnceValues(func() (files []servedFile, _ error) {
	health, err := protoregistry.GlobalFiles.FindDescriptorByName(healthPrefix + grpchealth.HealthV1ServiceName)
	if err != nil {
		return nil, err
	}
	contract := api.File_mitten_v1_mitten_proto
	all := []protoreflect.FileDescriptor{contract, health.ParentFile()}
	for i := range contract.Imports().Len() {
		all = append(all, contract.Imports().Get(i).FileDescriptor)
	}
	for _, registered := range all {
		f, err := unpackDescriptor(registered)
		if err != nil {
			return nil, err
		}
		if name, prefixed := strings.CutPrefix(f.GetPackage(), healthPrefix); prefixed {
			renamePackage(f, name)
		}
		encoded, err := proto.Marshal(f)
		if err != nil {
			return nil, err
		}
		files = append(files, servedFile{f, encoded, registered})
	}
	return files, nil
})

// unpackDescriptor reads a file's descriptor from the packed copy that each of its generated messages carries.
func unpackDescriptor(registered protoreflect.FileDescriptor) (*descriptorpb.FileDescriptorProto, error) {
	kind, err := protoregistry.GlobalTypes.FindMessageByName(registered.Messages().Get(0).FullName())
	if err != nil {
		return nil, err
	}
	generated, ok := kind.Zero().Interface().(interface{ Descriptor() ([]byte, []int) })
	if !ok {
		return nil, errors.New(registered.Path() + " was generated without its descriptor")
	}
	packed, _ := generated.Descriptor()
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	encoded, err := io.ReadAll(reader)
	f := new(descriptorpb.FileDescriptorProto)
	return f, errors.Join(err, proto.Unmarshal(encoded, f))
}

// renamePackage moves a file with no nested messages to another package.
func renamePackage(f *descriptorpb.FileDescriptorProto, to string) {
	names := []*string{f.Package}
	for _, message := range f.MessageType {
		for _, member := range message.Field {
			names = append(names, member.TypeName)
		}
	}
	for _, service := range f.Service {
		for _, method := range service.Method {
			names = append(names, method.InputType, method.OutputType)
		}
	}
	from := f.GetPackage()
	for _, name := range names {
		if name != nil {
			*name = strings.Replace(*name, from, to, 1)
		}
	}
}

// rawCodec leaves messages as bytes.
type rawCodec struct{}

func (rawCodec) Name() string { return "proto" }

func (rawCodec) Marshal(message any) ([]byte, error) {
	if raw, ok := message.(*[]byte); ok {
		return *raw, nil
	}
	return binaryCodec{}.Marshal(message) // gRPC's status of a failure
}

func (rawCodec) Unmarshal(data []byte, message any) error {
	*message.(*[]byte) = bytes.Clone(data)
	return nil
}
