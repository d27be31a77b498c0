package fs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

func (s *session) upload(path string, content io.ReadSeeker) error {
	t, arguments, err := Upload(path, content)
	if err == nil {
		_, err = t.Run(s.context(), arguments)
	}
	return err
}

func TestUploadsAtOnceLeaveOneWhole(t *testing.T) {
	s := newSession(t)
	s.context()
	var uploads sync.WaitGroup
	for _, letter := range []string{"a", "b"} {
		uploads.Go(func() {
			if err := s.upload("f", strings.NewReader(strings.Repeat(letter, 20<<20))); err != nil {
				t.Error(err)
			}
		})
	}
	uploads.Wait()
	got, err := os.ReadFile(s.abs("f"))
	must(t, err)
	if len(got) != 20<<20 || bytes.Count(got, got[:1]) != len(got) {
		t.Errorf("the file has %d bytes, of which %d are like the first", len(got), bytes.Count(got, got[:1]))
	}
}

// interrupted calls stop once its second reading is past the first parts.
type interrupted struct {
	*strings.Reader
	read int64
	stop func()
}

func (r *interrupted) WriteTo(w io.Writer) (int64, error) { return r.Reader.WriteTo(w) }

func (r *interrupted) Read(b []byte) (int, error) {
	if r.read > 2*transferPart {
		r.stop()
	}
	n, err := r.Reader.Read(b)
	r.read += int64(n)
	return n, err
}

func TestAnUploadThatFailsLeavesTheOldFile(t *testing.T) {
	s := newSession(t)
	s.policy.Limits.Tmp = 10 * policy.MiB
	large := strings.Repeat("x", 20<<20)
	s.put("f", "old")
	sb, err := s.scopeBox()
	must(t, err)
	if err := s.upload("f", &interrupted{Reader: strings.NewReader(large), stop: sb.Kill}); err == nil {
		t.Error("the upload outlived its sandbox")
	}
	s.holds("f", "old")
	if entries, _ := os.ReadDir(s.workspace); len(entries) != 1 {
		t.Errorf("the workspace holds %v", entries)
	}

	s.does("write_file", args{"path": "/tmp/f", "content": "old"})
	if full, ok := errors.AsType[*tool.Error](s.upload("/tmp/f", strings.NewReader(large))); !ok || full.Code != tool.LimitExceeded {
		t.Errorf("on a full disk: %v", full)
	}
	s.says("read_file", args{"path": "/tmp/f"}, "old")
	must(t, s.upload("/tmp/f", strings.NewReader(large[:8<<20]))) // so the parts were freed
}

func (s *session) scopeBox() (*box.Box, error) {
	ctx := s.context()
	return s.scope.Box(ctx)
}

func TestAnEditLosesNoAppendInSilence(t *testing.T) {
	s := newSession(t)
	s.put("f", "edit 0.\n")
	sb, err := s.scopeBox()
	must(t, err)
	appender, err := sb.Spawn(t.Context(), box.Command{Args: []string{"bash", "-c", "for i in {1..300}; do echo line >>f; sleep .001; done"}})
	must(t, err)
	edits, told := 0, false
	for range 200 {
		_, err := s.call("str_replace", args{"path": "f", "old_str": fmt.Sprintf("edit %d.", edits), "new_str": fmt.Sprintf("edit %d.", edits+1)})
		if err == nil {
			edits++
		} else if told = strings.Contains(err.Message, "was edited, but"); told {
			edits++
			break
		} else if !strings.Contains(err.Message, "race") {
			t.Fatal(err)
		}
	}
	_, err = appender.Wait()
	must(t, err)
	got, err := os.ReadFile(s.abs("f"))
	must(t, err)
	if lines := bytes.Count(got, []byte("line\n")); lines != 300 && !told || edits == 0 {
		t.Errorf("%d lines are left after %d edits", lines, edits)
	}
}
