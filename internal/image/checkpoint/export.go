package checkpoint

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/image/volume"
	"github.com/mitten/mitten/internal/image/worker"
)

// An exported checkpoint is a line with its format's version, a line with its manifest, and then, in one
// gzip stream, a checksum of that line, the tree of its image if it has one, and the tree of its changes.
const (
	magic       = "mitten checkpoint "
	maxManifest = 1 << 20
	// MaxImport bounds what an imported checkpoint takes on the disk.
	MaxImport = 64 << 30
)

// A manifest is what holds on any machine.
type manifest struct {
	Name string   `json:"name,omitempty"`
	Env  []string `json:"env,omitempty"`
	// Base names no layers and no owners.
	Base layer.Base `json:"base"`
}

func portable(b layer.Base) layer.Base {
	b.Layers, b.ImageLayers, b.Owners = nil, 0, ""
	return b
}

type exportRequest struct {
	Manifest []byte
	Base     layer.Base
}

type importRequest struct {
	Manifest []byte
	// HasImage says that there is an image's tree, and SkipImage that this machine has that image.
	HasImage, SkipImage bool
	Owners              bool
	Room                int64
}

// The folders that an import leaves in its draft.
const imageDir, changesDir = "image", "changes"

var (
	exportJob = worker.Define("export", export)
	importJob = worker.Define("import", unpack)
)

// Export writes a checkpoint as one file, which holds its image's files too. After an error, what was written is no such file.
func (s Store) Export(ctx context.Context, c Checkpoint, w io.Writer) error {
	release, err := s.Hold(c)
	if err != nil {
		return err
	}
	defer release()
	b := c.Base
	if err := CheckOwners(b); err != nil {
		return err
	}
	line, _ := json.Marshal(manifest{c.Name, c.Env, portable(b)}) // plain data always encodes
	if len(line) >= maxManifest {
		return fmt.Errorf("%w: its variables take more than %d bytes", ErrLimit, maxManifest)
	}
	if _, err := fmt.Fprintf(w, "%s%d\n%s\n", magic, Version, line); err != nil {
		return err
	}
	view := s.view("")
	view.Out = w
	_, err = exportJob.Run(ctx, view, exportRequest{line, b})
	return err
}

// ImportOptions say whose a checkpoint becomes.
type ImportOptions struct {
	User string
	// Name replaces the one that it was exported with.
	Name string
	// Room, unless 0, is the most that it may take on the disk.
	Room int64
	// Allow, unless nil, may refuse it by its image, which is "" for none. A stranger can claim any.
	Allow func(image string) error
	// Into, unless nil, lists it in place of the store.
	Into Catalog
}

// Import reads what Export wrote, as a new checkpoint. If this machine has its image, it shares that.
// If it is cancelled, a read of r may outlast it.
func (s Store) Import(ctx context.Context, r io.Reader, o ImportOptions) (Checkpoint, error) {
	in := bufio.NewReaderSize(r, maxManifest)
	m, line, err := readManifest(in)
	if err != nil {
		return Checkpoint{}, err
	}
	c := Checkpoint{Name: cmp.Or(o.Name, m.Name), User: o.User, Env: m.Env, Base: portable(m.Base)}
	into := cmp.Or[Catalog](o.Into, s)
	if err := into.CheckNew(c.User, c.Name); err != nil {
		return Checkpoint{}, err
	}
	request := importRequest{Manifest: line, HasImage: m.Base.ImageID != "", Room: min(cmp.Or(o.Room, MaxImport), MaxImport)}
	c.Base.Owners, request.Owners = ownersNow()
	if o.Allow != nil {
		if err := o.Allow(m.Base.Image); err != nil {
			return Checkpoint{}, err
		}
	}
	// The file names its image by an id that anyone could claim, so the local one must also be allowed by its own name.
	if local, ok := s.localImage(m.Base.ImageID, c.Base.Owners, o.Allow); ok {
		if release, err := s.Hold(Checkpoint{Base: local}); err == nil { // or it has just been removed
			defer release()
			c.Base.Layers, request.SkipImage = local.Layers, true
		}
	}
	draft, discard, err := s.layers().PinnedDraft()
	if err != nil {
		return Checkpoint{}, err
	}
	defer discard()
	dirs, err := unpackInto(ctx, draft, in, request)
	if err != nil {
		return Checkpoint{}, err
	}
	names := []string{newName(), newName()}
	release, err := s.layers().Pin(names...)
	if err != nil {
		return Checkpoint{}, err
	}
	defer release()
	for i, dir := range dirs {
		if err := s.adopt(filepath.Join(draft, dir), names[i]); err != nil {
			return Checkpoint{}, err
		}
		c.Base.Layers = append(c.Base.Layers, names[i])
	}
	c.Base.ImageLayers = len(c.Base.Layers) - 1
	return into.Save(c)
}

// unpackInto returns the folders that it has made in the draft, from the bottom up.
func unpackInto(ctx context.Context, draft string, in io.Reader, r importRequest) ([]string, error) {
	view := worker.View{Folders: []worker.Folder{{Path: draft, At: draftAt, Writable: true}}, In: in}
	switch fault, err := importJob.Run(ctx, view, r); {
	case errors.Is(err, syscall.EDQUOT) || errors.Is(err, syscall.ENOSPC):
		return nil, fmt.Errorf("%w: %w", ErrLimit, err)
	case err != nil:
		return nil, err
	case fault != "":
		return nil, fmt.Errorf("%w: %.300q", ErrInvalid, fault)
	case r.HasImage && !r.SkipImage:
		return []string{imageDir, changesDir}, nil
	}
	return []string{changesDir}, nil
}

func readManifest(in *bufio.Reader) (m manifest, line []byte, err error) {
	if first, err := in.Peek(len(magic)); err != nil && !errors.Is(err, io.EOF) {
		return m, nil, err
	} else if string(first) != magic {
		return m, nil, fmt.Errorf("%w: the file is not one that Mitten exported", ErrInvalid)
	}
	var lines [2]string
	for i := range lines {
		text, err := in.ReadSlice('\n')
		if errors.Is(err, io.EOF) || errors.Is(err, bufio.ErrBufferFull) {
			return m, nil, fmt.Errorf("%w: its manifest is cut short, or longer than %d bytes", ErrInvalid, maxManifest)
		} else if err != nil {
			return m, nil, err
		}
		lines[i] = strings.TrimSuffix(string(text), "\n")
	}
	if format := lines[0][len(magic):]; format != fmt.Sprint(Version) {
		return m, nil, hint.With(fmt.Errorf("%w: it has format %.20q, and this release reads %d", ErrInvalid, format, Version), "upgrade Mitten")
	}
	line = []byte(lines[1])
	if err = json.Unmarshal(line, &m); err == nil {
		err = m.check()
	}
	if err != nil {
		return m, nil, fmt.Errorf("%w: its manifest: %w", ErrInvalid, err)
	}
	return m, line, nil
}

// isImage compiles its patterns only when an import needs them, since every start of the program would pay.
func isImage(ref, id string) bool {
	return regexp.MustCompile(`^\PC{0,1000}$`).MatchString(ref) && regexp.MustCompile(`^[a-z0-9]{1,20}:[0-9a-f]{1,128}$`).MatchString(id)
}

func (m manifest) check() error {
	b := m.Base
	for _, v := range slices.Concat(m.Env, b.Env) {
		if strings.IndexByte(v, '=') < 1 || strings.Contains(v, "\x00") {
			return fmt.Errorf("%.80q is no variable", v)
		}
	}
	switch {
	case b.ImageID == "" && (b.Image != "" || b.Env != nil), b.ImageID != "" && !isImage(b.Image, b.ImageID):
		return fmt.Errorf("%.80q with the id %.80q is no image", b.Image, b.ImageID)
	case b.Workdir != "":
		return volume.CheckWorkdir(b.Workdir)
	}
	return nil
}

// localImage finds an image that was pulled, and never one that was imported: only a pull checks its digests.
func (s Store) localImage(id, owners string, allow func(string) error) (layer.Base, bool) {
	dir := filepath.Join(s.State, "images")
	entries, _ := os.ReadDir(dir) // one that cannot be read is unpacked afresh
	for _, entry := range entries {
		var image struct{ Base layer.Base }
		text, _ := os.ReadFile(filepath.Join(dir, entry.Name()))
		if id == "" || filepath.Ext(entry.Name()) != ".json" || json.Unmarshal(text, &image) != nil {
			continue
		}
		if b := image.Base; b.ImageID == id && b.Owners == owners && len(b.Layers) < layer.MaxLayers && s.has(b) && (allow == nil || allow(b.Image) == nil) {
			return b, true
		}
	}
	return layer.Base{}, false
}
