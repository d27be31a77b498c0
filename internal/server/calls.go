package server

import (
	"context"
	"encoding/json"
	"strings"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/mitten/mitten/internal/modelapi"
	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/tool"
)

// ListTools waits until custom tools and MCP servers have loaded.
func (s *Server) ListTools(ctx context.Context, r *api.ListToolsRequest) (*api.ListToolsResponse, error) {
	_, running, err := s.use(ctx, r.Session)
	if err == nil {
		err = running.Ready(ctx)
	}
	if err != nil {
		return nil, err
	}
	if r.Format != "" {
		definitions, err := running.ToolDefinitions(ctx, r.Format, r.Patterns, int(r.Max), r.VendorTools)
		return &api.ListToolsResponse{DefinitionsJson: text(string(definitions))}, s.failure(err)
	}
	if len(r.Patterns) > 0 || r.Max != 0 || r.VendorTools {
		return nil, status(connect.CodeInvalidArgument, "vendor_tools, patterns and max need a format")
	}
	list := new(api.ListToolsResponse)
	for _, t := range running.Tools() {
		list.Tools = append(list.Tools, &api.Tool{
			Name: text(t.Name), AdvertisedName: t.Advertised, Description: text(t.Description),
			ParametersJson: text(string(t.Parameters)), ReadOnly: t.ReadOnly, Unavailable: text(t.Unavailable),
		})
	}
	return list, nil
}

// CallTool carries out one call.
func (s *Server) CallTool(ctx context.Context, r *api.CallToolRequest) (*api.CallToolResponse, error) {
	result, err := s.call(ctx, r, nil)
	return &api.CallToolResponse{Result: result}, err
}

// StreamCall is CallTool with news on the way.
func (s *Server) StreamCall(ctx context.Context, r *api.StreamCallRequest, stream *connect.ServerStream[api.StreamCallResponse]) error {
	// A client that has gone ends ctx, and with it the call.
	result, err := s.call(ctx, r.Call, func(news *api.StreamCallResponse) { _ = stream.Send(news) })
	if err != nil {
		return err
	}
	return stream.Send(&api.StreamCallResponse{Event: &api.StreamCallResponse_Result{Result: result}})
}

func (s *Server) call(ctx context.Context, r *api.CallToolRequest, listen func(*api.StreamCallResponse)) (*api.Result, error) {
	if s.shared() && tooManyValues(r.GetArgumentsJson()) {
		return nil, errManyJSONValues
	}
	args, err := argumentsOf(r)
	if err != nil {
		return nil, err
	}
	one, running, err := s.useFor(ctx, r.Session, r.Tool)
	if err != nil {
		return nil, err
	}
	reply, err := s.once(ctx, one, &order{
		id: r.Id, detach: r.Detach, content: []string{"call", r.Tool, args}, listen: listen,
		run: func(ctx context.Context, f *inflightCall) (*api.Dispatched, error) {
			o := s.callOptions(ctx, r.WaitForApproval, f)
			if listen != nil {
				ctx, o.Listen = tool.WithProgress(ctx, f.progress), f.output
			}
			result := running.Call(ctx, r.Tool, []byte(args), o)
			return &api.Dispatched{Results: []*api.Result{resultOf(result)}}, nil
		},
	})
	if err != nil {
		return nil, err
	}
	result := reply.Results[0]
	// What no Value can hold, such as a repeated key, stays in output_json.
	if output := new(structpb.Value); r.ArgumentsJson == "" && !tooManyValues(result.OutputJson) && protojson.Unmarshal([]byte(result.OutputJson), output) == nil {
		result = proto.CloneOf(result) // other requests may share it
		result.Output, result.OutputJson = output, ""
	}
	return result, nil
}

func argumentsOf(r *api.CallToolRequest) (string, error) {
	switch {
	case r.GetTool() == "":
		return "", status(connect.CodeInvalidArgument, "name the tool to call; ListTools lists them")
	case r.Arguments == nil:
		return r.ArgumentsJson, nil
	case r.ArgumentsJson != "":
		return "", status(connect.CodeInvalidArgument, "give arguments or arguments_json, not both")
	}
	args, err := json.Marshal(r.Arguments.AsMap())
	return string(args), err
}

func (f *inflightCall) progress(p tool.Progress) {
	f.emit(&api.StreamCallResponse{Event: &api.StreamCallResponse_Progress{Progress: &api.Progress{Done: p.Done, Total: p.Total, Message: text(p.Message)}}})
}

func (f *inflightCall) output(stream string, data []byte) {
	if stream == "stderr" {
		f.emit(&api.StreamCallResponse{Event: &api.StreamCallResponse_Stderr{Stderr: data}})
	} else {
		f.emit(&api.StreamCallResponse{Event: &api.StreamCallResponse_Stdout{Stdout: data}})
	}
}

func resultOf(r tool.Result) *api.Result {
	out := &api.Result{
		Id: r.ID, Tool: text(r.Tool), Ok: r.OK, OutputJson: text(string(r.Output)),
		Text: text(r.Text()), ContentJson: text(string(r.Content)), Notice: r.Notice,
	}
	if c := r.Changes; c != nil {
		out.Changes = &api.Changes{Created: int32(c.Created), Modified: int32(c.Modified), Deleted: int32(c.Deleted), Paths: texts(c.Paths), Note: text(c.Note)}
	}
	if e := r.Error; e != nil {
		out.Error = &api.Error{Code: text(string(e.Code)), Message: text(e.Message), Hint: text(e.Hint), ApprovalId: text(e.ApprovalID), Errno: unix.ErrnoName(e.Errno)}
	}
	return out
}

// Dispatch runs the calls in a model's reply.
func (s *Server) Dispatch(ctx context.Context, r *api.DispatchRequest, stream *connect.ServerStream[api.DispatchResponse]) error {
	// Some vendors put a call's JSON inside a string, so there every comma counts, in either spelling.
	if s.shared() && (tooManyValues(r.ReplyJson) || strings.Count(r.ReplyJson, ",")+strings.Count(r.ReplyJson, `\u002`) > maxValues) {
		return errManyJSONValues
	}
	one, running, err := s.useFor(ctx, r.Session, "dispatch")
	if err != nil {
		return err
	}
	reply, err := s.once(ctx, one, &order{
		id: r.Id, detach: r.Detach, content: []string{"dispatch", r.Format, r.ReplyJson},
		listen: func(news *api.StreamCallResponse) {
			_ = stream.Send(&api.DispatchResponse{Event: &api.DispatchResponse_Approval{Approval: news.GetApproval()}})
		},
		run: func(ctx context.Context, f *inflightCall) (*api.Dispatched, error) {
			done, err := running.Dispatch(ctx, r.Format, []byte(r.ReplyJson), s.callOptions(ctx, r.WaitForApproval, f))
			if err != nil {
				return nil, s.failure(err)
			}
			messages, _ := json.Marshal(append([]json.RawMessage{}, done.Messages...)) // each is JSON already
			reply := &api.Dispatched{Format: done.Format, MessagesJson: text(string(messages))}
			for _, result := range done.Results {
				reply.Results = append(reply.Results, resultOf(result))
			}
			return reply, nil
		},
	})
	if err != nil {
		return err
	}
	return stream.Send(&api.DispatchResponse{Event: &api.DispatchResponse_Done{Done: reply}})
}

// RepairHistory makes a conversation fit to send again.
func (s *Server) RepairHistory(_ context.Context, r *api.RepairHistoryRequest) (*api.RepairHistoryResponse, error) {
	if s.shared() && tooManyValues(r.HistoryJson) {
		return nil, errManyJSONValues
	}
	history, err := modelapi.Repair(r.Format, []byte(r.HistoryJson))
	return &api.RepairHistoryResponse{HistoryJson: text(string(history))}, s.failure(err)
}
