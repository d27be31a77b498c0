package plan

import (
	"fmt"
	"io/fs"
	"os"

	"github.com/mitten/mitten/internal/hostfs"
)

// A grant is a path as the policy names it, with the file that it led to when the plan was made.
type grant struct {
	path, real string
	info       fs.FileInfo
}

func (p *Plan) remember(file, found string) {
	if info, err := os.Stat(found); err == nil {
		p.grants = append(p.grants, grant{file, found, info})
	}
}

// Replaced names a grant that is no longer the file or folder that the sandbox was given.
func (p *Plan) Replaced() error {
	for _, g := range p.grants {
		if g.real != p.workspace && !p.holds(g.real) {
			continue
		}
		if now, err := os.Stat(g.path); err != nil || !os.SameFile(g.info, now) {
			return fmt.Errorf("%s was moved or replaced from outside", g.path)
		}
	}
	return nil
}

// holds reports whether the sandbox has a grant by itself. One that is reached through another follows its name.
func (p *Plan) holds(file string) bool {
	own := false
	for _, g := range p.places {
		if g.origin == granted && g.Source != file && g.Writable && hostfs.Within(file, g.Source) && p.Setup.Landlock != nil {
			return false
		}
		own = own || g.origin == granted && g.Source == file
	}
	return own
}
