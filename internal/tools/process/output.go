package process

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/tools/capture"
	"github.com/mitten/mitten/tool"
)

const maxWait = 10 * time.Minute

type outputInput struct {
	ID          string  `json:"id"`
	Cursor      int64   `json:"cursor,omitempty" jsonschema:"That of an earlier read. Default: the start."`
	WaitSeconds float64 `json:"wait_seconds,omitempty" jsonschema:"How long to wait for new output or the end, at most 600."`
	Encoding    string  `json:"encoding,omitempty" jsonschema:"base64 for output that is not text."`
}

type page struct {
	Stdout   string `json:"stdout"`
	Stderr   string `json:"stderr"`
	Cursor   int64  `json:"cursor"`
	Running  bool   `json:"running"`
	ExitCode *int   `json:"exit_code,omitempty"`
	// Dropped counts the bytes that were lost between the given cursor and this page.
	Dropped int64        `json:"dropped"`
	More    bool         `json:"more"`
	Denials []box.Denial `json:"denials"`
	Notes   []string     `json:"notes,omitempty"`
	// Screen is a terminal's, as it is now.
	Screen *string `json:"screen,omitempty"`

	// shown is the streams as a model is given them.
	shown   [2]string
	redrawn bool
}

func (in outputInput) check(end int64) error {
	switch {
	case in.Cursor < 0 || in.Cursor > end:
		return tool.Errorf(tool.InvalidArguments, "cursor is %d, and the output ends at %d", in.Cursor, end).WithHint("pass the cursor of an earlier read, or none")
	case in.WaitSeconds < 0 || in.WaitSeconds > maxWait.Seconds():
		return tool.Errorf(tool.InvalidArguments, "wait_seconds is %g, and must be from 0 to %g", in.WaitSeconds, maxWait.Seconds())
	case in.Encoding != "" && in.Encoding != "base64":
		return tool.Errorf(tool.InvalidArguments, "encoding is %.40q; give base64, or leave it out", in.Encoding)
	default:
		return nil
	}
}

func output(ctx context.Context, call *scope.Call, in outputInput) (*page, error) {
	j, err := call.Jobs.Find(in.ID)
	if err != nil {
		return nil, err
	}
	if err := in.check(j.Output.End()); err != nil {
		return nil, err
	}
	if in.WaitSeconds > 0 {
		waiting, cancel := context.WithTimeout(ctx, time.Duration(in.WaitSeconds*float64(time.Second)))
		defer cancel()
		j.Await(waiting, in.Cursor)
	}
	// The state first: output that is read after an end is all of it.
	s := statusOf(j)
	read := j.Output.Read(in.Cursor, cmp.Or(call.OutputLimit(1), capture.DefaultLimit))
	exit, denials, lost := j.Outcome()
	p := &page{
		Cursor: read.Cursor, Running: s.Running, ExitCode: s.ExitCode, Dropped: read.Dropped, More: read.More,
		Denials: append([]box.Denial{}, denials...),
	}
	for i, text := range []*string{&p.Stdout, &p.Stderr} {
		data := read.Streams[i]
		*text = capture.Escape(data)
		shown, redrawn := capture.Tidy(data)
		p.shown[i], p.redrawn = shown, p.redrawn || redrawn && in.Encoding == ""
		if in.Encoding == "base64" {
			*text = base64.StdEncoding.EncodeToString(data)
			p.shown[i] = *text
		} else if !utf8.Valid(data) && p.Notes == nil {
			p.Notes = []string{`bytes that are not UTF-8 are shown as \xNN; for the exact bytes, read again with encoding base64`}
		}
	}
	if screen, ok := j.Screen(); ok {
		p.Screen, p.redrawn = &screen.Text, false
		if in.Encoding == "" {
			// The stream adds to the screen only where lines have scrolled off it.
			if p.shown[0] = strings.ReplaceAll(p.shown[0], "\r\n", "\n"); screen.Alternate || !p.More && strings.Count(p.shown[0], "\n") < screen.Rows {
				p.shown[0] = ""
			}
		}
	}
	if lost != nil {
		p.Notes = append(p.Notes, lost.Error())
	} else if exit != nil && exit.Limit != nil {
		p.Notes = append(p.Notes, exit.Limit.Message+"; "+exit.Limit.Hint)
	}
	return p, ctx.Err()
}

func (p *page) Render() string {
	var parts []string
	if p.Dropped > 0 {
		parts = append(parts, fmt.Sprintf("[%d earlier bytes were dropped]", p.Dropped))
	}
	if p.shown[0] != "" {
		parts = append(parts, strings.TrimSuffix(p.shown[0], "\n"))
	}
	if p.shown[1] != "" {
		parts = append(parts, "[stderr]", strings.TrimSuffix(p.shown[1], "\n"))
	}
	if p.redrawn {
		parts = append(parts, "["+capture.RedrawnNote+"]")
	}
	if p.Screen != nil {
		parts = append(parts, "[screen]", *p.Screen)
	}
	for _, d := range p.Denials {
		parts = append(parts, fmt.Sprintf("[blocked by the sandbox (%s): %s; %s]", d.Kind, d.Target, d.Hint))
	}
	for _, note := range p.Notes {
		parts = append(parts, "["+note+"]")
	}
	more := ""
	if p.More {
		more = ", with more to read"
	}
	return strings.Join(append(parts, fmt.Sprintf("[the process %s; cursor %d%s]", state(p.Running, p.ExitCode), p.Cursor, more)), "\n")
}
