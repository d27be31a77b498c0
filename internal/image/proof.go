package image

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/mitten/mitten/internal/image/layer"
)

// Anyone can write the digests of a private image into a config. So an image shares a stored layer only once it has
// shown that it has it: by its bytes, or by the word of a registry that has sent those bytes before.
// An empty file records each such sending.

func (s Store) proofs() string { return filepath.Join(s.folder(), "proofs") }

func (s Store) proofFile(name string, b blob) string {
	return filepath.Join(s.proofs(), fmt.Sprintf("%s.%.16x", name, sha256.Sum256([]byte(b.origin))))
}

func (s Store) isProven(name string, b blob) bool {
	_, err := os.Lstat(s.proofFile(name, b))
	return err == nil && b.offered != nil && s.layers().Has(name) && b.offered()
}

// noteProof may fail, and the layer is then read again.
func (s Store) noteProof(name string, b blob) {
	if b.offered != nil && os.MkdirAll(s.proofs(), 0o700) == nil {
		_ = os.WriteFile(s.proofFile(name, b), nil, 0o600)
	}
}

// sweepProofs removes those of layers that are gone.
func (s Store) sweepProofs() {
	entries, _ := os.ReadDir(s.proofs()) // there is none before the first
	for _, entry := range entries {
		if name, _, _ := strings.Cut(entry.Name(), "."); !s.layers().Has(name) {
			_ = os.Remove(filepath.Join(s.proofs(), entry.Name()))
		}
	}
}

// readThrough reads a layer for its digest alone.
func readThrough(ctx context.Context, tar io.Reader, left *layer.Budget) error {
	for ctx.Err() == nil {
		n, err := io.CopyN(io.Discard, tar, 1<<20)
		if left.Bytes -= n; left.Bytes < 0 {
			return layer.ErrTooLarge
		} else if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}
