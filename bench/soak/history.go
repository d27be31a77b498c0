package main

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/server/api"
)

// change makes an edit. If a fault cuts that short, history must take back whatever it had done.
func (w *worker) change(ctx context.Context, s *tracked) error {
	word := fmt.Sprintf("%s-%08x", s.mark, w.random.Uint32())
	e, name := s.files.randomScript(w.random, word), "script"
	if w.random.IntN(3) == 0 {
		e, name = s.files.randomWrite(w.random, word), "upload"
	}
	hasID := e.script != "" && !s.isE2B()
	id, inDoubt := w.word(), false
	err := w.step(ctx, s, name, cutting(hasID), func(ctx context.Context, _ bool) (err error) {
		if inDoubt {
			if err := w.takeBack(ctx, s); err != nil {
				return err
			}
			id = w.word()
		}
		if e.script != "" {
			_, err = w.run(ctx, s, id, e.script)
		} else {
			err = w.upload(ctx, s, e.path, e.after[e.path].content)
		}
		inDoubt = !hasID || !isLost(err) // else the same id gets its outcome
		return err
	})
	if err != nil {
		return fmt.Errorf("%q: %w", e.script+e.path, err)
	}
	before := s.files
	s.files = e.after
	return w.retry(ctx, s, "the check of "+name, func(ctx context.Context, _ bool) error {
		added, err := w.addedEntries(ctx, s)
		if err := cmp.Or(w.holds(ctx, s, s.files), w.download(ctx, s, e.path), expect(err, len(added), 1)); err != nil {
			return fmt.Errorf("%q: %w", e.script+e.path, err)
		}
		s.newest, s.edits = added[0].Id, append(s.edits, version{added[0].Id, before})
		return nil
	})
}

func (w *worker) upload(ctx context.Context, s *tracked, path, content string) error {
	if s.isE2B() {
		_, err := w.e2b(ctx, s.e2b, http.MethodPost, "/files?path="+path, content)
		return err
	}
	stream, err := w.UploadFile(ctx)
	if err != nil {
		return err
	}
	_ = stream.Send(&api.UploadFileRequest{Session: s.id, Path: path, Data: []byte(content)}) // the reply has the cause
	reply, err := stream.CloseAndReceive()
	if err == nil {
		_, err = outputOf(reply.Result)
	}
	return err
}

// download checks that E2B's API gives a file back.
func (w *worker) download(ctx context.Context, s *tracked, path string) error {
	if !s.isE2B() || path == "" {
		return nil
	}
	got, err := w.e2b(ctx, s.e2b, http.MethodGet, "/files?path="+path, "")
	return expect(err, got, s.files[path].content)
}

// addedEntries returns those of history that the model has not seen, newest first.
func (w *worker) addedEntries(ctx context.Context, s *tracked) ([]*api.HistoryEntry, error) {
	list, err := w.ListHistory(ctx, &api.ListHistoryRequest{Session: s.id})
	if err != nil || s.newest == "" {
		return list.GetEntries(), err
	}
	i := slices.IndexFunc(list.Entries, func(e *api.HistoryEntry) bool { return e.Id == s.newest })
	if i < 0 {
		return nil, fmt.Errorf("history has lost its entry %s", s.newest)
	}
	return list.Entries[:i], nil
}

// takeBack undoes what the model has not seen.
func (w *worker) takeBack(ctx context.Context, s *tracked) error {
	added, err := w.addedEntries(ctx, s)
	if err == nil && len(added) > 0 {
		w.load.count("edits in doubt that an undo took back")
		err = w.undoSince(ctx, s, added[len(added)-1].Id, "", true)
	}
	if err == nil {
		err = w.catchUp(ctx, s)
	}
	if err != nil {
		return fmt.Errorf("take back %v: %w", added, err)
	}
	return nil
}

// catchUp checks the files after an undo, and takes note of its entries.
func (w *worker) catchUp(ctx context.Context, s *tracked) error {
	added, err := w.addedEntries(ctx, s)
	if err == nil {
		err = w.holds(ctx, s, s.files)
	}
	if err == nil && len(added) > 0 {
		s.newest = added[0].Id
	}
	return err
}

func (w *worker) undoSince(ctx context.Context, s *tracked, entry, id string, again bool) error {
	reply, err := w.Undo(ctx, &api.UndoRequest{Session: s.id, Since: entry, RequestId: id})
	if err == nil {
		_, err = outputOf(reply.Result)
	}
	if again && err != nil && strings.Contains(err.Error(), "undone already") {
		return nil
	}
	return err
}

// undo goes back to before a random edit.
func (w *worker) undo(ctx context.Context, s *tracked) error {
	i, id := w.random.IntN(len(s.edits)), w.word()
	err := w.step(ctx, s, "undo", cuttable, func(ctx context.Context, again bool) error {
		err := w.undoSince(ctx, s, s.edits[i].id, id, again)
		if !isLost(err) {
			id = w.word()
		}
		return err
	})
	if err != nil {
		return err
	}
	s.files, s.edits = s.edits[i].files, s.edits[:i]
	return w.retry(ctx, s, "the check of undo", func(ctx context.Context, _ bool) error { return w.catchUp(ctx, s) })
}
