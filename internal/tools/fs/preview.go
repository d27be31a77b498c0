package fs

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/display/diff"
	"github.com/mitten/mitten/internal/fileops"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/tool"
)

// tooLargeToShow refuses a change, since a yes to a part of it would hold for the rest too.
func tooLargeToShow(what, hint string) error {
	return tool.Errorf(tool.LimitExceeded, "this call needs approval, and is too large to show whole: %s", what).WithHint("%s", hint)
}

func previewWrite(ctx context.Context, call *scope.Call, in writeInput) (tool.Preview, error) {
	r, data, err := in.request()
	if err != nil {
		return tool.Preview{}, err
	}
	return previewChange(ctx, call, r, data)
}

func previewReplace(ctx context.Context, call *scope.Call, in replaceInput) (tool.Preview, error) {
	return previewChange(ctx, call, in.request(), nil)
}

func previewChange(ctx context.Context, call *scope.Call, r fileops.Request, data []byte) (tool.Preview, error) {
	r.Preview, r.Limit = true, fileops.MaxLimit
	reply, texts, err := send(ctx, call, r, data)
	if err != nil {
		return tool.Preview{}, err
	}
	effect, name := reply.Effect, display.Name(reply.Name)
	split := min(max(effect.Split, 0), len(texts))
	from, notes := name, []string(nil)
	if reply.Missing {
		from = "/dev/null"
	}
	if reply.Truncated {
		return tool.Preview{}, tooLargeToShow(fmt.Sprintf("its changes to %s span more than %dMiB", name, fileops.MaxLimit>>21),
			"change one part at a time, or delete the file first")
	}
	changes := diff.Unified(from, name, string(texts[:split]), string(texts[split:]), effect.Skipped)
	sizes := fmt.Sprintf("%s goes from %d to %s", name, reply.Size, counted(int(effect.Size), "byte"))
	if reply.Missing {
		sizes = fmt.Sprintf("%s is created with %s", name, counted(int(effect.Size), "byte"))
	}
	switch {
	case effect.Binary && r.Op == fileops.Write && !r.Append && changes != "":
		notes = append(notes, "the new content is binary, and not shown: "+sizes)
	case effect.Binary:
		changes, notes = "", []string{"binary content, not shown: " + sizes}
	case effect.WasBinary:
		notes = append(notes, "the old content is binary, and not shown: "+sizes)
	case changes == "":
		notes = append(notes, "no line changes: "+sizes)
	}
	return tool.Preview{Text: withNotes(strings.ToValidUTF8(changes, "\ufffd"), notes), Basis: basis(reply)}, nil
}

func basis(reply fileops.Reply) string {
	if reply.Missing {
		return fmt.Sprintf("%q absent", display.Clip(reply.Path, maxProse))
	}
	return fmt.Sprintf("%q sha256:%.64s", display.Clip(reply.Path, maxProse), reply.Effect.Hash)
}

func previewDelete(ctx context.Context, call *scope.Call, in deleteInput) (tool.Preview, error) {
	reply, _, err := send(ctx, call, fileops.Request{
		Op: fileops.Delete, Path: in.Path, Recursive: in.Recursive, Preview: true, Limit: fileops.MaxLimit,
	}, nil)
	if err != nil {
		return tool.Preview{}, err
	}
	slices.SortFunc(reply.Entries, func(a, b fileops.Entry) int { return strings.Compare(a.Name, b.Name) })
	var notes []string
	switch {
	case reply.Missing:
		notes = append(notes, display.Name(reply.Name)+" does not exist")
	case reply.Folder && !in.Recursive:
		notes = append(notes, "the folder goes only if it is empty")
	case reply.Truncated:
		return tool.Preview{}, tooLargeToShow(fmt.Sprintf("the list of %s takes more than %dMiB", counted(reply.Count, "path"), fileops.MaxLimit>>20),
			"delete the folders inside it one at a time")
	case reply.Folder:
		notes = append(notes, fmt.Sprintf("%s in all, with %s", counted(reply.Count, "path"), counted(int(reply.Size), "byte")))
	}
	return tool.Preview{Text: withNotes(listing(reply.Entries).String(), notes), Basis: basis(reply)}, nil
}
