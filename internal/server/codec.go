package server

import (
	"bytes"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// maxDepth bounds how deeply the JSON in a request nests.
const maxDepth = 100

// binaryCodec and jsonCodec replace connect's own, which take any depth and
// number of values, and pass over a mistyped field in silence.
type (
	binaryCodec struct{}
	jsonCodec   string
)

func (binaryCodec) Name() string { return "proto" }

func (binaryCodec) Marshal(message any) ([]byte, error) {
	return proto.Marshal(message.(proto.Message))
}

// MarshalAppend lets connect reuse a buffer. Without it, connect pools each
// message and takes none back, so memory grows with the length of a stream.
func (binaryCodec) MarshalAppend(buffer []byte, message any) ([]byte, error) {
	return proto.MarshalOptions{}.MarshalAppend(buffer, message.(proto.Message))
}

func (binaryCodec) Unmarshal(data []byte, message any) error {
	// A level of a Struct is a map's entry, a Value and the next Struct.
	const depth = 3 * maxDepth
	into := message.(proto.Message)
	// The decoder counts no level for a map's entry.
	if countElements(data, into.ProtoReflect().Descriptor(), 2*depth) > maxValues {
		return errManyValues
	}
	return proto.UnmarshalOptions{RecursionLimit: depth}.Unmarshal(data, into)
}

func (c jsonCodec) Name() string { return string(c) }

func (c jsonCodec) Marshal(message any) ([]byte, error) { return c.MarshalAppend(nil, message) }

func (jsonCodec) MarshalAppend(buffer []byte, message any) ([]byte, error) {
	return protojson.MarshalOptions{EmitDefaultValues: true}.MarshalAppend(buffer, message.(proto.Message))
}

func (jsonCodec) Unmarshal(data []byte, message any) error {
	if data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff"))); len(data) == 0 {
		return nil
	}
	if tooManyValues(data) {
		return errManyValues
	}
	return protojson.UnmarshalOptions{RecursionLimit: maxDepth}.Unmarshal(data, message.(proto.Message))
}
