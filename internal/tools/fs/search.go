package fs

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strings"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/fileops"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/tool"
)

// Defaults of max_results.
const (
	defaultPaths   = 200
	defaultMatches = 100
)

// coverage says how much of a tree a result leaves out.
type coverage struct {
	Truncated bool `json:"truncated"`
	fileops.Skipped
}

// render adds to a list of results what a model must know to trust it.
func (c coverage) render(results *strings.Builder, ifEmpty, ifTruncated, ifIgnored string) string {
	var notes []string
	if c.Truncated {
		notes = append(notes, "truncated; "+ifTruncated)
	} else if results.Len() == 0 {
		notes = append(notes, ifEmpty)
	}
	add := func(n int, format, noun string) {
		if n > 0 {
			notes = append(notes, fmt.Sprintf(format, counted(n, noun)))
		}
	}
	add(c.Ignored, "skipped %s that git ignores; "+ifIgnored, "path")
	add(c.Unreadable, "skipped %s; give one as path to learn why", "hidden or unreadable path")
	add(c.Binary, "skipped %s; grep -a in the shell searches those, and charset UTF-16 with no byte-order mark", "binary file")
	add(c.Links, "skipped %s; give one as path to follow it", "symbolic link")
	add(c.WrongCharset, "could not decode all of %s; set charset, such as windows-1252 or Shift_JIS", "file")
	return withNotes(results.String(), notes)
}

func (n integer) or(fallback int) int { return cmp.Or(int(min(n, math.MaxInt32)), fallback) }

func ignoredParam() param { return flag("include_ignored", "Also take in what git ignores.") }

func listTool() tool.Tool {
	return tool.Tool{
		Name:        "fs:list_dir",
		Description: "List a folder's entries by name, with the sizes of files. Links, .git and folders that git ignores are listed but not entered.",
		Parameters: schema(
			pathParam("The folder (default: the workspace)"),
			number("depth", 1, "How many levels to show. Default 1."),
		),
		ReadOnly: true,
		Inspect:  typed(inspectList),
		Run:      run(listDir),
	}
}

type listInput struct {
	Path  string  `json:"path"`
	Depth integer `json:"depth"`
}

type listOutput struct {
	Path    string          `json:"path"`
	Entries []fileops.Entry `json:"entries"`
	coverage
}

func listDir(ctx context.Context, call *scope.Call, in listInput) (listOutput, error) {
	reply, _, err := send(ctx, call, fileops.Request{Op: fileops.List, Path: in.Path, Depth: in.Depth.or(1)}, nil)
	return listOutput{Path: reply.Name, Entries: append([]fileops.Entry{}, reply.Entries...), coverage: coverage{reply.Truncated, reply.Skipped}}, err
}

func (o listOutput) Render() string {
	return o.render(listing(o.Entries), "the folder is empty", "list a subfolder, lower depth, or pick names with fs_glob", "give one as path to see into it")
}

func listing(entries []fileops.Entry) *strings.Builder {
	var b strings.Builder
	for _, e := range entries {
		switch {
		case e.IsDir:
			fmt.Fprintf(&b, "%s/\n", display.Name(e.Name))
		case e.Hidden:
			fmt.Fprintf(&b, "%s (hidden)\n", display.Name(e.Name))
		case e.Link != "":
			fmt.Fprintf(&b, "%s -> %s\n", display.Name(e.Name), display.Name(e.Link))
		default:
			fmt.Fprintf(&b, "%s (%s)\n", display.Name(e.Name), counted(int(e.Size), "byte"))
		}
	}
	return &b
}

func globTool() tool.Tool {
	return tool.Tool{
		Name:        "fs:glob",
		Description: "Find files by name or path. Skips .git and what git ignores.",
		Parameters: schema(
			nonEmpty(text("pattern", "A glob such as **/*.go or src/*.{ts,tsx}. * stays within one folder, and ** crosses any number.")),
			pathParam("The folder where the pattern starts (default: the workspace)"),
			flag("include_dirs", "Match folders too."),
			ignoredParam(),
			number("max_results", 1, fmt.Sprintf("Most paths to return. Default %d.", defaultPaths)),
		),
		ReadOnly: true,
		Inspect:  typed(inspectGlob),
		Run:      run(glob),
	}
}

type globInput struct {
	Pattern    string  `json:"pattern"`
	Path       string  `json:"path"`
	Folders    bool    `json:"include_dirs"`
	Ignored    bool    `json:"include_ignored"`
	MaxResults integer `json:"max_results"`
}

type globOutput struct {
	Paths []string `json:"paths"`
	coverage
}

func glob(ctx context.Context, call *scope.Call, in globInput) (globOutput, error) {
	in = in.fromHome()
	start, _ := in.start()
	reply, _, err := send(ctx, call, fileops.Request{
		Op: fileops.Glob, Path: in.Path, Pattern: in.Pattern, Expect: call.Pinned(start),
		Folders: in.Folders, Ignored: in.Ignored, MaxResults: in.MaxResults.or(defaultPaths),
	}, nil)
	return globOutput{Paths: append([]string{}, reply.Paths...), coverage: coverage{reply.Truncated, reply.Skipped}}, err
}

func (o globOutput) Render() string {
	var b strings.Builder
	for _, p := range o.Paths {
		b.WriteString(display.Name(p) + "\n")
	}
	return o.render(&b, "no paths match; only **/ looks into subfolders",
		"narrow the pattern or the path, or raise max_results", "set include_ignored")
}

func grepTool() tool.Tool {
	return tool.Tool{
		Name: "fs:grep",
		Description: "Search the lines of files, ignoring case by default. " +
			"Skips binary files, .git and what git ignores.",
		Parameters: schema(
			nonEmpty(text("pattern", "A regular expression (RE2).")),
			pathParam("The folder or file to search (default: the workspace)"),
			text("glob", "Only files that match, such as *.go; with a leading !, all others."),
			flag("literal", "Take the pattern as plain text."),
			flag("case_sensitive", "Tell upper case from lower."),
			charsetParam(),
			ignoredParam(),
			number("max_results", 1, fmt.Sprintf("Most lines to return. Default %d.", defaultMatches)),
		),
		ReadOnly: true,
		Inspect:  typed(inspectGrep),
		Run:      run(grep),
	}
}

type grepInput struct {
	Pattern       string  `json:"pattern"`
	Path          string  `json:"path"`
	Glob          string  `json:"glob"`
	Literal       bool    `json:"literal"`
	CaseSensitive bool    `json:"case_sensitive"`
	Charset       string  `json:"charset"`
	Ignored       bool    `json:"include_ignored"`
	MaxResults    integer `json:"max_results"`
}

type grepOutput struct {
	Matches []fileops.Match `json:"matches"`
	coverage
}

func grep(ctx context.Context, call *scope.Call, in grepInput) (grepOutput, error) {
	reply, _, err := send(ctx, call, fileops.Request{
		Op: fileops.Grep, Path: in.Path, Pattern: in.Pattern, Only: in.Glob, Literal: in.Literal, Charset: in.Charset,
		CaseSensitive: in.CaseSensitive, Ignored: in.Ignored, MaxResults: in.MaxResults.or(defaultMatches),
	}, nil)
	return grepOutput{Matches: append([]fileops.Match{}, reply.Matches...), coverage: coverage{reply.Truncated, reply.Skipped}}, err
}

func (o grepOutput) Render() string {
	var b strings.Builder
	for _, m := range o.Matches {
		fmt.Fprintf(&b, "%s:%d:%s\n", display.Name(m.Path), m.Line, m.Text)
	}
	return o.render(&b, "no matches", "narrow the pattern, the path or the glob, or raise max_results", "set include_ignored")
}
