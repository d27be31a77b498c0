package image

import (
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"runtime"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/mitten/mitten/internal/display/hint"
)

const (
	platform = "linux/" + runtime.GOARCH

	// maxDocument bounds an index, a manifest and a config.
	maxDocument = 8 << 20
	maxNesting  = 4
)

// A source is an image whose layers have not been read yet.
type source struct {
	config []byte
	layers []blob
	close  func()
}

type blob struct {
	size   int64
	open   func() (io.ReadCloser, error)
	digest v1.Hash
	// Only a registry's layer has these. origin is the registry with the digest, and offered asks whether the image's repository has that.
	origin  string
	offered func() bool
}

// A fetch opens what a registry or a folder has under a digest.
type fetch func(digest v1.Hash, isManifest bool) (io.ReadCloser, error)

// resolve follows an index or a manifest to this machine's image. With sole, an index may offer only one.
func resolve(document []byte, get fetch, sole bool) (*source, error) {
	for range maxNesting {
		var d struct {
			Manifests, Layers []v1.Descriptor
			Config            *v1.Descriptor
		}
		if err := json.Unmarshal(document, &d); err != nil {
			return nil, fmt.Errorf("read its manifest: %w", err)
		}
		if d.Config != nil {
			if d.Config.MediaType != "" && !d.Config.MediaType.IsConfig() {
				return nil, fmt.Errorf("it is no container image, but %.80q", d.Config.MediaType)
			}
			src := &source{close: func() {}}
			for _, l := range d.Layers {
				src.layers = append(src.layers, get.blob(l, false))
			}
			var err error
			src.config, err = get.blob(*d.Config, false).document("config")
			return src, err
		}
		next, err := choose(d.Manifests, sole)
		if err != nil {
			return nil, err
		}
		if document, err = get.blob(next, true).document("manifest"); err != nil {
			return nil, err
		}
		sole = false
	}
	return nil, fmt.Errorf("its indexes are nested more than %d deep", maxNesting-1)
}

// choose leaves out variants such as amd64/v3, which not every processor runs.
func choose(offered []v1.Descriptor, sole bool) (chosen v1.Descriptor, err error) {
	var others []string
	for _, d := range offered {
		switch p := d.Platform; {
		case p != nil && (p.OS+"/"+p.Architecture != platform || p.Variant != "" && p.Variant != "v1" && p.Variant != "v8"):
			others = append(others, p.String())
		case chosen.Digest.Hex == "":
			chosen = d
		case sole && d.Digest != chosen.Digest:
			return chosen, errSeveral
		}
	}
	if len(offered) == 0 {
		return chosen, errors.New("its manifest is empty, or in a format older than Docker's schema 2")
	} else if chosen.Digest.Hex == "" {
		return chosen, fmt.Errorf("it has no image for %s, only for %.200q", platform, strings.Join(others, ", "))
	}
	return chosen, nil
}

var errSeveral = hint.With(errors.New("it holds several images"), "save the one that you want alone")

// blob reads no more than a descriptor's size, and checks its digest.
func (get fetch) blob(d v1.Descriptor, isManifest bool) blob {
	return blob{size: d.Size, digest: d.Digest, open: func() (io.ReadCloser, error) {
		if d.Digest.Hex == "" {
			return nil, errors.New("its manifest gives no digest")
		}
		content, err := get(d.Digest, isManifest)
		return struct {
			io.Reader
			io.Closer
		}{checking(io.LimitReader(content, d.Size), d.Digest), content}, err
	}}
}

func (b blob) document(what string) ([]byte, error) {
	if b.size > maxDocument {
		return nil, fmt.Errorf("its %s is larger than %d MiB", what, maxDocument>>20)
	}
	content, err := b.open()
	if err != nil {
		return nil, fmt.Errorf("read its %s: %w", what, err)
	}
	defer content.Close()
	text, err := io.ReadAll(content)
	if err != nil {
		return nil, fmt.Errorf("read its %s: %w", what, err)
	}
	return text, nil
}

// checking returns a reader that fails at its end unless the content has that digest.
func checking(content io.Reader, want v1.Hash) io.Reader {
	sum := sha256.New()
	if want.Algorithm == "sha512" {
		sum = sha512.New()
	}
	return &checker{content, sum, want}
}

type checker struct {
	content io.Reader
	sum     hash.Hash
	want    v1.Hash
}

func (c *checker) Read(data []byte) (int, error) {
	n, err := c.content.Read(data)
	c.sum.Write(data[:n])
	if errors.Is(err, io.EOF) && hex.EncodeToString(c.sum.Sum(nil)) != c.want.Hex {
		err = fmt.Errorf("the content does not match its digest, %s", c.want)
	}
	return n, err
}
