package main

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// imageWorkdir is also where E2B's programs work.
const imageWorkdir = "home/user/"

// imageFiles is what the workspace of a session on the image starts with. History keeps a file of 64 KiB or more in another way.
var imageFiles = tree{"a": {0o644, "the image's\n"}, "d/a": {0o755, strings.Repeat("the image's\n", 6000)}}

// buildImage writes an image of two layers as docker save would, and returns its reference.
func buildImage(dir string) (string, error) {
	system := tree{"etc/passwd": {0o644, "root:x:0:0::/root:/bin/bash\n"}, imageWorkdir + "gone": {0o644, "the upper layer hides this"}}
	for name, source := range map[string]string{"bin/busybox": "/bin/busybox", "bin/bash": "/bin/bash-static"} {
		program, err := os.ReadFile(source)
		if err != nil {
			return "", fmt.Errorf("the image needs busybox-static and bash-static: %w", err)
		}
		system[name] = file{0o755, string(program)}
	}
	for name := range strings.FieldsSeq("cat chmod cp ln mkdir mv rm sed sh") {
		system["bin/"+name] = file{symlink, "busybox"}
	}
	work := tree{imageWorkdir + ".wh.gone": {}}
	for name, f := range imageFiles {
		work[imageWorkdir+name] = f
	}
	lower, upper := system.tar(), work.tar()
	digest := func(layer string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(layer))) }
	config, err := json.Marshal(object{
		"os": "linux", "architecture": runtime.GOARCH, "config": object{"Env": []string{"PATH=/bin"}, "WorkingDir": "/" + imageWorkdir},
		"rootfs": object{"type": "layers", "diff_ids": []string{digest(lower), digest(upper)}},
	})
	archive := tree{
		"manifest.json": {0o644, `[{"Config": "config.json", "Layers": ["lower.tar", "upper.tar"]}]`},
		"config.json":   {0o644, string(config)}, "lower.tar": {0o644, lower}, "upper.tar": {0o644, upper},
	}
	path := filepath.Join(dir, "image.tar")
	return "docker-archive:" + path, errors.Join(err, os.WriteFile(path, []byte(archive.tar()), 0o644))
}

func (t tree) tar() string {
	var out bytes.Buffer
	w := tar.NewWriter(&out) // a buffer takes all, and the pull checks the rest
	for _, name := range slices.Sorted(maps.Keys(t)) {
		if f := t[name]; f.mode == symlink {
			_ = w.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: f.content})
		} else {
			_ = w.WriteHeader(&tar.Header{Name: name, Mode: f.mode, Size: int64(len(f.content))})
			_, _ = w.Write([]byte(f.content))
		}
	}
	_ = w.Close()
	return out.String()
}
