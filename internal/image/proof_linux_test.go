package image_test

import (
	"net/http"
	"strings"
	"testing"
)

func TestAnImageGetsNoStoredLayerByNamingIt(t *testing.T) {
	t.Parallel()
	s, home, other, private := newStore(t), newRegistry(t), newRegistry(t), small(t, "canary")
	manifest := home.manifest(private)
	ref := home.tag("1", manifest)
	textOf(t, s, ref)

	// The same registry shares a layer without sending it again, with the repositories that have it.
	home.intercept = func(w http.ResponseWriter, request *http.Request) bool {
		denied := strings.HasSuffix(request.URL.Path, "/stranger/blobs/"+layerOf(manifest, 0))
		if denied {
			w.WriteHeader(http.StatusNotFound)
		}
		return denied
	}
	if text := textOf(t, s, strings.Replace(ref, "/app", "/sibling", 1)); text != "canary" || home.requests[layerOf(manifest, 0)] != 1 {
		t.Errorf("a sibling has %q, after the requests %v", text, home.requests)
	}

	decoy := small(t, "decoy")
	config := other.add(private.Config())
	other.do(func() { other.content[layerOf(manifest, 0)] = decoy.Layers[0] })
	claim := object{"config": config, "layers": other.manifest(decoy)["layers"]}
	for what, ref := range map[string]string{
		"another repository":          strings.Replace(ref, "/app", "/stranger", 1),
		"another blob of its own":     home.tag("2", object{"config": config, "layers": home.manifest(decoy)["layers"]}),
		"a registry that says it has": other.tag("1", manifest),
		"a folder":                    other.folder(t, t.TempDir(), index(other.add(claim))),
	} {
		if _, err := s.Get(t.Context(), ref, nil); err == nil || !strings.Contains(err.Error(), "layer 1 of 1") {
			t.Errorf("%s gives %v", what, err)
		}
	}
	if text := textOf(t, s, private.Archive(t)); text != "canary" || stored(s) != 1 {
		t.Errorf("an archive that has the layer says %q, and %d are stored", text, stored(s))
	}
}
