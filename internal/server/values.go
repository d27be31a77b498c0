package server

import (
	"fmt"
	"io"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/mitten/mitten/internal/yamlfile"
)

// maxValues bounds the elements of all the arrays and objects in a request. Each
// takes two bytes to send and hundreds to hold, so they are counted before any is decoded.
const maxValues = 200_000

var (
	errManyValues     = fmt.Errorf("the request holds more than %d values; send bulk data as a string, or with UploadFile", maxValues)
	errManyJSONValues = status(connect.CodeInvalidArgument, "%v", errManyValues)
)

func tooManyValues[T string | []byte](json T) bool { return yamlfile.CountValues(json) > maxValues }

// countedBody fails once the JSON that it has passed on holds too many values.
type countedBody struct {
	io.ReadCloser
	yamlfile.Counter
}

func (b *countedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	for _, c := range p[:n] {
		b.Add(c)
	}
	if b.Values > maxValues {
		return 0, errManyJSONValues
	}
	return n, err
}

// countElements counts those of the lists and maps in an encoded message. What
// is malformed or too deep it leaves to the decoder, which refuses it there.
func countElements(data []byte, message protoreflect.MessageDescriptor, depth int) (count int) {
	for len(data) > 0 && depth > 0 && count <= maxValues {
		number, kind, size := protowire.ConsumeField(data)
		if size < 0 {
			break
		}
		if field := message.Fields().ByNumber(number); field != nil {
			if field.Cardinality() == protoreflect.Repeated {
				count++
			}
			if field.Message() != nil && kind == protowire.BytesType {
				_, _, tag := protowire.ConsumeTag(data)
				inner, _ := protowire.ConsumeBytes(data[tag:])
				count += countElements(inner, field.Message(), depth-1)
			}
		}
		data = data[size:]
	}
	return count
}
