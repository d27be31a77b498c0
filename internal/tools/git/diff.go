package git

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/mitten/mitten/internal/tools/capture"
)

type diffInput struct {
	location
	Staged  bool     `json:"staged,omitempty" jsonschema:"Show what is staged for the next commit."`
	Ref     string   `json:"ref,omitempty" jsonschema:"A commit to compare the files with, such as HEAD; or a range, such as main...topic or HEAD~1..HEAD."`
	Paths   []string `json:"paths,omitempty" jsonschema:"Only these files or folders, from the top of the repository. No patterns."`
	Context *uint16  `json:"context,omitempty" jsonschema:"Unchanged lines around each change. Default: 3."`
	Stat    bool     `json:"stat,omitempty" jsonschema:"List the files with their counts of lines, and no patch."`
}

type diffOutput struct {
	changedFiles
	Diff     string `json:"diff"`
	DiffFile string `json:"diff_file,omitempty"`
}

// changedFiles sums up a diff.
type changedFiles struct {
	Files     []fileStat `json:"files"`
	Truncated bool       `json:"truncated"`
}

type fileStat struct {
	Path    string `json:"path"`
	From    string `json:"from,omitempty"`
	Added   int    `json:"added"`
	Deleted int    `json:"deleted"`
	Binary  bool   `json:"binary,omitempty"`
}

// plainDiff gives one format whatever the config says, and runs none of its programs.
var plainDiff = []string{"--no-ext-diff", "--no-textconv", "--no-color", "--no-relative", "--find-renames", "--submodule=short"}

func diff(r *repo, in diffInput) (*diffOutput, error) {
	if err := checkRevision("ref", in.Ref); err != nil {
		return nil, err
	}
	if in.Staged && strings.Contains(in.Ref, "..") {
		return nil, invalid("staged compares with one commit, and ref is a range").WithHint("leave one of them out")
	}
	selection, err := pathspecs(in.Paths)
	if err != nil {
		return nil, err
	}
	if in.Ref != "" {
		selection = slices.Insert(selection, 0, in.Ref)
	}
	if in.Staged {
		selection = slices.Insert(selection, 0, "--cached")
	}
	// Outside a repository, git diff would compare any two files instead.
	if _, err := r.git("rev-parse", "--git-dir"); err != nil {
		return nil, err
	}
	out := &diffOutput{}
	if out.changedFiles, err = r.changedFiles("diff", selection...); err != nil {
		return nil, err
	}
	if in.Stat {
		return out, nil
	}
	format := []string{"diff", "--src-prefix=a/", "--dst-prefix=b/"}
	if in.Context != nil {
		format = append(format, fmt.Sprintf("--unified=%d", *in.Context))
	}
	patch := capture.New(r.saved, "diff", r.limit)
	_, err = r.run(command{args: slices.Concat(format, plainDiff, selection), stdout: patch})
	kept := patch.Finish()
	out.Diff, out.DiffFile, out.Truncated = kept.Text, kept.File, out.Truncated || kept.Truncated
	return out, err
}

// changedFiles lists what git diff or git show finds in a selection.
func (r *repo) changedFiles(verb string, selection ...string) (changedFiles, error) {
	answer, err := r.run(command{args: slices.Concat([]string{verb, "--numstat", "-z"}, plainDiff, selection)})
	if err != nil {
		return changedFiles{}, err
	}
	list := changedFiles{Files: []fileStat{}, Truncated: answer.truncated}
	const jsonOverhead = 40
	room := r.limit
	for records := answer.records(); len(records) > 0; records = records[1:] {
		fields := strings.SplitN(records[0], "\t", 3)
		if len(fields) < 3 {
			continue
		}
		file := fileStat{Path: fileName(fields[2]), Binary: fields[0] == "-"}
		file.Added, _ = strconv.Atoi(fields[0])
		file.Deleted, _ = strconv.Atoi(fields[1])
		// A rename has no name here, and two in the records that follow.
		if file.Path == "" {
			if len(records) < 3 {
				break
			}
			file.From, file.Path, records = fileName(records[1]), fileName(records[2]), records[2:]
		}
		if room -= len(file.Path) + len(file.From) + jsonOverhead; room < 0 {
			list.Truncated = true
			break
		}
		list.Files = append(list.Files, file)
	}
	return list, nil
}

func (c changedFiles) list() string {
	var text strings.Builder
	for _, file := range c.Files {
		size := fmt.Sprintf("+%d -%d", file.Added, file.Deleted)
		if file.Binary {
			size = "binary"
		}
		fmt.Fprintf(&text, "%s (%s)\n", moved(file.From, file.Path), size)
	}
	if c.Truncated {
		text.WriteString("[more files are left out]\n")
	}
	return text.String()
}

func (o *diffOutput) Render() string {
	switch {
	case o.Diff != "":
		return o.Diff
	case len(o.Files) == 0 && !o.Truncated:
		return "No differences.\n"
	}
	return o.list()
}
