package server

import (
	"context"
	"io"
	"os"
	"sync"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/server/api"
)

// UploadFile gathers the whole stream first, so one that breaks off changes nothing.
func (s *Server) UploadFile(ctx context.Context, stream *connect.ClientStream[api.UploadFileRequest]) (*api.UploadFileResponse, error) {
	if !stream.Receive() {
		if err := stream.Err(); err != nil {
			return nil, err
		}
		return nil, status(connect.CodeInvalidArgument, "send at least one message, with the path")
	}
	path := stream.Msg().Path
	one, running, err := s.useFor(ctx, stream.Msg().Session, "fs:upload")
	if err != nil {
		return nil, err
	}
	spool, err := os.CreateTemp(s.State, "upload-")
	if err != nil {
		return nil, s.failure(err)
	}
	defer spool.Close()
	_ = os.Remove(spool.Name()) // it then goes with its descriptor, whatever becomes of the server

	u, size := one.user, int64(0)
	defer func() { u.disk.arriving.Add(-size) }()
	for more := true; more; more = stream.Receive() {
		data := stream.Msg().Data
		size += int64(len(data))
		u.disk.arriving.Add(int64(len(data)))
		if err := u.checkUpload(); err != nil {
			return nil, err
		}
		if _, err := spool.Write(data); err != nil {
			return nil, s.failure(err)
		}
	}
	if err := stream.Err(); err != nil {
		return nil, err
	}
	result := running.Upload(ctx, path, io.NewSectionReader(spool, 0, size), s.callOptions(ctx, false, nil))
	if result.OK && one.record.Folder == "" {
		u.disk.guessed.Add(size)
		u.watchDisk()
	}
	return &api.UploadFileResponse{Result: resultOf(result)}, nil
}

// DownloadFile sends a file as it is read.
func (s *Server) DownloadFile(ctx context.Context, r *api.DownloadFileRequest, stream *connect.ServerStream[api.DownloadFileResponse]) error {
	_, running, err := s.useFor(ctx, r.Session, "fs:download")
	if err != nil {
		return err
	}
	out := &download{stream: stream}
	result := running.Download(ctx, r.Path, out, s.callOptions(ctx, false, nil))
	// A call that was cut off may have left its writer running.
	out.mu.Lock()
	defer out.mu.Unlock()
	out.stream = nil
	return stream.Send(&api.DownloadFileResponse{Event: &api.DownloadFileResponse_Result{Result: resultOf(result)}})
}

type download struct {
	mu     sync.Mutex
	stream *connect.ServerStream[api.DownloadFileResponse]
}

func (d *download) Write(p []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.stream == nil:
		return 0, io.ErrClosedPipe
	case len(p) == 0:
		return 0, nil
	}
	return len(p), d.stream.Send(&api.DownloadFileResponse{Event: &api.DownloadFileResponse_Data{Data: p}})
}
