package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/server/api"
)

// A tracked session has a model of what the server has acknowledged.
type tracked struct {
	session
	// e2b is set for one that E2B's API made. That API then does all that it can.
	e2b   e2bSandbox
	image string
	// mark is the word that it keeps outside the workspace.
	mark  string
	files tree
	// newest is the id of history's newest entry, and edits are those that can be undone, oldest first.
	newest string
	edits  []version
	// killed says whether it has lost a PID 1 since it last worked.
	killed func() bool
}

// A version is the files before an entry of history, or in a checkpoint.
type version struct {
	id    string
	files tree
}

func (s *tracked) isE2B() bool { return s.e2b != e2bSandbox{} }

// live takes a session and a copy of it through every operation. The number decides their kind, and each choice.
func (w *worker) live(ctx context.Context, number int, image string) error {
	s, twin := &tracked{files: tree{}, mark: fmt.Sprint("life-", number)}, new(tracked)
	if number&1 != 0 {
		s.image, s.files = image, imageFiles
	}
	var saved version
	steps := []func() error{
		func() error { return w.create(ctx, s, number&2 != 0, "") },
		func() error { return w.checkMark(ctx, s, true) },
		func() error { return w.change(ctx, s) },
		func() error { return w.change(ctx, s) },
		func() (err error) { saved, err = w.checkpoint(ctx, s); return err },
		func() error { return w.change(ctx, s) },
		func() error { return w.undo(ctx, s) },
		func() error { return w.duplicate(ctx, s, twin, saved) },
		func() error { return w.change(ctx, twin) },
		func() error { return w.restore(ctx, pick(w.random, []*tracked{s, twin}), saved) },
		func() error { return w.change(ctx, s) },
		func() error { return w.pause(ctx, s) },
		func() error { return w.undo(ctx, s) },
		func() error { return w.forget(ctx, saved) },
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return fmt.Errorf("life %d (%s, %s): %w", number, s.id, twin.id, err)
		}
	}
	if w.kept = append(w.kept, twin); w.random.IntN(4) == 0 {
		return w.close(ctx, s)
	}
	w.kept = append(w.kept, s)
	return nil
}

// create opens a session on its image, or from a checkpoint. One whose reply was lost stays until the end.
func (w *worker) create(ctx context.Context, s *tracked, e2b bool, checkpoint string) error {
	return w.checked(ctx, s, "create", cuttable, func(ctx context.Context, again bool) error {
		w.mayHaveStray(again)
		if e2b {
			err := w.control(ctx, "/v2/sandboxes", object{"templateID": cmp.Or(checkpoint, s.image, "base"), "timeout": e2bTimeout}, &s.e2b)
			s.id = strings.ToUpper(s.e2b.SandboxID)
			return err
		}
		r := &api.CreateSessionRequest{Checkpoint: checkpoint}
		if checkpoint == "" {
			r.Image = s.image
		}
		reply, err := w.CreateSession(ctx, r)
		s.id = reply.GetSession().GetId()
		return err
	})
}

func (w *worker) mayHaveStray(again bool) {
	if again {
		w.strays++
	}
}

// duplicate makes twin a fork of s, or starts it from a checkpoint.
func (w *worker) duplicate(ctx context.Context, s, twin *tracked, saved version) error {
	twin.image, twin.mark, twin.files = s.image, s.mark, saved.files
	if w.random.IntN(2) == 0 {
		return w.create(ctx, twin, s.isE2B(), saved.id)
	}
	twin.files = s.files
	err := w.step(ctx, s, "fork", cuttable, func(ctx context.Context, again bool) error {
		w.mayHaveStray(again)
		if s.isE2B() {
			var forks [1]struct{ Sandbox e2bSandbox }
			err := w.control(ctx, "/sandboxes/"+s.e2b.SandboxID+"/fork", object{"timeout": e2bTimeout}, &forks)
			twin.e2b, twin.id = forks[0].Sandbox, strings.ToUpper(forks[0].Sandbox.SandboxID)
			return err
		}
		reply, err := w.ForkSession(ctx, &api.ForkSessionRequest{Session: s.id})
		twin.id = reply.GetSession().GetId()
		return err
	})
	if err != nil {
		return err
	}
	return w.check(ctx, twin, "fork")
}

// run runs a script that must succeed, and returns what it printed. Under gRPC, the id makes it run once.
func (w *worker) run(ctx context.Context, s *tracked, id, script string) (string, error) {
	var out output
	var err error
	if s.isE2B() {
		out, err = w.command(ctx, s.e2b, script)
	} else {
		r := request(s.id, "system:shell", object{"command": script})
		r.Id = id
		out, err = w.call(ctx, r)
	}
	return out.Stdout, expect(err, []any{out.ExitCode, out.Stderr}, []any{0, ""})
}

// checkMark finds the session's mark, and no other, in the image's root or the home folder. History covers neither.
func (w *worker) checkMark(ctx context.Context, s *tracked, first bool) error {
	dir := "$HOME"
	if s.image != "" {
		dir = "/etc"
	} else if s.isE2B() {
		return nil // its home folder is its workspace
	}
	script := "cat " + dir + "/mark-*"
	if first {
		script = fmt.Sprintf("echo %s >%s/mark-%[1]s; %[3]s", s.mark, dir, script)
	}
	return w.step(ctx, s, "mark", uncut, func(ctx context.Context, _ bool) error {
		got, err := w.run(ctx, s, "", script)
		return expect(err, got, s.mark+"\n")
	})
}

// checkpoint takes one under a name. If a fault hides the reply, the name is free or that of a whole checkpoint.
func (w *worker) checkpoint(ctx context.Context, s *tracked) (version, error) {
	saved := version{s.mark, s.files}
	return saved, w.step(ctx, s, "checkpoint", cuttable, func(ctx context.Context, again bool) (err error) {
		if s.isE2B() {
			err = w.control(ctx, "/sandboxes/"+s.e2b.SandboxID+"/snapshots", object{"name": saved.id}, nil)
		} else {
			_, err = w.CreateCheckpoint(ctx, &api.CreateCheckpointRequest{Session: s.id, Name: saved.id})
		}
		return unless(again, connect.CodeAlreadyExists, err)
	})
}

// unless drops the error that a repeated request gets if the first took effect.
func unless(again bool, code connect.Code, err error) error {
	if again && connect.CodeOf(err) == code {
		return nil
	}
	return err
}

// restore must leave the old files or the checkpoint's, whenever a fault strikes.
func (w *worker) restore(ctx context.Context, s *tracked, saved version) error {
	before := s.files
	s.files, s.newest, s.edits = saved.files, "", nil
	return w.checked(ctx, s, "restore", uncut, func(ctx context.Context, again bool) error {
		if again {
			if err := w.holds(ctx, s, saved.files, before); err != nil {
				return fmt.Errorf("after a fault: %w", err)
			}
		}
		_, err := w.RestoreSession(ctx, &api.RestoreSessionRequest{Session: s.id, Checkpoint: saved.id})
		return err
	})
}

func (w *worker) pause(ctx context.Context, s *tracked) error {
	if !s.isE2B() {
		return nil
	}
	return w.step(ctx, s, "pause and resume", uncut, func(ctx context.Context, again bool) error {
		path := "/sandboxes/" + s.e2b.SandboxID
		if err := unless(again, connect.CodeAlreadyExists, w.control(ctx, path+"/pause", object{}, nil)); err != nil {
			return err
		}
		return w.control(ctx, path+"/connect", object{"timeout": e2bTimeout}, nil)
	})
}

// forget deletes a checkpoint, whose files the sessions that came from it must keep.
func (w *worker) forget(ctx context.Context, saved version) error {
	return w.step(ctx, new(tracked), "delete a checkpoint", cuttable, func(ctx context.Context, again bool) error {
		_, err := w.DeleteCheckpoint(ctx, &api.DeleteCheckpointRequest{Checkpoint: saved.id})
		return unless(again, connect.CodeNotFound, err)
	})
}

func (w *worker) close(ctx context.Context, s *tracked) error {
	return w.step(ctx, s, "close", cuttable, func(ctx context.Context, again bool) (err error) {
		if s.isE2B() {
			_, err = w.e2b(ctx, e2bSandbox{}, http.MethodDelete, "/sandboxes/"+s.e2b.SandboxID, "")
		} else {
			_, err = w.CloseSession(ctx, &api.CloseSessionRequest{Session: s.id})
		}
		return unless(again, connect.CodeNotFound, err)
	})
}

// checked is a step and then a check of the files.
func (w *worker) checked(ctx context.Context, s *tracked, name string, cut cutting, do attempt) error {
	if err := w.step(ctx, s, name, cut, do); err != nil {
		return err
	}
	return w.check(ctx, s, name)
}

func (w *worker) check(ctx context.Context, s *tracked, name string) error {
	return w.retry(ctx, s, "the check of "+name, func(ctx context.Context, _ bool) error { return w.holds(ctx, s, s.files) })
}

// holds compares the whole workspace, byte for byte, with want or else with another tree.
func (w *worker) holds(ctx context.Context, s *tracked, want tree, others ...tree) error {
	stream, err := w.DownloadFile(ctx, &api.DownloadFileRequest{Session: s.id, Path: ".", Folder: true})
	if err != nil {
		return err
	}
	defer stream.Close()
	var archive bytes.Buffer
	var result *api.Result
	for stream.Receive() {
		archive.Write(stream.Msg().GetData())
		result = stream.Msg().GetResult()
	}
	if _, failed := outputOf(result); stream.Err() != nil || failed != nil {
		return cmp.Or(stream.Err(), failed)
	}
	got, err := treeOf(&archive)
	w.load.count("workspaces compared")
	if err != nil || slices.ContainsFunc(others, func(other tree) bool { return got.differs(other) == nil }) {
		return err
	}
	return got.differs(want)
}
