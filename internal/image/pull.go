package image

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base32"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/mitten/mitten/internal/image/layer"
)

// maxLayers is above what Docker builds, and leaves a [layer.Base] room for checkpoints.
const maxLayers = 128

func (s Store) pull(ctx context.Context, ref reference, progress func(Progress)) (layer.Base, error) {
	stamp, err := ref.stamp() // before reading, so that a change meanwhile is noticed next time
	if err != nil {
		return layer.Base{}, err
	}
	src, err := ref.open(ctx)
	if err != nil {
		return layer.Base{}, err
	}
	defer src.close()
	base, diffIDs, err := describe(src)
	if err != nil {
		return layer.Base{}, err
	}
	base.Image = ref.given

	s.layers().Sweep()
	s.sweepProofs()
	release, err := s.layers().Pin(base.Layers...)
	if err != nil {
		return layer.Base{}, err
	}
	defer release()
	if err := s.unpackMissing(ctx, src, base.Layers, diffIDs, progress); err != nil {
		return layer.Base{}, err
	}
	r := record{recordVersion, Image{Base: base, Pulled: time.Now().UTC()}, stamp}
	for _, name := range base.Layers {
		size, err := layer.Size(filepath.Join(s.layers().Folder(), name))
		if err != nil {
			return layer.Base{}, err
		}
		r.Bytes += size
	}
	return base, s.write(s.recordFile(ref), r)
}

// describe reads an image's config. A layer depends on all below it and on the owners, so its name does too.
func describe(src *source) (base layer.Base, diffIDs []v1.Hash, err error) {
	var c struct {
		OS, Architecture string
		Config           struct {
			Env, Entrypoint, Cmd []string
			WorkingDir           string
		}
		RootFS struct {
			DiffIDs []v1.Hash `json:"diff_ids"`
		}
	}
	err = json.Unmarshal(src.config, &c)
	diffIDs = c.RootFS.DiffIDs
	switch {
	case err != nil:
		return base, nil, fmt.Errorf("read its config: %w", err)
	case c.OS != "" && c.OS != "linux" || c.Architecture != "" && c.Architecture != runtime.GOARCH:
		return base, nil, fmt.Errorf("it is for %.40q, and this machine is %s", c.OS+"/"+c.Architecture, platform)
	case len(src.layers) == 0 || len(src.layers) > maxLayers:
		return base, nil, fmt.Errorf("it has %d layers, and an image has from 1 to %d", len(src.layers), maxLayers)
	case len(diffIDs) != len(src.layers):
		return base, nil, fmt.Errorf("it has %d layers, but its config lists %d", len(src.layers), len(diffIDs))
	case strings.Contains(c.Config.WorkingDir+strings.Join(c.Config.Env, ""), "\x00"):
		return base, nil, errors.New("its variables or its working folder hold a NUL byte")
	}
	base = layer.Base{ImageID: fmt.Sprintf("sha256:%x", sha256.Sum256(src.config)), ImageLayers: len(diffIDs), Owners: ownersKey()}
	base.Env = slices.DeleteFunc(c.Config.Env, func(variable string) bool { return strings.Index(variable, "=") < 1 })
	base.Entrypoint, base.Cmd = c.Config.Entrypoint, c.Config.Cmd
	if c.Config.WorkingDir != "" {
		base.Workdir = path.Clean("/" + c.Config.WorkingDir)
	}
	chain := base.Owners
	for _, id := range diffIDs {
		chain += " " + id.String()
		sum := sha256.Sum256([]byte(chain))
		base.Layers = append(base.Layers, strings.ToLower(base32.StdEncoding.EncodeToString(sum[:])[:layer.MaxName]))
	}
	return base, diffIDs, nil
}

func (s Store) unpackMissing(ctx context.Context, src *source, names []string, diffIDs []v1.Hash, report func(Progress)) error {
	meters := make([]*meter, len(names)) // nil for a layer that need not be read
	m := &meter{report: report}
	for i, name := range names {
		switch b := src.layers[i]; {
		case s.isProven(name, b):
		case b.offered == nil && s.layers().Has(name): // checking a local file is too quick to report
			meters[i] = new(meter)
		default:
			meters[i] = m
			m.Layers, m.Total = m.Layers+1, m.Total+b.size
		}
	}
	defer m.stop()
	budget := layer.FullBudget()
	for i, m := range meters {
		if m == nil {
			continue
		} else if src.layers[i].size > budget.Bytes {
			return fmt.Errorf("layer %d of %d: %w", i+1, len(names), layer.ErrTooLarge)
		}
		m.advance(1, 0)
		err := readLayer(src.layers[i], diffIDs[i], m, func(tar io.Reader) error {
			if s.layers().Has(names[i]) {
				return readThrough(ctx, tar, budget)
			}
			return s.layers().Unpack(ctx, names[i], names[:i], tar, budget)
		})
		if err != nil {
			return fmt.Errorf("layer %d of %d: %w", i+1, len(names), err)
		}
		s.noteProof(names[i], src.layers[i])
	}
	return nil
}

// readLayer hands use a layer's tar, which fails at its end unless it is the one that the config names.
func readLayer(b blob, diffID v1.Hash, m *meter, use func(io.Reader) error) error {
	raw, err := b.open()
	if err != nil {
		return err
	}
	defer raw.Close()
	packed := bufio.NewReaderSize(io.TeeReader(raw, m), 1<<16)
	var tar io.Reader = packed
	// Media types are often wrong, and an archive has none.
	switch start, err := packed.Peek(4); {
	case err != nil && !errors.Is(err, io.EOF):
		return err
	case bytes.HasPrefix(start, []byte{0x1f, 0x8b}):
		if tar, err = gzip.NewReader(packed); err != nil {
			return err
		}
	case bytes.Equal(start, []byte{0x28, 0xb5, 0x2f, 0xfd}):
		// With a concurrency of 1 it starts no goroutine, and needs no closing.
		if tar, err = zstd.NewReader(packed, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(128<<20)); err != nil {
			return err
		}
	}
	return use(checking(tar, diffID))
}
