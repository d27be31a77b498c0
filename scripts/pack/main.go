// Pack puts mitten-cluster on a base image, and writes or pushes the result. Run it through scripts/image.
package main

import (
	"archive/tar"
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

const (
	program = "/usr/local/bin/mitten-cluster"
	// volume holds the state folder. That lies beneath it, since a volume's own root belongs to root.
	volume = "/data"
	user   = 1000
)

var login = remote.WithAuthFromKeychain(authn.DefaultKeychain)

type options struct {
	tag, base, program, arch, output string
	check                            bool
}

func main() {
	var o options
	flag.StringVar(&o.tag, "tag", "", "the image's name")
	flag.StringVar(&o.base, "base", "", "a registry reference, docker-archive:FILE, or root:FILE for a tar file of a root")
	flag.StringVar(&o.program, "program", "", "the built mitten-cluster")
	flag.StringVar(&o.arch, "arch", "", "its architecture")
	flag.StringVar(&o.output, "output", "", "the archive to write; without one, the image is pushed")
	flag.BoolVar(&o.check, "check", false, "only check the tag and the output")
	flag.Parse()
	if err := run(o); err != nil {
		fmt.Fprintln(os.Stderr, "scripts/image:", err)
		os.Exit(1)
	}
}

func run(o options) error {
	tag, err := destination(o)
	if err != nil || o.check {
		return err
	}
	base, err := openBase(o.base, o.arch)
	if err != nil {
		return fmt.Errorf("--base: %w", err)
	}
	image, err := addProgram(base, o)
	if err != nil {
		return err
	}
	if o.output != "" {
		if err := tarball.WriteToFile(o.output, tag, image); err != nil {
			return err
		}
		_, err = fmt.Println(o.output)
		return err
	}
	if err := remote.Write(tag, image, login); err != nil {
		return err
	}
	digest, err := image.Digest()
	if err == nil {
		_, err = fmt.Printf("%s@%s\n", tag, digest)
	}
	return err
}

func destination(o options) (name.Tag, error) {
	tag, err := name.NewTag(o.tag)
	if err != nil {
		return tag, fmt.Errorf("--tag: %w", err)
	}
	if o.output != "" {
		if _, err := os.Stat(filepath.Dir(o.output)); err != nil {
			return tag, fmt.Errorf("--output: %w", err)
		}
	} else if named, _ := name.NewTag(o.tag, name.WithDefaultRegistry("")); named.RegistryStr() == "" {
		// A bare name would go to a public registry.
		return tag, errors.New("--push needs a --tag that names its registry, as in registry.example.com/mitten:1")
	}
	return tag, nil
}

func openBase(base, arch string) (v1.Image, error) {
	if file, ok := strings.CutPrefix(base, "docker-archive:"); ok {
		return tarball.ImageFromPath(file, nil)
	}
	if file, ok := strings.CutPrefix(base, "root:"); ok {
		layer, err := tarball.LayerFromFile(file, tarball.WithCompressedCaching)
		if err != nil {
			return nil, err
		}
		blank, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
			OS: "linux", Architecture: arch, RootFS: v1.RootFS{Type: "layers"},
			Config: v1.Config{Env: []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG=C.UTF-8"}},
		})
		if err != nil {
			return nil, err
		}
		return mutate.AppendLayers(blank, layer)
	}
	ref, err := name.ParseReference(base)
	if err != nil {
		return nil, err
	}
	return remote.Image(ref, login, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch}))
}

func addProgram(base v1.Image, o options) (v1.Image, error) {
	file, err := base.ConfigFile()
	if err != nil {
		return nil, err
	}
	if file.OS != "linux" || file.Architecture != o.arch {
		return nil, fmt.Errorf("the base image is for %s/%s, and --arch is %s", file.OS, file.Architecture, o.arch)
	}
	reaper, err := findInit(base)
	if err != nil {
		return nil, err
	}
	layer, err := programLayer(base, o.program)
	if err != nil {
		return nil, err
	}
	image, err := mutate.AppendLayers(base, layer)
	if err != nil {
		return nil, err
	}
	env := slices.DeleteFunc(slices.Clone(file.Config.Env), func(entry string) bool {
		return strings.HasPrefix(entry, "HOME=") || strings.HasPrefix(entry, "XDG_STATE_HOME=")
	})
	return mutate.Config(image, v1.Config{
		Entrypoint: []string{reaper, "--", program}, Cmd: []string{"serve"}, User: fmt.Sprintf("%d:%[1]d", user), WorkingDir: "/",
		Env: append(env, "HOME=/home/mitten", "XDG_STATE_HOME="+volume), Labels: file.Config.Labels,
	})
}

// findInit returns a program that reaps orphans. Mitten waits only for its own children.
func findInit(base v1.Image) (string, error) {
	files := mutate.Extract(base)
	defer files.Close()
	for archive := tar.NewReader(files); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return "", errors.New("the base image has no init to reap orphans: install tini, dumb-init or catatonit in it")
		} else if err != nil {
			return "", fmt.Errorf("reading the base image: %w", err)
		}
		file := path.Join("/", header.Name)
		if header.Typeflag == tar.TypeReg && header.Mode&0o001 != 0 && slices.Contains([]string{"tini", "dumb-init", "catatonit"}, path.Base(file)) {
			return file, nil
		}
	}
}

func programLayer(base v1.Image, file string) (v1.Layer, error) {
	content, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for _, header := range []tar.Header{
		{Typeflag: tar.TypeDir, Name: volume[1:] + "/", Mode: 0o755, Uid: user, Gid: user},
		{Typeflag: tar.TypeDir, Name: "home/mitten/", Mode: 0o755, Uid: user, Gid: user},
		// Hints name commands of mitten.
		{Typeflag: tar.TypeSymlink, Name: path.Dir(program)[1:] + "/mitten", Mode: 0o777, Linkname: path.Base(program)},
		{Typeflag: tar.TypeReg, Name: program[1:], Mode: 0o755, Size: int64(len(content))},
	} {
		if err := archive.WriteHeader(&header); err != nil {
			return nil, err
		}
	}
	if _, err := archive.Write(content); err != nil {
		return nil, err
	}
	if err := archive.Close(); err != nil {
		return nil, err
	}
	// Some registries refuse a manifest that mixes Docker's media types with OCI's.
	kind := types.DockerLayer
	if manifest, err := base.MediaType(); err != nil {
		return nil, err
	} else if manifest == types.OCIManifestSchema1 {
		kind = types.OCILayer
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed.Bytes())), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(kind), tarball.WithCompressedCaching)
}
