package yamlfile

import (
	"bytes"
	"encoding/json"
)

// JSON is json.Marshal that leaves <, > and & alone, for a reader who takes the text as it is.
func JSON(value any) (json.RawMessage, error) {
	var buffer bytes.Buffer
	encoder := json.NewEncoder(&buffer)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(buffer.Bytes(), []byte("\n")), err
}

// FromJSON keeps numbers exact. It returns nil for what is not JSON.
func FromJSON(data json.RawMessage) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	_ = decoder.Decode(&value)
	return value
}

// A Counter sizes JSON up before it is decoded. The text may come in pieces, and need not be valid.
type Counter struct {
	// Values counts the elements of arrays and objects, and an empty one as one. Depth counts those that are open.
	Values, Depth   int
	quoted, escaped bool
}

// Add takes the next byte.
func (c *Counter) Add(b byte) {
	switch {
	case c.escaped:
		c.escaped = false
	case b == '"':
		c.quoted = !c.quoted
	case c.quoted:
		c.escaped = b == '\\'
	case b == ',':
		c.Values++
	case b == '[' || b == '{':
		c.Values, c.Depth = c.Values+1, c.Depth+1
	case b == ']' || b == '}':
		c.Depth--
	}
}

// CountValues returns a Counter's Values for a whole text.
func CountValues[T ~string | ~[]byte](text T) int {
	var c Counter
	for i := range len(text) {
		c.Add(text[i])
	}
	return c.Values
}
