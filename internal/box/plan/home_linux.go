package plan

import (
	"path"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/hostfs"
)

// HomeOnHost returns the private home folder in the state folder, or "" if there is none.
func (p *Plan) HomeOnHost() string {
	for _, g := range p.places {
		if g.origin == home && g.Kind == wire.Bind && hostfs.Within(g.Source, path.Join(p.state, "homes")) {
			return g.Source
		}
	}
	return ""
}
