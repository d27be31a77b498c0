package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/history"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/image/volume"
	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/store"
)

// A person waits for the count of a folder, whose size and depth an agent chooses.
const maxCounted, maxCountDepth, maxNames = 100_000, 64, 8

var errNameSession = status(connect.CodeInvalidArgument, "name the session to close, since its files go with it")

// PreviewClose says what CloseSession would take from a session.
func (s *Server) PreviewClose(ctx context.Context, r *api.PreviewCloseRequest) (*api.PreviewCloseResponse, error) {
	if r.Session == "" {
		return nil, errNameSession
	}
	one, err := s.find(ctx, r.Session)
	if err == nil {
		err = s.arrive(ctx, one)
	}
	if err != nil {
		return nil, err
	}
	loss := new(api.PreviewCloseResponse)
	if one.record.Folder == "" {
		loss.Workspace = countFolder(s.workspaceOf(one.record), maxCounted)
		place, unknown := s.placeOf(one.record.ID, s.workspaceOf(one.record))
		newest, unread := history.View{Store: s.history, Workspace: place, User: one.record.User}.List(1)
		loss.History = len(newest) > 0 || unread != nil || unknown != nil
	}
	// A private server shares the home folders of its workspace, and leaves its requests waiting.
	if s.shared() || one.record.Folder == "" {
		loss.Home = countHomes(box.Homes(s.State, one.record.ID))
	}
	if one.stored().Image != "" || one.record.FromCheckpoint || volume.Exists(s.State, one.record.ID) {
		loss.Workspace, loss.Home = s.countVolume(ctx, one)
	}
	if s.shared() {
		if loss.Requests, err = s.countRequests(ctx, one.record); err != nil {
			return nil, s.failure(err)
		}
	}
	if owned := one.owned(); owned != nil {
		for _, job := range owned.Jobs.List() {
			if job.Running() {
				loss.Processes++
			}
		}
	}
	one.mu.Lock()
	running, live := one.running, one.live()
	one.mu.Unlock()
	if live {
		loss.Calls = int32(running.ActiveCalls())
		scopes, err := running.ApprovedScopes(ctx)
		loss.ApprovedScopes = texts(scopes)
		return loss, s.failure(err)
	}
	return loss, nil
}

func (s *Server) countRequests(ctx context.Context, session store.Session) (n int32, err error) {
	ids, err := s.DB.PendingIDs(ctx, session.User, time.Now())
	for _, id := range ids {
		r, err := s.queue.Get(ctx, id)
		if err == nil && r.Session == session.ID {
			n++
		} else if err != nil && !errors.Is(err, store.ErrNotPending) {
			return 0, err
		}
	}
	return n, err
}

// countVolume counts a workspace of the session's own, and what has changed in its home folder.
func (s *Server) countVolume(ctx context.Context, one *userSession) (workspace, home *api.FolderSize) {
	if one.record.Folder == "" {
		workspace = &api.FolderSize{Partial: true}
	}
	var v *volume.Volume
	if running, err := s.open(ctx, one); err == nil {
		v, _ = running.Scope().Volume(ctx) // it is open, or the session has just ended
	}
	if v == nil {
		return workspace, &api.FolderSize{Partial: true}
	}
	if workspace != nil && v.StandIn() == "" {
		workspace = countFolder(s.workspaceOf(one.record), maxCounted)
	} else if view, err := v.View(); err == nil {
		defer view.Close()
		if workspace != nil {
			workspace = countFolder(fmt.Sprintf("/proc/self/fd/%d%s", view.Fd(), v.StandIn()), maxCounted)
		}
	}
	base, name := v.Base(), layer.Home[1:]
	if v.HasImage() {
		name = "root"
	}
	c := &folderCount{size: &api.FolderSize{Partial: len(base.Layers) > base.ImageLayers}, left: maxCounted}
	upper, err := os.OpenRoot(v.Upper())
	if err == nil {
		defer upper.Close()
		var root *os.Root
		if root, err = enter(upper, name); err == nil {
			err = c.add(root, 0)
		}
	}
	c.note(err)
	return workspace, c.size
}

// countFolder looks at no more than limit entries. It follows no link out of the folder, and changes nothing.
func countFolder(path string, limit int) *api.FolderSize {
	c := &folderCount{size: new(api.FolderSize), left: limit}
	c.addPath(path, 0)
	return c.size
}

// countHomes counts the home folders in a folder. The files beside them are Mitten's own.
func countHomes(path string) *api.FolderSize {
	c := &folderCount{size: new(api.FolderSize), left: maxCounted}
	entries, err := os.ReadDir(path)
	c.note(err)
	for _, entry := range entries {
		if entry.IsDir() {
			c.addPath(filepath.Join(path, entry.Name()), 1)
		}
	}
	return c.size
}

type folderCount struct {
	size *api.FolderSize
	left int
}

var errUncounted = errors.New("too large to count")

// note takes in an error. What is not there cannot be lost.
func (c *folderCount) note(err error) {
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		c.size.Partial = true
	}
}

func (c *folderCount) addPath(path string, depth int) {
	root, err := os.OpenRoot(path)
	if err == nil {
		err = c.add(root, depth)
	}
	c.note(err)
}

// add counts what lies beneath root, and closes it.
func (c *folderCount) add(root *os.Root, depth int) error {
	defer root.Close()
	if depth > maxCountDepth {
		return errUncounted
	}
	dir, err := root.Open(".")
	if err != nil {
		return err
	}
	entries, err := dir.ReadDir(c.left + 1)
	dir.Close()
	if len(entries) > c.left {
		entries, err = entries[:c.left], errUncounted
	} else if errors.Is(err, io.EOF) {
		return nil
	}
	c.left -= len(entries)
	if depth == 0 {
		c.size.Names = firstNames(entries)
	}
	for _, entry := range entries {
		c.note(c.addEntry(root, entry, depth))
	}
	return err
}

func (c *folderCount) addEntry(root *os.Root, entry fs.DirEntry, depth int) error {
	if entry.IsDir() {
		inner, err := enter(root, entry.Name())
		if err != nil {
			return err
		}
		return c.add(inner, depth+1)
	}
	info, err := root.Lstat(entry.Name())
	if err == nil {
		c.size.Files++
		// Sparse files can claim more than a number holds.
		c.size.Bytes += min(info.Size(), 1<<62-c.size.Bytes)
	}
	return err
}

func firstNames(entries []fs.DirEntry) []string {
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = text(entry.Name())
		if entry.IsDir() {
			names[i] += "/"
		}
	}
	slices.Sort(names)
	return names[:min(len(names), maxNames)]
}
