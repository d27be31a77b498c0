package server

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"path"
	"sync"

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
	u.exporting.Store(&c.Base, true)
	defer func() {
		unhold()
		u.exporting.Delete(&c.Base)
		s.Runtime.CollectSoon() // it may have been deleted meanwhile
		u.noteFreed()
	}()
	if err := s.checkHidden(ctx, c); err != nil {
		return err
	}
	if err := s.recordEvent(ctx, "checkpoint:export", map[string]string{"checkpoint": c.ID, "name": c.Name}, nil); err != nil {
		return s.failure(err)
	}
	out := bufio.NewWriterSize(writerFunc(func(p []byte) error { return stream.Send(&api.ExportCheckpointResponse{Data: p}) }), 256<<10)
	if err := s.checkpoints.Export(ctx, c, out); err != nil {
		return s.checkpointFailure(err)
	}
	return out.Flush()
}

// checkHidden refuses to export an image in which the operator hides something.
func (s *Server) checkHidden(ctx context.Context, c checkpoint.Checkpoint) error {
	var paths []string
	for _, entry := range s.Config.Policy.HiddenPaths {
		if s.shared() && path.IsAbs(entry.Path) {
			paths = append(paths, path.Clean(entry.Path))
		}
	}
	found, err := s.checkpoints.ImageHas(ctx, c.Base, paths)
	if found {
		return status(connect.CodePermissionDenied, "an export would show every file of the image, and policy.hidden_paths hides some")
	}
	return s.checkpointFailure(err)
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
		in := &importReader{stream: stream, rest: stream.Msg().Data}
		defer in.close()
		return s.checkpoints.Import(ctx, in, o)
	})
	err = s.checkpointFailure(err)
	_ = s.recordEvent(ctx, "checkpoint:import", map[string]string{"checkpoint": made.ID, "name": made.Name, "image": made.Base.Image}, err) // it logs a failure
	return &api.ImportCheckpointResponse{Checkpoint: checkpointOf(made)}, err
}

type importReader struct {
	mu     sync.Mutex
	stream *connect.ClientStream[api.ImportCheckpointRequest]
	rest   []byte
}

// close waits for a read that has outlasted the import. net/http panics at one that outlasts the handler.
func (r *importReader) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stream = nil
}

func (r *importReader) Read(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.rest) == 0 {
		if r.stream == nil {
			return 0, io.ErrClosedPipe
		} else if !r.stream.Receive() {
			return 0, cmp.Or(r.stream.Err(), io.EOF)
		}
		r.rest = r.stream.Msg().Data
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}
