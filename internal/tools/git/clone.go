package git

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/tool"
)

type cloneInput struct {
	URL    string `json:"url" jsonschema:"The repository's URL or path."`
	Path   string `json:"path,omitempty" jsonschema:"The folder to make, new or empty. Default: the repository's name, in the workspace."`
	Branch string `json:"branch,omitempty" jsonschema:"The branch or tag to check out. Default: the remote's own choice."`
	Depth  uint32 `json:"depth,omitempty" jsonschema:"Fetch only this many commits, of that one branch. Default: all history."`
}

type cloneOutput struct {
	Path string `json:"path"`
	URL  string `json:"url"`
	position
	Messages string `json:"messages,omitempty"`
}

func (cloneInput) folder() string { return "" }

func clone(r *repo, in cloneInput) (*cloneOutput, error) {
	if in.URL == "" {
		return nil, invalid("url is empty").WithHint("give one such as https://example.com/team/project.git")
	}
	if err := cmp.Or(checkURL("url", in.URL), checkText("path", in.Path), checkName("branch", in.Branch)); err != nil {
		return nil, err
	}
	folder := cmp.Or(in.Path, folderFor(in.URL))
	if folder == "" {
		return nil, invalid("url does not end in a repository's name").WithHint("name the new folder with path")
	}
	out := &cloneOutput{Path: hostfs.Anchor(r.workspace, folder), URL: withoutCredentials(in.URL)}
	if denial, blocked := r.box.Explain(out.Path, true); blocked {
		return nil, tool.Errorf(tool.Denied, "cannot clone into %s: the sandbox may not write there", out.Path).WithHint("%s", denial.Hint)
	}

	args := []string{"clone", "--quiet"}
	if in.Branch != "" {
		args = append(args, "--branch="+in.Branch)
	}
	if in.Depth > 0 {
		// Git ignores the depth when it copies a local repository's files.
		args = append(args, fmt.Sprint("--depth=", in.Depth), "--no-local")
	}
	answer, err := r.try(command{args: append(args, "--", in.URL, out.Path)})
	if err != nil {
		return nil, err
	}
	if answer.code != 0 {
		return nil, r.unreachable(answer, in.URL)
	}
	r.dir, out.Messages = out.Path, answer.remarks()
	out.position, err = r.position()
	return out, err
}

// folderFor names a clone as git does, or returns nothing.
func folderFor(url string) string {
	name := strings.TrimSuffix(strings.TrimRight(withoutCredentials(url), "/"), "/.git")
	name = strings.TrimSuffix(name[strings.LastIndexAny(name, "/:")+1:], ".git")
	if name == "." || name == ".." || name == ".git" {
		return ""
	}
	return name
}

func (o *cloneOutput) Render() string {
	return fmt.Sprintf("Cloned %s into %s, on %s\n%s", display.Name(o.URL), display.Name(o.Path), o.position, paragraph(o.Messages))
}
