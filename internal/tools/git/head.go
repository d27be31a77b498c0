package git

import (
	"fmt"
	"strings"
)

// position is where HEAD is.
type position struct {
	// Branch is empty when HEAD is detached, and Head before the first commit.
	Branch   string `json:"branch"`
	Head     string `json:"head"`
	Detached bool   `json:"detached"`
}

func (p position) String() string {
	switch {
	case p.Detached:
		return "detached HEAD at " + short(p.Head)
	case p.Head == "":
		return fmt.Sprintf("branch %s, with no commits yet", p.Branch)
	}
	return fmt.Sprintf("branch %s at %s", p.Branch, short(p.Head))
}

func (r *repo) position() (position, error) {
	ref, err := r.query("symbolic-ref", "--quiet", "HEAD")
	if err != nil {
		return position{}, err
	}
	hash, err := r.resolve("HEAD")
	return position{Branch: strings.TrimPrefix(ref, "refs/heads/"), Head: hash, Detached: ref == ""}, err
}

// resolve returns the commit that a checked revision names, or nothing.
func (r *repo) resolve(revision string) (string, error) {
	hash, err := r.query("rev-parse", "--verify", "--quiet", revision+"^{commit}")
	// A range or an exclusion is answered too, but is not one commit.
	if strings.Trim(hash, "0123456789abcdef") != "" {
		hash = ""
	}
	return hash, err
}

// operation names what git has begun and not finished, if anything.
func (r *repo) operation(at position) (string, error) {
	answer, err := r.run(command{args: []string{"cat-file", "--batch-check=%(objecttype)"}, stdin: "MERGE_HEAD\nCHERRY_PICK_HEAD\nREVERT_HEAD\nREBASE_HEAD\n"})
	if err != nil {
		return "", err
	}
	types := strings.Split(answer.stdout, "\n")
	for i, name := range []string{"merge", "cherry-pick", "revert", "rebase"} {
		// REBASE_HEAD can outlast its rebase, which ends back on a branch.
		if i < len(types) && types[i] == "commit" && (name != "rebase" || at.Detached) {
			return name, nil
		}
	}
	return "", nil
}
