package e2b

import (
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"path"
	"strings"
	"sync"
	"syscall"

	"connectrpc.com/connect"
)

// maxParts bounds the files of one request.
const maxParts = 10_000

// A download passes a file on. A call that was cut off may have left a writer running, which ended then stops.
type download struct {
	mu           sync.Mutex
	to           io.Writer
	begun, ended bool
}

func (d *download) Write(data []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ended {
		return 0, io.ErrClosedPipe
	} else if len(data) == 0 {
		return 0, nil
	}
	d.begun = true
	return d.to.Write(data)
}

func readFile(w http.ResponseWriter, r *http.Request) {
	sb, name := sandboxOf(r.Context()).as(r.URL.Query().Get("username")), r.URL.Query().Get("path")
	// A sandbox chose these bytes, so no browser may take them for a page of this origin.
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(name)}))
	w.Header().Set("Content-Security-Policy", "sandbox; default-src 'none'")
	d := &download{to: w}
	err := sb.failure(sb.session.Download(r.Context(), sb.locate(name), d, sb.options))
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ended = true; err != nil && d.begun {
		panic(http.ErrAbortHandler) // only a broken reply can still say that the file is not whole
	} else if err != nil {
		w.Header().Del("Content-Disposition")
		fail(w, r, err)
	}
}

type writtenFile struct {
	Name string `json:"name"`
	Type string `json:"type"`
	Path string `json:"path"`
}

// errNoSpace is wrapped by the error for a full disk, for which the SDKs know a status of its own.
var errNoSpace = errors.New("there is no room")

func writeFiles(w http.ResponseWriter, r *http.Request) {
	written, err := sandboxOf(r.Context()).as(r.URL.Query().Get("username")).writeFiles(r)
	if errors.Is(err, errNoSpace) {
		reply(w, http.StatusInsufficientStorage, problem{http.StatusInsufficientStorage, err.Error()})
	} else if err != nil {
		fail(w, r, err)
	} else {
		reply(w, http.StatusOK, written)
	}
}

// writeFiles writes a body that is one file, or each file of a form. Those before a failure stay.
func (sb *sandbox) writeFiles(r *http.Request) (written []writtenFile, err error) {
	for name := range r.Header {
		if strings.HasPrefix(name, "X-Metadata-") {
			return nil, unsupported("metadata on files")
		}
	}
	switch encoding := r.Header.Get("Content-Encoding"); encoding {
	case "", "identity":
	case "gzip":
		if r.Body, err = gzip.NewReader(r.Body); err != nil {
			return nil, status(connect.CodeInvalidArgument, "the body is not gzip: %v", err)
		}
	default:
		return nil, unsupported("the encoding %.40q", encoding)
	}
	given := r.URL.Query().Get("path")
	form, err := r.MultipartReader()
	if errors.Is(err, http.ErrNotMultipart) {
		file, err := sb.writeFile(r, given, r.Body)
		return []writtenFile{file}, err
	}
	for parts := 0; err == nil; parts++ {
		var part *multipart.Part
		if part, err = form.NextRawPart(); err != nil || part.FormName() != "file" && parts < maxParts {
			continue
		}
		// The request's path binds every part, since a signed URL covers no other.
		if parts >= maxParts || given != "" && len(written) > 0 {
			return nil, status(connect.CodeInvalidArgument, "a request has one file if it has a path, and else at most %d; those before were written", maxParts)
		}
		// FileName would drop the folders. FormName has parsed the header already.
		_, parameters, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
		file, err := sb.writeFile(r, cmp.Or(given, formEscapes.Replace(parameters["filename"])), part)
		if err != nil {
			return nil, err
		}
		written = append(written, file)
	}
	if err != io.EOF { //nolint:errorlint // an error that wraps it is a form cut short
		return nil, status(connect.CodeInvalidArgument, "the form is malformed: %v", err)
	} else if len(written) == 0 {
		return nil, status(connect.CodeInvalidArgument, `the form has no part named "file"`)
	}
	return written, nil
}

// formEscapes undoes what a form does to a file's name.
var formEscapes = strings.NewReplacer("%22", `"`, "%0A", "\n", "%0D", "\r")

func (sb *sandbox) writeFile(r *http.Request, name string, content io.Reader) (file writtenFile, _ error) {
	if name == "" {
		return file, status(connect.CodeInvalidArgument, "give the file's path")
	}
	result, err := sb.upload(r.Context(), sb.locate(name), content)
	if err != nil {
		return file, err
	} else if !result.OK && result.Error.Errno == syscall.ENOSPC {
		return file, fmt.Errorf("%w: %s", errNoSpace, result.Error.Message)
	} else if !result.OK {
		return file, sb.failure(result)
	}
	err = json.Unmarshal(result.Output, &file)
	return writtenFile{path.Base(file.Path), "file", resolve(file.Path)}, err
}
