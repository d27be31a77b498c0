package e2b

import (
	"cmp"
	"context"
	"encoding/json"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"syscall"
	"time"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/tool"
)

func routeFiles(mux *http.ServeMux) {
	const service = "/filesystem.Filesystem/"
	mux.HandleFunc("GET /files", readFile)
	mux.HandleFunc("POST /files", writeFiles)
	unary(mux, service+"Stat", caller.stat)
	unary(mux, service+"ListDir", caller.listDir)
	unary(mux, service+"MakeDir", caller.makeDir)
	unary(mux, service+"Move", caller.move)
	unary(mux, service+"Remove", caller.remove)
	streaming(mux, service+"WatchDir", caller.watchDir)
	unary(mux, service+"CreateWatcher", caller.createWatcher)
	unary(mux, service+"GetWatcherEvents", caller.watcherEvents)
	unary(mux, service+"RemoveWatcher", caller.removeWatcher)
}

// fileRequest is every request of the service filesystem.Filesystem.
type fileRequest struct {
	Path, Source, Destination string
	Depth                     uint16
	Recursive, IncludeEntry   bool
	WatcherID                 string
}

type entryInfo struct {
	Name string `json:"name"`
	// Type is that of a link's target.
	Type          string    `json:"type"`
	Path          string    `json:"path"`
	Size          int64     `json:"size,string"`
	Mode          uint32    `json:"mode"`
	Permissions   string    `json:"permissions"`
	Owner         string    `json:"owner"`
	Group         string    `json:"group"`
	ModifiedTime  time.Time `json:"modifiedTime"`
	SymlinkTarget string    `json:"symlinkTarget,omitempty"`
	IsSymlink     bool      `json:"isSymlink,omitempty"`
}

type oneEntry struct {
	Entry *entryInfo `json:"entry,omitempty"`
}

type entryList struct {
	Entries []*entryInfo `json:"entries"`
}

func entryInfoOf(e session.FileEntry) *entryInfo {
	info := &entryInfo{
		Name: e.Name, Type: "FILE_TYPE_FILE", Path: e.Path, Size: e.Size, Mode: uint32(e.Mode), ModifiedTime: e.Modified,
		Owner: cmp.Or(e.Owner, defaultUser), Group: cmp.Or(e.Group, defaultUser), SymlinkTarget: e.Link, IsSymlink: e.Kind == "link",
	}
	switch cmp.Or(e.Target, e.Kind) {
	case "folder":
		info.Type = "FILE_TYPE_DIRECTORY"
	case "link":
		info.Type = "FILE_TYPE_SYMLINK"
	}
	info.Permissions = (e.Mode | map[string]fs.FileMode{"folder": fs.ModeDir, "link": fs.ModeSymlink}[e.Kind]).String()
	return info
}

// locate spells a request's path for a call. A relative one starts at the home folder of the user that the request names.
func (sb *sandbox) locate(name string) string {
	if user := sb.options.Account; user == "" || user == defaultUser || path.IsAbs(name) {
		return resolve(name)
	} else if name == "~" || strings.HasPrefix(name, "~/") {
		return name
	}
	return "~/" + name
}

func (sb *sandbox) describe(ctx context.Context, name string, depth int) ([]session.FileEntry, error) {
	result := sb.session.Describe(ctx, sb.locate(name), depth, sb.options)
	if !result.OK && depth == 0 && result.Error.Errno == syscall.ENOTDIR {
		result.Error.Errno = syscall.ENOENT // nothing lies beneath a file
	}
	var out session.Described
	if err := sb.failure(result); err != nil {
		return nil, err
	}
	err := json.Unmarshal(result.Output, &out)
	return out.Entries, err
}

func (c caller) stat(ctx context.Context, r *fileRequest) (oneEntry, error) {
	entries, err := c.describe(ctx, r.Path, 0)
	if err != nil {
		return oneEntry{}, err
	}
	return oneEntry{entryInfoOf(entries[0])}, nil
}

func (c caller) listDir(ctx context.Context, r *fileRequest) (list entryList, _ error) {
	entries, err := c.describe(ctx, r.Path, max(int(r.Depth), 1))
	for _, e := range entries {
		list.Entries = append(list.Entries, entryInfoOf(e))
	}
	return list, err
}

// changed answers a change with what now lies at a path. The change has happened, even if that may not be shown.
func (c caller) changed(ctx context.Context, result tool.Result, name string) (oneEntry, error) {
	if err := c.failure(result); err != nil {
		return oneEntry{}, err
	}
	if found, err := c.stat(ctx, &fileRequest{Path: name}); err == nil {
		return found, nil
	}
	return oneEntry{&entryInfo{Name: path.Base(name), Type: "FILE_TYPE_UNSPECIFIED", Path: resolve(name)}}, nil
}

func (c caller) makeDir(ctx context.Context, r *fileRequest) (oneEntry, error) {
	if found, err := c.stat(ctx, r); err == nil && found.Entry.Type == "FILE_TYPE_DIRECTORY" {
		return oneEntry{}, status(connect.CodeAlreadyExists, "%s exists already", found.Entry.Path)
	}
	result := c.session.Mkdir(ctx, c.locate(r.Path), c.options)
	if !result.OK && result.Error.Errno == syscall.EEXIST {
		result.Error.Errno = syscall.ENOTDIR // the SDKs take "already exists" to mean that the folder does
	}
	return c.changed(ctx, result, r.Path)
}

func (c caller) move(ctx context.Context, r *fileRequest) (oneEntry, error) {
	if r.Source == "" || r.Destination == "" {
		return oneEntry{}, status(connect.CodeInvalidArgument, "give a source and a destination")
	}
	return c.changed(ctx, c.session.Move(ctx, c.locate(r.Source), c.locate(r.Destination), c.options), r.Destination)
}

// remove succeeds for a path that is missing, as E2B's programs expect.
func (c caller) remove(ctx context.Context, r *fileRequest) (empty, error) {
	args, _ := json.Marshal(map[string]any{"path": c.locate(r.Path), "recursive": true}) // plain data always encodes
	result := c.session.Call(ctx, "fs:delete", args, c.options)
	if !result.OK && result.Error.Errno == syscall.ENOENT {
		return empty{}, nil
	}
	return empty{}, c.failure(result)
}
