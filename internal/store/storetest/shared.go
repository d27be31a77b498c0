package storetest

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/mitten/mitten/internal/store"
)

// RunShared runs the suite of [store.Shared]. fresh returns the way into a new, empty one, as one more process would take it.
func RunShared(t *testing.T, fresh func(*testing.T) func() store.Shared) {
	for name, test := range map[string]func(*testing.T, func() store.Shared){
		"created tools":         createdTools,
		"tools saved at once":   toolsSavedAtOnce,
		"documents":             documents,
		"updates take turns":    updatesTakeTurns,
		"a change outlasts ctx": aChangeOutlastsItsContext,
	} {
		t.Run(name, func(t *testing.T) { test(t, fresh(t)) })
	}
}

func toolWith(name, file, source string) store.Tool {
	return store.Tool{Name: name, Files: map[string][]byte{"tool.yaml": []byte("description: A test.\nrun: [bash, " + file + "]\n"), file: []byte(source)}}
}

func createdTools(t *testing.T, open func() store.Shared) {
	ctx, writer, reader := t.Context(), open(), open()
	expect(t, "")(reader.ToolsVersion(ctx, "ada"))
	refused(t, writer.RemoveTool(ctx, "ada", "b"), store.ErrNotFound)
	seen := map[string]bool{"": true}
	has := func(want ...store.Tool) {
		t.Helper()
		expect(t, want)(reader.CreatedTools(ctx, "ada"))
		version, err := reader.ToolsVersion(ctx, "ada")
		if must(t, err); seen[version] {
			t.Fatalf("the version %q stands for other tools too", version)
		}
		seen[version] = true
		expect(t, version)(writer.ToolsVersion(ctx, "ada"))
	}
	a, b, newer := toolWith("a", "main.sh", "\x00\xff"), toolWith("b", "main.sh", "1"), toolWith("b", "other.sh", "2")
	must(t, writer.SaveTool(ctx, "ada", b))
	has(b)
	must(t, writer.SaveTool(ctx, "ada", a))
	has(a, b)
	must(t, writer.SaveTool(ctx, "ada", newer))
	has(a, newer)

	for _, other := range []string{"Ada", "../ada", "ada\x00"} {
		expect(t, []store.Tool{})(reader.CreatedTools(ctx, other))
		refused(t, writer.RemoveTool(ctx, other, "a"), store.ErrNotFound)
		must(t, writer.SaveTool(ctx, other, b))
	}
	must(t, writer.RemoveTool(ctx, "ada", "a"))
	has(newer)
	must(t, writer.RemoveTool(ctx, "ada", "b"))
	expect(t, "")(reader.ToolsVersion(ctx, "ada"))
	expect(t, []store.Tool{b})(reader.CreatedTools(ctx, "Ada"))
}

// together runs f 8 times at once, in 2 processes.
func together(t *testing.T, open func() store.Shared, f func(s store.Shared, i int) error) {
	t.Helper()
	processes, done := []store.Shared{open(), open()}, make(chan error)
	for i := range 8 {
		go func() { done <- f(processes[i%2], i) }()
	}
	var failure error
	for range 8 {
		failure = errors.Join(failure, <-done)
	}
	must(t, failure)
}

func toolsSavedAtOnce(t *testing.T, open func() store.Shared) {
	together(t, open, func(s store.Shared, i int) error {
		if err := s.SaveTool(t.Context(), "ada", toolWith("it", fmt.Sprint(i), "")); err != nil {
			return err
		}
		tools, err := s.CreatedTools(t.Context(), "ada")
		if err == nil && (len(tools) != 1 || len(tools[0].Files) != 2) {
			return fmt.Errorf("read a mix of versions: %q", tools)
		}
		return err
	})
}

func documents(t *testing.T, open func() store.Shared) {
	ctx, writer, reader := t.Context(), open(), open()
	pins, login := store.Document{Kind: store.Pins, Name: "s.json"}, store.Document{Kind: store.Logins, Name: "s.json"}
	for _, d := range []store.Document{pins, login} {
		var last []byte
		for _, next := range [][]byte{nil, {}, []byte("\x00\xff"), nil, []byte(d.Kind)} {
			must(t, writer.UpdateDocument(ctx, d, func(old []byte) ([]byte, error) {
				if string(old) != string(last) || (old == nil) != (last == nil) {
					t.Errorf("the change was given %#v, want %#v", old, last)
				}
				return next, nil
			}))
			last = next
		}
	}
	own := errors.New("its own")
	refused(t, writer.UpdateDocument(ctx, pins, func([]byte) ([]byte, error) { return nil, own }), own)
	expect(t, []byte(store.Pins))(reader.ReadDocument(ctx, pins))
	expect(t, []byte(store.Logins))(reader.ReadDocument(ctx, login))
}

// Two first uses of a server pin the same, and a refresh token is used once, because each update sees the one before.
func updatesTakeTurns(t *testing.T, open func() store.Shared) {
	for _, kind := range []string{store.Pins, store.Logins} {
		d := store.Document{Kind: kind, Name: "s.json"}
		together(t, open, func(s store.Shared, _ int) error {
			return s.UpdateDocument(t.Context(), d, func(old []byte) ([]byte, error) { return append(old, '+'), nil })
		})
		expect(t, []byte("++++++++"))(open().ReadDocument(t.Context(), d))
	}
}

func aChangeOutlastsItsContext(t *testing.T, open func() store.Shared) {
	d := store.Document{Kind: store.Logins, Name: "s.json"}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	must(t, open().UpdateDocument(ctx, d, func([]byte) ([]byte, error) {
		cancel()
		return []byte("the only refresh token"), nil
	}))
	expect(t, []byte("the only refresh token"))(open().ReadDocument(t.Context(), d))
}
