package fs

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/display/diff"
	"github.com/mitten/mitten/internal/fileops"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/tool"
)

// Bounds on one patch.
const (
	maxPatchSize  = 8 << 20
	maxPatchFiles = 5000
)

func patchTool() tool.Tool {
	return tool.Tool{
		Name: "fs:patch", Like: "fs:write_file",
		Description: "Change, add, move or delete text files in one step: all of the patch applies, or none.",
		Parameters: schema(
			nonEmpty(text("patch", "A unified diff, or apply_patch text from *** Begin Patch to *** End Patch.")),
			charsetParam(),
		),
		Inspect: typed(inspectPatch),
		Preview: typed(previewPatch),
		Run:     run(applyPatch),
	}
}

type patchInput struct {
	Patch   string `json:"patch"`
	Charset string `json:"charset"`
}

func badPatch(format string, args ...any) *tool.Error {
	return tool.Errorf(tool.InvalidArguments, "cannot read the patch: "+format, args...)
}

func (in patchInput) parse() (files []fileops.FilePatch, err error) {
	if len(in.Patch) > maxPatchSize {
		return nil, tool.Errorf(tool.LimitExceeded, "the patch has %d bytes, and the limit is %d", len(in.Patch), maxPatchSize).WithHint("send it in parts")
	}
	text := strings.TrimPrefix(in.Patch, "\ufeff")
	// The patch's own line endings are not those of its files.
	if strings.Count(text, "\r\n") == strings.Count(text, "\n") {
		text = strings.ReplaceAll(text, "\r\n", "\n")
	}
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	first := slices.IndexFunc(lines, func(line string) bool { return strings.TrimSpace(line) == beginPatch || strings.HasPrefix(line, "@@") })
	if first >= 0 && lines[first][0] != '@' {
		files, err = parseEnvelope(lines, first)
	} else {
		files, err = parseUnified(lines)
	}
	switch {
	case err != nil:
		return nil, err
	case len(files) == 0:
		return nil, badPatch("it names no file").WithHint("start with --- a/FILE, +++ b/FILE and a line of @@, or with %s", beginPatch)
	case len(files) > maxPatchFiles:
		return nil, tool.Errorf(tool.LimitExceeded, "the patch has %d files, and the limit is %d", len(files), maxPatchFiles).WithHint("send it in parts")
	}
	return files, nil
}

// added is the text that a patch writes.
func added(files []fileops.FilePatch) string {
	var text strings.Builder
	for _, f := range files {
		for _, h := range f.Hunks {
			for _, line := range h.Lines {
				if line[0] == '+' {
					text.WriteString(line[1:] + "\n")
				}
			}
		}
	}
	return text.String()
}

// inspectPatch shows rules a patch as one write to all of its paths.
func inspectPatch(ctx context.Context, call *scope.Call, in patchInput) (tool.Intent, error) {
	files, err := in.parse()
	if err != nil {
		return tool.Intent{}, err
	}
	var paths, written, removed, gone []string
	take := func(list *[]string, name string, noFollow bool) error {
		intent, reply, err := locate(ctx, call, fileops.Request{Path: name, Change: true, NoFollow: noFollow}, false)
		paths, *list = append(paths, intent.Paths["path"]...), append(*list, reply.Path)
		return err
	}
	for _, f := range files {
		if f.From != "" && f.From != f.To {
			first := len(paths)
			err = take(&removed, f.From, true)
			gone = append(gone, paths[first:]...)
		}
		if f.To != "" && err == nil {
			err = take(&written, f.To, false)
		}
		if err != nil {
			return tool.Intent{}, err
		}
	}
	intent := tool.Intent{Paths: map[string][]string{"path": paths}, Removes: gone}
	intent.LikeArguments, _ = json.Marshal(map[string]string{"content": added(files)})
	intent.Asks, err = asksAbout(ctx, call, written, removed)
	return intent, err
}

func sendPatch(ctx context.Context, call *scope.Call, in patchInput, preview bool) (fileops.Reply, error) {
	files, err := in.parse()
	if err != nil {
		return fileops.Reply{}, err
	}
	for i := range files {
		f := &files[i]
		f.ExpectFrom, f.ExpectTo = call.Pinned(f.From), call.Pinned(f.To)
		f.From, f.To = expandHome(ctx, call, f.From), expandHome(ctx, call, f.To)
	}
	reply, _, err := send(ctx, call, fileops.Request{Op: fileops.Patch, Patches: files, Charset: in.Charset, Preview: preview, Limit: fileops.MaxLimit}, nil)
	return reply, err
}

func previewPatch(ctx context.Context, call *scope.Call, in patchInput) (tool.Preview, error) {
	reply, err := sendPatch(ctx, call, in, true)
	if err != nil {
		return tool.Preview{}, err
	}
	if reply.Truncated {
		return tool.Preview{}, tooLargeToShow(fmt.Sprintf("its changes span more than %dMiB", fileops.MaxLimit>>20), "send the patch in parts")
	}
	var text strings.Builder
	for _, f := range reply.Patched {
		from, to := display.Name(f.Name), display.Name(f.Name)
		if f.Created {
			from = "/dev/null"
		} else if f.Deleted {
			to = "/dev/null"
		}
		changes := diff.Unified(from, to, f.Before, f.After, f.Skipped)
		if f.Binary {
			changes = withNotes(changes, []string{patchedOf(f).String() + ", whose binary content is not shown"})
		} else if changes == "" {
			changes = withNotes("", []string{patchedOf(f).String() + ", with no line changes"})
		}
		text.WriteString(strings.TrimSuffix(changes, "\n") + "\n")
	}
	return tool.Preview{Text: text.String(), Basis: fmt.Sprintf("sha256:%.64s", reply.Effect.Hash)}, nil
}

type patchOutput struct {
	Files     []patched `json:"files"`
	Truncated bool      `json:"truncated"`
	Private   bool      `json:"private,omitempty"`
}

type patched struct {
	Path string `json:"path"`
	Kind string `json:"kind"`
}

func patchedOf(f fileops.Patched) patched {
	p := patched{Path: display.Clip(f.Name, maxProse), Kind: "modified"}
	if f.Created {
		p.Kind = "created"
	} else if f.Deleted {
		p.Kind = "deleted"
	}
	return p
}

func (p patched) String() string { return p.Kind + " " + display.Name(p.Path) }

func applyPatch(ctx context.Context, call *scope.Call, in patchInput) (patchOutput, error) {
	reply, err := sendPatch(ctx, call, in, false)
	out, room := patchOutput{Files: []patched{}, Truncated: reply.Truncated}, outputLimit(call)
	for _, f := range reply.Patched {
		out.Private = out.Private || f.Private
		if room -= len(f.Name) + len("modified \n"); room >= 0 {
			out.Files = append(out.Files, patchedOf(f))
		} else {
			out.Truncated = true
		}
	}
	return out, err
}

func (o patchOutput) Render() string {
	var lines []string
	for _, f := range o.Files {
		lines = append(lines, f.String())
	}
	notes := privateNote(o.Private)
	if o.Truncated {
		notes = append(notes, "the whole patch was applied; its other files are not listed")
	}
	return withNotes(strings.Join(lines, "\n"), notes)
}
