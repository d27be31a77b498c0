package e2b

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"math"
	"net/http"
	"slices"
	"strings"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/tools/repl"
	"github.com/mitten/mitten/tool"
)

// A context's id is its name in the REPL, where each language's own context has the language's name.
func routeInterpreter(mux *http.ServeMux) {
	mux.HandleFunc("POST /execute", execute)
	for pattern, handle := range map[string]func(*sandbox, *http.Request) (any, error){
		"GET /contexts":               listContexts,
		"POST /contexts":              createContext,
		"DELETE /contexts/{id}":       resetContext,
		"POST /contexts/{id}/restart": resetContext,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if body, err := handle(sandboxOf(r.Context()), r); err != nil {
				fail(w, r, err)
			} else {
				reply(w, http.StatusOK, body)
			}
		})
	}
}

type codeContext struct {
	ID       string `json:"id"`
	Language string `json:"language"`
	Cwd      string `json:"cwd"`
}

func codeContextOf(c repl.Context) codeContext {
	if c.Language == "node" {
		c.Language = "javascript"
	}
	return codeContext{ID: c.Name, Language: c.Language, Cwd: c.Cwd}
}

// replLanguage returns the REPL's name for one of E2B's languages.
func replLanguage(name string) (string, error) {
	switch strings.ToLower(name) {
	case "", "python":
		return "python", nil
	case "javascript", "js":
		return "node", nil
	}
	return "", unsupported("the language %.40q here, only python and javascript, and bash without a context", name)
}

func (sb *sandbox) callTool(ctx context.Context, name string, args map[string]any, listen func(string, []byte)) tool.Result {
	encoded, _ := json.Marshal(args) // plain data always encodes
	options := sb.options
	options.Listen = listen
	return sb.session.Call(ctx, name, encoded, options)
}

func (sb *sandbox) contexts(ctx context.Context) ([]repl.Context, error) {
	var listing repl.Listing
	result := sb.callTool(ctx, "repl:list", map[string]any{}, nil)
	if err := errorOf(result); err != nil {
		return nil, err
	}
	err := json.Unmarshal(result.Output, &listing)
	return listing.Contexts, err
}

func listContexts(sb *sandbox, r *http.Request) (any, error) {
	all, err := sb.contexts(r.Context())
	listed := []codeContext{}
	for _, c := range all {
		listed = append(listed, codeContextOf(c))
	}
	return listed, err
}

func createContext(sb *sandbox, r *http.Request) (any, error) {
	var in struct{ Language, Cwd string }
	if err := decode(r, &in); err != nil {
		return nil, err
	}
	language, err := replLanguage(in.Language)
	if err != nil {
		return nil, err
	}
	c := repl.Context{Name: strings.ToLower(rand.Text()), Language: language, Cwd: resolve(in.Cwd)}
	result := sb.callTool(r.Context(), "repl:run", map[string]any{"language": language, "context": c.Name, "cwd": c.Cwd, "code": ""}, nil)
	return codeContextOf(c), errorOf(result)
}

func resetContext(sb *sandbox, r *http.Request) (any, error) {
	args := map[string]any{"context": r.PathValue("id"), "remove": r.Method == http.MethodDelete}
	return nil, errorOf(sb.callTool(r.Context(), "repl:reset", args, nil))
}

type executeRequest struct {
	Code      string            `json:"code"`
	ContextID string            `json:"context_id"`
	Language  string            `json:"language"`
	EnvVars   map[string]string `json:"env_vars"`
}

// call returns the tool that runs the request, and its arguments.
func (in executeRequest) call(ctx context.Context, sb *sandbox) (name string, args map[string]any, err error) {
	// The SDKs keep the time themselves, and go away when it is up.
	args = map[string]any{"timeout_seconds": cmp.Or(sb.session.MaxTimeout(), math.MaxInt64).Seconds()}
	if len(in.EnvVars) > 0 {
		args["env"] = in.EnvVars
	}
	if in.ContextID != "" && in.Language != "" {
		return "", nil, status(connect.CodeInvalidArgument, "give context_id or language, not both")
	}
	if strings.EqualFold(in.Language, "bash") {
		args["command"], args["keep_state"] = cmp.Or(strings.TrimSpace(in.Code), ":"), true
		return "system:shell", args, nil
	}
	args["code"], args["rich"] = in.Code, true
	if in.ContextID == "" {
		args["language"], err = replLanguage(in.Language)
		return "repl:run", args, err
	}
	all, err := sb.contexts(ctx)
	at := slices.IndexFunc(all, func(c repl.Context) bool { return c.Name == in.ContextID })
	if at < 0 {
		return "", nil, cmp.Or(err, status(connect.CodeNotFound, "the context %.80q was not found; none outlasts a pause or a restart of the server", in.ContextID))
	}
	args["language"], args["context"] = all[at].Language, in.ContextID
	return "repl:run", args, nil
}

func execute(w http.ResponseWriter, r *http.Request) {
	ctx, sb := r.Context(), sandboxOf(r.Context())
	var in executeRequest
	if err := decode(r, &in); err != nil {
		fail(w, r, err)
		return
	}
	_, _ = io.Copy(io.Discard, r.Body) // only after the body's end does the server notice a client that goes away
	name, args, err := in.call(ctx, sb)
	if err != nil {
		fail(w, r, err)
		return
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	lines := startLines(w, stop)
	result := sb.callTool(ctx, name, args, lines.print)
	lines.endLogs()
	select {
	case <-sb.session.Done():
		if !result.OK {
			panic(http.ErrAbortHandler) // a broken reply makes the SDKs ask whether the sandbox still runs
		}
	default:
	}
	lines.finish(result)
}
