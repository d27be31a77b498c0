package image_test

import (
	"io"
	"log"
	"net/http/httptest"
	"runtime"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	reg "github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

func TestImagesThatAnotherProgramWrote(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(reg.New(reg.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	img, err := random.Image(10, 3)
	must(t, err)
	id, _ := img.ConfigName()
	list := mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: img, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: runtime.GOARCH}}})
	tag, _ := name.NewTag(server.Listener.Addr().String() + "/team/app:1")
	dir := t.TempDir()
	_, err = layout.Write(dir+"/oci", list)
	must(t, err, remote.WriteIndex(tag, list), tarball.WriteToFile(dir+"/app.tar", tag, img))
	for _, ref := range []string{tag.String(), "oci:" + dir + "/oci", "docker-archive:" + dir + "/app.tar"} {
		s := newStore(t)
		if base, err := s.Get(t.Context(), ref, nil); err != nil || base.ImageID != id.String() || stored(s) != len(base.Layers) {
			t.Errorf("%s: got %s, %v", ref, base.ImageID, err)
		}
	}
}
