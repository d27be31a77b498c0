package cluster

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/mitten/mitten/internal/server/api"
)

// answeredAnywhere are the RPCs that need no session, and so only the database or the object store.
var answeredAnywhere = []string{
	"GetIdentity", "RepairHistory", "GetReview", "ListAuditRecords", "CreateToken", "ListTokens", "RevokeToken",
	"ListApprovals", "WatchApprovals", "GetApproval", "SettleApproval", "ListCheckpoints", "DeleteCheckpoint", "ExportCheckpoint", "ImportCheckpoint",
	// These two do turn to other replicas, and have tests of their own.
	"CreateSession", "ListSessions",
}

// forwardedRPCs have a request for the session $S, and what the answer must hold. They run in this order.
var forwardedRPCs = []struct{ method, request, want string }{
	{"GetSession", `{"session": "$S"}`, "$S"},
	{"RenewSession", `{"session": "$S", "ttl": "3600s"}`, "expires"},
	{"ListTools", `{"session": "$S"}`, "system:shell"},
	{"CallTool", `{"session": "$S", "tool": "system:shell", "arguments": {"command": "echo canary > a"}}`, `"created":1`},
	{"StreamCall", `{"call": {"session": "$S", "tool": "system:shell", "arguments": {"command": "cat a"}}}`, "canary"},
	{"Dispatch", `{"session": "$S", "format": "anthropic", "reply_json": "{\"role\": \"assistant\", \"content\": [{\"type\": \"tool_use\", \"id\": \"1\", \"name\": \"fs_read_file\", \"input\": {\"path\": \"a\"}}]}"}`, "canary"},
	{"CancelCall", `{"session": "$S", "id": "none"}`, "{}"},
	{"UploadFile", `{"session": "$S", "path": "b", "data": "Y2FuYXJ5"}`, `"ok":true`},
	{"MakeFolder", `{"session": "$S", "path": "d"}`, `"ok":true`},
	{"MoveFile", `{"session": "$S", "path": "b", "to": "d/moved"}`, `"ok":true`},
	{"StatFile", `{"session": "$S", "path": "d/moved"}`, `"ok":true`},
	{"ListFolder", `{"session": "$S", "path": "d"}`, "moved"},
	{"DownloadFile", `{"session": "$S", "path": "d/moved"}`, "Y2FuYXJ5"},
	{"Exec", `{"session": "$S", "argv": ["cat", "d/moved"]}`, "Y2FuYXJ5"},
	{"WriteStdin", `{"session": "$S", "exec": "none"}`, "noprogramruns"},
	{"SignalExec", `{"session": "$S", "exec": "none", "signal": "SIGTERM"}`, "noprogramruns"},
	{"StopProcess", `{"session": "$S", "process": "none"}`, "hasnoprocess"},
	{"ListHistory", `{"session": "$S"}`, "d/moved"},
	{"GetDiff", `{"session": "$S"}`, "moved"},
	{"Undo", `{"session": "$S"}`, `"ok":true`},
	{"CreateCheckpoint", `{"session": "$S", "name": "kept"}`, "kept"},
	{"RestoreSession", `{"session": "$S", "checkpoint": "kept"}`, "$S"},
	{"ForkSession", `{"session": "$S", "name": "twin"}`, "twin"},
	{"PreviewClose", `{"session": "$S"}`, "workspace"},
	{"CloseSession", `{"session": "$S"}`, "{}"},
}

var forwardService = api.File_mitten_v1_mitten_proto.Services().Get(0)

func TestEveryRPCIsForwardedOrNeedsNoSession(t *testing.T) {
	known := slices.Clone(answeredAnywhere)
	for _, rpc := range forwardedRPCs {
		known = append(known, rpc.method)
	}
	for i := range forwardService.Methods().Len() {
		if name := string(forwardService.Methods().Get(i).Name()); !slices.Contains(known, name) {
			t.Errorf("add %s to forwardedRPCs, or to answeredAnywhere if no replica's memory or volume bears on it", name)
		}
	}
}

// invoke calls any method over gRPC, and returns its messages and its error as text with no spaces.
func (t forwardCheck) invoke(web connect.HTTPClient, address, name, request string) string {
	t.Helper()
	method := forwardService.Methods().ByName(protoreflect.Name(name))
	in := dynamicpb.NewMessage(method.Input())
	t.ok(protojson.Unmarshal([]byte(request), in))
	client := connect.NewClient[dynamicpb.Message, dynamicpb.Message](web, address+"/"+api.MittenServiceName+"/"+name, connect.WithGRPC(),
		connect.WithResponseInitializer(func(_ connect.Spec, out any) error {
			*out.(*dynamicpb.Message) = *dynamicpb.NewMessage(method.Output())
			return nil
		}))
	stream, err := client.CallServerStream(t.Context(), connect.NewRequest(in)) // on the wire, every kind looks like this one
	t.ok(err)
	defer stream.Close()
	var all strings.Builder
	for stream.Receive() {
		all.WriteString(protojson.Format(stream.Msg()))
	}
	if err := stream.Err(); err != nil && !errors.Is(err, io.EOF) {
		fmt.Fprint(&all, err)
	}
	return strings.Join(strings.Fields(all.String()), "")
}

func (r *forwardRig) testEveryRPC(t forwardCheck) {
	id, ada, eve := r.session(t, r.owner, ""), r.front.Client(r.ada), r.front.Client(r.eve)
	for _, rpc := range forwardedRPCs {
		request := strings.ReplaceAll(rpc.request, "$S", id)
		if got := t.invoke(eve, r.front.URL, rpc.method, request); !strings.HasPrefix(got, "not_found:thereisnosession") {
			t.Errorf("another user's %s gives %.300s", rpc.method, got)
		}
		if got, want := t.invoke(ada, r.front.URL, rpc.method, request), strings.ReplaceAll(rpc.want, "$S", id); !strings.Contains(got, want) {
			t.Errorf("%s gives %.300s, want %s in it", rpc.method, got, want)
		}
	}
	// A route that the front remembers outlasts no session.
	t.has(t.fetch(http.MethodPost, r.front.URL+api.MittenServiceGetSessionProcedure, r.ada, `{"session": "`+id+`"}`, "Content-Type", "application/json"), "404")
}
