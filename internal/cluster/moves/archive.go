package moves

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http/httputil"
	"path/filepath"
	"strconv"

	"github.com/klauspost/compress/zstd"

	"github.com/mitten/mitten/internal/cluster/objects"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/image/worker"
	"github.com/mitten/mitten/internal/store/postgres"
)

// An object is a line with its format's version, and then in one zstd stream: a line with its manifest, the
// trees of its plain folders, and the tree of an overlay's folder. Package tree has their form. A worker of its own
// reads each of those two parts, which may be absent, so they are framed in chunks as HTTP's bodies are.
const (
	magic   = "mitten archive "
	version = "1"
)

// A manifest describes a session. A layer's has only Upper.
type manifest struct {
	// Plain names the plain folders in their order, and Upper says that there is an overlay's.
	Plain []string `json:"plain,omitempty"`
	Upper bool     `json:"upper,omitempty"`
	// Base is that of its volume, if it has one.
	Base *layer.Base `json:"base,omitempty"`
	// State is the state folder that it lay in, and WorkspaceID what [Mover.WorkspaceID] will return.
	State       string `json:"state,omitempty"`
	WorkspaceID string `json:"workspace_id,omitempty"`
	// Visible holds the files with a secret's name that commands may read.
	Visible vouched `json:"visible,omitzero"`
}

type unpackRequest struct {
	Dirs []string
	// Owners says that there are users beside root.
	Owners bool
}

var (
	packJob   = worker.Define("pack", pack)
	unpackJob = worker.Define("unpack session", unpack)
)

// writeArchive returns what the folders take on the disk. upper may be empty.
func writeArchive(ctx context.Context, w io.Writer, about manifest, plain []string, upper string) (size postgres.Size, err error) {
	if _, err := io.WriteString(w, magic+version+"\n"); err != nil {
		return size, err
	}
	packed, _ := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20)) // these are valid
	var sizes []int64
	part := func(view worker.View, dirs []string) error {
		chunks := httputil.NewChunkedWriter(packed)
		view.Out = chunks
		each, err := packJob.Run(ctx, view, dirs)
		if sizes = append(sizes, each...); err != nil {
			return err
		}
		return chunks.Close()
	}
	about.Upper = upper != ""
	if err = json.NewEncoder(packed).Encode(about); err == nil && len(plain) > 0 {
		err = part(worker.OwnFolders(false, plain...))
	}
	if err == nil && about.Upper {
		err = part(worker.View{Folders: []worker.Folder{{Path: upper, At: "/upper"}}}, []string{"/upper"})
	}
	if err != nil {
		return size, err
	}
	for i, bytes := range sizes {
		if i < len(about.Plain) && about.Plain[i] == historyFolder {
			size.History += bytes
		} else {
			size.Bytes += bytes
		}
	}
	return size, packed.Close()
}

// A download is an object that has been unpacked beside where its folders will go.
type download struct {
	manifest
	// staging has the plain folders, and draft the overlay's.
	staging, draft string
	cleanUps       []func()
}

func (d *download) plain(i int) string { return filepath.Join(d.staging, strconv.Itoa(i)) }
func (d *download) upper() string      { return filepath.Join(d.draft, "upper") }

// discard removes what has not been moved away. What it cannot is swept up later.
func (d *download) discard() {
	for _, cleanUp := range d.cleanUps {
		cleanUp()
	}
}

func (m *Mover) staging() string { return filepath.Join(m.state, "arriving") }

// download returns only what is whole and on the disk.
func (m *Mover) download(ctx context.Context, o postgres.Object) (*download, error) {
	d := new(download)
	err := m.objects.Get(ctx, o.Key, o.Sum, func(r io.Reader) error {
		in, err := d.readManifest(r)
		if err == nil && len(d.Plain) > 0 {
			err = m.unpackPlain(ctx, d, httputil.NewChunkedReader(in))
		}
		if err == nil && d.Upper {
			err = m.unpackUpper(ctx, d, httputil.NewChunkedReader(in))
		}
		return err
	})
	if err != nil {
		d.discard()
		return nil, err
	}
	return d, nil
}

func (d *download) readManifest(r io.Reader) (*bufio.Reader, error) {
	raw := bufio.NewReader(r)
	switch first, err := raw.ReadSlice('\n'); {
	case errors.Is(err, objects.ErrUnavailable):
		return nil, err
	case err != nil || len(first) <= len(magic) || string(first[:len(magic)]) != magic:
		return nil, fmt.Errorf("%w: one is no archive", objects.ErrDamaged)
	case string(first) != magic+version+"\n":
		return nil, hint.With(fmt.Errorf("an object has format %.20q, and this release reads %s", first[len(magic):len(first)-1], version), "upgrade Mitten")
	}
	packed, _ := zstd.NewReader(raw, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(1<<20)) // these are valid
	in := bufio.NewReader(packed)
	line, err := in.ReadBytes('\n')
	if err != nil {
		return nil, err
	}
	return in, json.Unmarshal(line, &d.manifest)
}

func (m *Mover) unpackPlain(ctx context.Context, d *download, in io.Reader) error {
	held, err := hostfs.Claim(m.staging())
	if err != nil {
		return err
	}
	d.staging, d.cleanUps = held.Name(), append(d.cleanUps, func() { _ = hostfs.Release(held) })
	view, at := worker.OwnFolders(true, d.staging)
	var request unpackRequest
	for i := range d.Plain {
		request.Dirs = append(request.Dirs, filepath.Join(at[0], filepath.Base(d.plain(i))))
	}
	view.In = in
	_, err = unpackJob.Run(ctx, view, request)
	return err
}

func (m *Mover) unpackUpper(ctx context.Context, d *download, in io.Reader) error {
	draft, discard, err := m.layers().PinnedDraft()
	if err != nil {
		return err
	}
	d.draft, d.cleanUps = draft, append(d.cleanUps, discard)
	view := worker.View{Folders: []worker.Folder{{Path: d.draft, At: "/draft", Writable: true}}, In: in}
	_, err = unpackJob.Run(ctx, view, unpackRequest{[]string{"/draft/upper"}, hasUsers()})
	return err
}
