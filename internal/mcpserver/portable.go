package mcpserver

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// A portable id is the SDK's own, the mark of the endpoint that gave it out, and what its client said at the start,
// joined by dots. Any other endpoint can repeat that handshake, so a client need not know that its session has moved.
// Nothing in it is trusted: a made-up one gets what an initialize would.
const maxPortableID = 2 << 10

// heirs are the MCP sessions that stand in for those of earlier endpoints.
type heirs struct {
	mu sync.Mutex
	// byID has the portable ids as its keys.
	byID map[string]heir
}

// An heir has the SDK's id, and what is added to the numbers of its questions.
type heir struct {
	id     string
	offset int64
}

func (e *Endpoint) servePortable(w http.ResponseWriter, r *http.Request, methods []string) error {
	id := r.Header.Get(sessionHeader)
	if id == "" && slices.Equal(methods, []string{"initialize"}) {
		return e.initializePortable(w, r, methods)
	}
	parts := strings.SplitN(id, ".", 3)
	if len(parts) != 3 || len(id) > maxPortableID {
		return e.serve(w, r, methods)
	}
	r = r.Clone(r.Context())
	if parts[1] == e.mark {
		r.Header.Set(sessionHeader, parts[0])
		return e.serve(w, r, methods)
	}
	h, err := e.inherit(r, id, parts[2])
	if err != nil {
		return err
	}
	r.Header.Set(sessionHeader, cmp.Or(h.id, id)) // no MCP session has the latter
	shiftAnswers(r, methods, -h.offset)
	return e.serve(shiftQuestions{w, h.offset}, r, methods)
}

func (e *Endpoint) initializePortable(w http.ResponseWriter, r *http.Request, methods []string) error {
	body, _ := io.ReadAll(r.Body) // it is in memory
	r.Body = io.NopCloser(bytes.NewReader(body))
	reply := newHeldReply()
	if err := e.serve(reply, r, methods); err != nil {
		return err
	}
	maps.Copy(w.Header(), reply.header)
	if own := reply.header.Get(sessionHeader); own != "" {
		w.Header().Set(sessionHeader, own+"."+e.mark+"."+helloOf(body))
	}
	w.WriteHeader(reply.status)
	_, _ = reply.WriteTo(w) // the client has gone
	return nil
}

// helloOf keeps those parameters of an initialize that bear on later requests.
func helloOf(initialize []byte) string {
	var message struct{ Params mcp.InitializeParams }
	_ = json.Unmarshal(initialize, &message) // the SDK has refused a malformed one
	said, name, capabilities := message.Params, "", map[string]any{}
	if said.ClientInfo != nil {
		name = said.ClientInfo.Name
	}
	if showsForms(said.Capabilities) {
		capabilities["elicitation"] = struct{}{}
	}
	text, _ := json.Marshal(map[string]any{ // strings and maps encode
		"protocolVersion": fmt.Sprintf("%.20s", said.ProtocolVersion), "capabilities": capabilities,
		"clientInfo": map[string]string{"name": fmt.Sprintf("%.100s", name), "version": ""},
	})
	return base64.RawURLEncoding.EncodeToString(text)
}

// inherit shakes hands once for each id, so one that has ended here stays ended. If that fails, the heir has no id.
func (e *Endpoint) inherit(r *http.Request, id, hello string) (heir, error) {
	e.heirs.mu.Lock()
	defer e.heirs.mu.Unlock()
	if h, known := e.heirs.byID[id]; known {
		return h, nil
	}
	params, _ := base64.RawURLEncoding.DecodeString(hello) // the SDK refuses what is left of a bad one
	own, err := e.post(r, "", "initialize", `"id": 0, "params": `+string(params))
	if err != nil || own == "" {
		return heir{}, err
	}
	if _, err := e.post(r, own, "notifications/initialized", `"params": {}`); err != nil {
		return heir{}, err
	}
	if e.heirs.byID == nil || len(e.heirs.byID) >= 2*e.terms.Clients.Max {
		e.heirs.byID = map[string]heir{}
	}
	e.heirs.byID[id] = heir{own, 1<<29 + rand.Int64N(1<<30)} // some clients keep an id in 32 bits
	return e.heirs.byID[id], nil
}

// post sends a message in a client's place, and returns the id of the MCP session that it starts.
func (e *Endpoint) post(client *http.Request, id, method, fields string) (string, error) {
	r, err := http.NewRequestWithContext(client.Context(), http.MethodPost, "/", strings.NewReader(`{"jsonrpc": "2.0", "method": "`+method+`", `+fields+`}`))
	if err != nil {
		return "", err
	}
	r.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}, sessionHeader: {id}}
	if methods, _ := readMethods(r); !slices.Equal(methods, []string{method}) { // a made-up id may hold any text
		return "", nil
	}
	reply := newHeldReply()
	err = e.serve(reply, r, []string{method})
	return reply.header.Get(sessionHeader), err
}

// A heldReply is one that no client gets as it is.
type heldReply struct {
	bytes.Buffer
	header http.Header
	status int
}

func newHeldReply() *heldReply { return &heldReply{header: http.Header{}, status: http.StatusOK} }

func (h *heldReply) Header() http.Header    { return h.header }
func (h *heldReply) WriteHeader(status int) { h.status = status }
func (h *heldReply) Flush()                 {}
