package fs

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"github.com/mitten/mitten/internal/confine/files"
	"github.com/mitten/mitten/tool"
)

const (
	// maxCompared bounds the two texts of a diff together, and maxShown the diff.
	maxCompared = 1 << 20
	maxShown    = 32 << 10
	maxListed   = 50
)

func previewWrite(ctx context.Context, in writeInput) (tool.Preview, error) {
	r, data, err := in.request()
	if err != nil {
		return tool.Preview{}, err
	}
	return previewChange(ctx, r, data)
}

func previewReplace(ctx context.Context, in replaceInput) (tool.Preview, error) {
	return previewChange(ctx, in.request(), nil)
}

func previewChange(ctx context.Context, r files.Request, data []byte) (tool.Preview, error) {
	r.Preview, r.Limit = true, maxCompared
	reply, texts, err := send(ctx, r, data)
	if err != nil {
		return tool.Preview{}, err
	}
	effect, name := reply.Effect, shown(reply.Name)
	split := min(max(effect.Split, 0), len(texts))
	from, notes := name, []string(nil)
	if reply.Missing {
		from = "/dev/null"
	}
	diff, err := unified(from, name, string(texts[:split]), string(texts[split:]), effect.Skipped)
	if err != nil {
		return tool.Preview{}, err
	}
	if len(diff) > maxShown {
		// One long line is cut, rather than left out whole.
		cut := max(strings.LastIndexByte(diff[:maxShown], '\n')+1, maxShown-1024)
		notes = append(notes, fmt.Sprintf("%s of the diff omitted, in %s", counted(len(diff)-cut, "more byte"), counted(strings.Count(diff[cut:], "\n"), "line")))
		diff = diff[:cut]
	}
	sizes := fmt.Sprintf("%s goes from %d to %s", name, reply.Size, counted(int(effect.Size), "byte"))
	if reply.Missing {
		sizes = fmt.Sprintf("%s is created with %s", name, counted(int(effect.Size), "byte"))
	}
	switch {
	case effect.Binary:
		diff, notes = "", []string{"binary content, not shown: " + sizes}
	case effect.WasBinary:
		notes = append(notes, "the old content is binary, and not shown: "+sizes)
	case reply.Truncated:
		notes = append(notes, "too large to compare whole, so a part is omitted: "+sizes)
	case diff == "":
		notes = append(notes, "no line changes: "+sizes)
	}
	return tool.Preview{Text: withNotes(strings.ToValidUTF8(diff, "\ufffd"), notes), Basis: basis(reply)}, nil
}

// unified compares two texts that start after skipped lines of their files.
func unified(from, to, before, after string, skipped int) (string, error) {
	diff, err := udiff.ToUnifiedDiff(from, to, before, udiff.Lines(before, after), udiff.DefaultContextLines)
	for _, hunk := range diff.Hunks {
		hunk.FromLine += skipped
		hunk.ToLine += skipped
	}
	return diff.String(), err
}

func basis(reply files.Reply) string {
	if reply.Missing {
		return fmt.Sprintf("%q absent", clip(reply.Path))
	}
	return fmt.Sprintf("%q sha256:%.64s", clip(reply.Path), reply.Effect.Hash)
}

func previewDelete(ctx context.Context, in deleteInput) (tool.Preview, error) {
	reply, _, err := send(ctx, files.Request{
		Op: files.Delete, Path: in.Path, Recursive: in.Recursive, Preview: true, Limit: maxShown, MaxResults: maxListed,
	}, nil)
	if err != nil {
		return tool.Preview{}, err
	}
	slices.SortFunc(reply.Entries, func(a, b files.Entry) int { return strings.Compare(a.Name, b.Name) })
	var notes []string
	switch {
	case reply.Missing:
		notes = append(notes, shown(reply.Name)+" does not exist")
	case reply.Folder && !in.Recursive:
		notes = append(notes, "the folder goes only if it is empty")
	case reply.Truncated:
		notes = append(notes, fmt.Sprintf("%d more omitted", reply.Count-len(reply.Entries)))
		fallthrough
	case reply.Folder:
		notes = append(notes, fmt.Sprintf("%s in all, with %s", counted(reply.Count, "path"), counted(int(reply.Size), "byte")))
	}
	return tool.Preview{Text: withNotes(listing(reply.Entries).String(), notes), Basis: basis(reply)}, nil
}
