package server

import (
	"cmp"
	"context"
	"io"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/tool"
)

// UploadFile takes a file, or a folder's archive.
func (s *Server) UploadFile(ctx context.Context, stream *connect.ClientStream[api.UploadFileRequest]) (*api.UploadFileResponse, error) {
	if !stream.Receive() {
		return nil, cmp.Or(stream.Err(), status(connect.CodeInvalidArgument, "send at least one message, with the path"))
	}
	result, err := s.upload(ctx, stream.Msg(), s.callOptions(ctx, false, nil), func() ([]byte, error) {
		if !stream.Receive() {
			return nil, cmp.Or(stream.Err(), io.EOF)
		}
		return stream.Msg().Data, nil
	})
	return &api.UploadFileResponse{Result: resultOf(result)}, err
}

// upload gathers all that next gives up to io.EOF first, so a stream that breaks off changes nothing.
func (s *Server) upload(ctx context.Context, first *api.UploadFileRequest, o session.CallOptions, next func() ([]byte, error)) (result tool.Result, _ error) {
	one, running, err := s.useFor(ctx, first.Session, "fs:upload")
	if err != nil {
		return result, err
	}
	spool, err := running.Spool()
	if err != nil {
		return result, s.failure(err)
	}
	defer spool.Close()

	u, size := one.user, int64(0)
	defer func() { u.disk.arriving.Add(-size) }()
	var end error
	for data := first.Data; ; data, end = next() {
		size += int64(len(data))
		u.disk.arriving.Add(int64(len(data)))
		if err := u.checkUpload(); err != nil {
			return result, err
		}
		if _, err := spool.Write(data); err != nil {
			return result, s.failure(err)
		}
		if end == io.EOF { //nolint:errorlint // an error that wraps it is a stream cut short
			break
		} else if end != nil {
			return result, end
		}
	}
	content := io.NewSectionReader(spool, 0, size)
	if first.Folder {
		result = running.UploadFolder(ctx, first.Path, content, o)
	} else {
		result = running.Upload(ctx, first.Path, content, o)
	}
	if result.OK && one.record.Folder == "" {
		u.disk.guessed.Add(size)
		u.watchDisk()
	}
	return result, nil
}

// DownloadFile sends a file, or a folder's archive, as it is read.
func (s *Server) DownloadFile(ctx context.Context, r *api.DownloadFileRequest, stream *connect.ServerStream[api.DownloadFileResponse]) error {
	out := &sender[api.DownloadFileResponse]{stream: stream}
	result, err := s.download(ctx, r, func(p []byte) error {
		return out.send(&api.DownloadFileResponse{Event: &api.DownloadFileResponse_Data{Data: p}})
	})
	if err != nil {
		return err
	}
	return out.finish(&api.DownloadFileResponse{Event: &api.DownloadFileResponse_Result{Result: resultOf(result)}})
}

func (s *Server) download(ctx context.Context, r *api.DownloadFileRequest, to writerFunc) (tool.Result, error) {
	_, running, err := s.useFor(ctx, r.Session, "fs:download")
	if err != nil {
		return tool.Result{}, err
	}
	if r.Folder {
		return running.DownloadFolder(ctx, r.Path, to, s.callOptions(ctx, false, nil)), nil
	}
	return running.Download(ctx, r.Path, to, s.callOptions(ctx, false, nil)), nil
}

// onPath makes one call on a path.
func (s *Server) onPath(ctx context.Context, ref, name, path string, call func(*session.Session, context.Context, string, session.CallOptions) tool.Result) (*api.Result, error) {
	_, running, err := s.useFor(ctx, ref, name)
	if err != nil {
		return nil, err
	}
	return resultOf(call(running, ctx, path, s.callOptions(ctx, false, nil))), nil
}

// StatFile describes a file.
func (s *Server) StatFile(ctx context.Context, r *api.StatFileRequest) (*api.StatFileResponse, error) {
	result, err := s.onPath(ctx, r.Session, "fs:stat", r.Path, (*session.Session).Stat)
	return &api.StatFileResponse{Result: result}, err
}

// ListFolder describes a folder's entries.
func (s *Server) ListFolder(ctx context.Context, r *api.ListFolderRequest) (*api.ListFolderResponse, error) {
	result, err := s.onPath(ctx, r.Session, "fs:list", r.Path, (*session.Session).List)
	return &api.ListFolderResponse{Result: result}, err
}

// MakeFolder makes a folder.
func (s *Server) MakeFolder(ctx context.Context, r *api.MakeFolderRequest) (*api.MakeFolderResponse, error) {
	result, err := s.onPath(ctx, r.Session, "fs:mkdir", r.Path, (*session.Session).Mkdir)
	return &api.MakeFolderResponse{Result: result}, err
}

// MoveFile renames a file.
func (s *Server) MoveFile(ctx context.Context, r *api.MoveFileRequest) (*api.MoveFileResponse, error) {
	_, running, err := s.useFor(ctx, r.Session, "fs:move")
	if err != nil {
		return nil, err
	}
	return &api.MoveFileResponse{Result: resultOf(running.Move(ctx, r.Path, r.To, s.callOptions(ctx, false, nil)))}, nil
}
