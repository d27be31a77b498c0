package server

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"syscall"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/tool"
)

const filesPath = "/files/"

// keepFilePath escapes the slashes of a file's path. The mux would otherwise
// clean it, and so redirect /files/s//etc/x to another file, etc/x.
func keepFilePath(r *http.Request) {
	rest, ok := strings.CutPrefix(r.URL.Path, filesPath)
	if session, file, _ := strings.Cut(rest, "/"); ok && file != "" {
		kept := *r.URL
		kept.RawPath = filesPath + url.PathEscape(session) + "/" + strings.ReplaceAll(url.PathEscape(file), ".", "%2E")
		r.URL = &kept
	}
}

func (s *Server) putFile(w http.ResponseWriter, r *http.Request) {
	first := &api.UploadFileRequest{Session: r.PathValue("session"), Path: r.PathValue("path"), Folder: r.URL.Query().Get("folder") == "true"}
	result, err := s.upload(r.Context(), first, s.callOptions(r.Context(), false, nil), piecesOf(r.Body))
	if err != nil {
		s.refuse(w, r, err)
		return
	}
	writeResult(w, result)
}

// piecesOf reads a body for [Server.upload].
func piecesOf(body io.Reader) func() ([]byte, error) {
	buffer := make([]byte, 256<<10)
	return func() ([]byte, error) {
		n, err := body.Read(buffer)
		if err != nil && !errors.Is(err, io.EOF) && connect.CodeOf(err) == connect.CodeUnknown {
			err = status(connect.CodeInvalidArgument, "the body broke off: %v", err)
		}
		return buffer[:n], err
	}
}

func (s *Server) getFile(w http.ResponseWriter, r *http.Request) {
	// A sandbox chose these bytes, so no browser may take them for a page of this origin.
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", "attachment")
	w.Header().Set("Content-Security-Policy", "sandbox; default-src 'none'")
	var mu sync.Mutex
	var begun, ended bool
	request := &api.DownloadFileRequest{Session: r.PathValue("session"), Path: r.PathValue("path"), Folder: r.URL.Query().Get("folder") == "true"}
	result, err := s.download(r.Context(), request, func(p []byte) (err error) {
		mu.Lock()
		defer mu.Unlock()
		if ended { // a call that was cut off has left this running
			return io.ErrClosedPipe
		}
		begun = true
		_, err = w.Write(p)
		return err
	})
	mu.Lock()
	defer mu.Unlock()
	switch ended = true; {
	case err != nil:
		s.refuse(w, r, err)
	case result.OK:
	case begun:
		panic(http.ErrAbortHandler) // only a broken reply can still say that the file is not whole
	default:
		writeResult(w, result)
	}
}

// writeResult answers with a call's output, or with its error in the shape of Connect's.
func writeResult(w http.ResponseWriter, result tool.Result) {
	w.Header().Set("Content-Type", "application/json")
	if result.OK {
		_, _ = w.Write(result.Output) // the client has gone
		return
	}
	w.WriteHeader(httpStatus(result.Error))
	_ = json.NewEncoder(w).Encode(resultOf(result).Error)
}

func httpStatus(e *tool.Error) int {
	switch e.Errno {
	case syscall.ENOENT, syscall.ENOTDIR:
		return http.StatusNotFound
	case syscall.EACCES, syscall.EPERM, syscall.EROFS, syscall.EBUSY:
		return http.StatusForbidden
	case syscall.EISDIR, syscall.EEXIST, syscall.ELOOP:
		return http.StatusConflict
	case syscall.EINVAL, syscall.ENAMETOOLONG:
		return http.StatusBadRequest
	case syscall.EFBIG:
		return http.StatusRequestEntityTooLarge
	case syscall.ENOSPC:
		return http.StatusInsufficientStorage
	case syscall.EDQUOT:
		return http.StatusTooManyRequests
	}
	if e.Code == tool.Unavailable {
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}
