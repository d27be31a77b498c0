package server

import (
	"bufio"
	"cmp"
	"context"
	"io"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/image/checkpoint"
	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/tool"
)

// ExportCheckpoint sends one of the caller's, once the trail says so.
func (s *Server) ExportCheckpoint(ctx context.Context, r *api.ExportCheckpointRequest, stream *connect.ServerStream[api.ExportCheckpointResponse]) error {
	u := callerOf(ctx).user
	c, err := s.catalog(ctx).Find(u.name, r.Checkpoint)
	if err != nil {
		return s.checkpointFailure(err)
	}
	if err := s.Runtime.Unrestricted("fs:read_file", u.name); err != nil && s.shared() {
		return status(connect.CodePermissionDenied, "an export would show every file, and %v", err)
	}
	release, err := u.admit(ctx, "", tool.Entry{Tool: tool.Tool{ReadOnly: true}}, false)
	if err != nil {
		return s.checkpointFailure(err)
	}
	defer release()
	unhold, err := s.catalog(ctx).Hold(c)
	if err != nil {
		return s.checkpointFailure(err)
	}
	defer unhold()
	if err := s.recordEvent(ctx, "checkpoint:export", map[string]string{"checkpoint": c.ID, "name": c.Name}, nil); err != nil {
		return s.failure(err)
	}
	out := bufio.NewWriterSize(writerFunc(func(p []byte) error { return stream.Send(&api.ExportCheckpointResponse{Data: p}) }), 256<<10)
	if err := s.checkpoints.Export(ctx, c, out); err != nil {
		return s.checkpointFailure(err)
	}
	return out.Flush()
}

// ImportCheckpoint unpacks an exported file as it arrives.
func (s *Server) ImportCheckpoint(ctx context.Context, stream *connect.ClientStream[api.ImportCheckpointRequest]) (*api.ImportCheckpointResponse, error) {
	if !stream.Receive() {
		return nil, cmp.Or(stream.Err(), status(connect.CodeInvalidArgument, "send at least one message, with the start of the file"))
	}
	u := callerOf(ctx).user
	if err := s.Runtime.Unrestricted("fs:write_file", u.name); err != nil && s.shared() {
		return nil, status(connect.CodePermissionDenied, "an import could hold any file, and %v", err)
	}
	// One at a time, or each could take all of the user's room.
	select {
	case u.importing <- struct{}{}:
		defer func() { <-u.importing }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	o := checkpoint.ImportOptions{User: u.name, Name: stream.Msg().Name, Allow: s.allowSystem, Into: s.catalog(ctx)}
	made, err := u.addCheckpoint(ctx, "", func() (checkpoint.Checkpoint, error) {
		if s.shared() {
			u.measureDisk()
			now := s.space()
			o.Room = max(min(u.room(), max(now.free-now.reserve, now.slack())), 1)
			defer u.measureDisk() // it may have brought its image
		}
		return s.checkpoints.Import(ctx, &importReader{stream, stream.Msg().Data}, o)
	})
	err = s.checkpointFailure(err)
	_ = s.recordEvent(ctx, "checkpoint:import", map[string]string{"checkpoint": made.ID, "name": made.Name, "image": made.Base.Image}, err) // it logs a failure
	return &api.ImportCheckpointResponse{Checkpoint: checkpointOf(made)}, err
}

type importReader struct {
	stream *connect.ClientStream[api.ImportCheckpointRequest]
	rest   []byte
}

func (r *importReader) Read(p []byte) (int, error) {
	for len(r.rest) == 0 {
		if !r.stream.Receive() {
			return 0, cmp.Or(r.stream.Err(), io.EOF)
		}
		r.rest = r.stream.Msg().Data
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}
