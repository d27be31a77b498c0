package mitten

import (
	"context"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/image"
	"github.com/mitten/mitten/sandbox"
)

// PullImage returns an image for [sandbox.WithImage], and fetches it unless the state folder has it.
// ref is a registry reference, oci:FOLDER or docker-archive:FILE.
func PullImage(ctx context.Context, state, ref string) (sandbox.Image, error) {
	base, err := image.Store{State: state}.Get(ctx, ref, nil)
	return base, hint.SpellOut(err)
}
