package mcp

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/session/grant"
	"github.com/mitten/mitten/policy"
)

// ImageChange stands for the tool's name in the Change of a server's image.
const ImageChange = "(its image)"

// pinnedImage is what an archive or an OCI folder held. A registry's image changes only by a pull that a person asks for.
type pinnedImage struct {
	Ref string `json:"ref"`
	ID  string `json:"id"`
}

// locateInImage finds the only code that such a server has on the host: scripts in the folders that it is granted.
func locateInImage(host *hostfs.Reader, s server, base string) program {
	p := program{image: grant.ImageFrom(base, s.Image), args: slices.Concat([]string{s.Command}, s.Args), cwd: s.Cwd}
	own, _ := grant.Policy(policy.Policy{Workspace: "/"}, "", s.Policy) // decoding has checked it
	var mounted program
	for i, word := range p.args {
		if !among(path.Ext(word), scriptEndings) && (i > 0 || !strings.Contains(word, "/")) {
			continue
		}
		for _, g := range slices.Concat(own.ReadPaths, own.WritePaths) {
			if rest, within := strings.CutPrefix(hostfs.Anchor(s.Cwd, word)+"/", path.Clean(cmp.Or(g.At, g.Path))+"/"); within && path.IsAbs(g.Path) {
				mounted.addScript(host, path.Join(g.Path, rest))
			}
		}
	}
	p.onPath = outermost(mounted.code)
	return p
}

// launch is how a server's program starts this time.
type launch struct {
	args  []string
	dir   string
	image pinnedImage
}

// resolve fetches the server's image, if it has one, and checks it against the pin before any of it runs.
func (k *serverRunner) resolve(ctx context.Context) (launch, error) {
	l := launch{args: k.program.args, dir: k.program.cwd}
	if k.program.image == "" {
		return l, nil
	}
	base, err := k.scope.Image(ctx, k.program.image)
	if err != nil {
		return l, withHint(err)
	}
	l.dir, l.image = cmp.Or(l.dir, base.Workdir, "/"), pinnedImage{k.program.image, base.ImageID}
	if k.entry.Command == "" {
		if l.args = slices.Concat(base.Entrypoint, k.entry.Args); len(k.entry.Args) == 0 {
			l.args = append(l.args, base.Cmd...)
		}
	}
	if len(l.args) == 0 {
		return l, fmt.Errorf("%s names no program to run: give one in %s", k.program.image, k.key("command"))
	}
	changed := false
	_, err = k.pins().update(ctx, func(pins *lock) bool {
		before := pins.PendingImage
		pins.PendingImage = ""
		if changed = pins.Image.Ref == l.image.Ref && pins.Image != l.image && grant.ImageFiles(l.image.Ref) != nil; changed {
			pins.PendingImage = l.image.ID
		}
		return before != pins.PendingImage
	})
	if changed && err == nil {
		err = fmt.Errorf("%s has changed since it was pinned; if you changed it, run mitten tools accept %s", l.image.Ref, quote(k.name))
	}
	return l, err
}
