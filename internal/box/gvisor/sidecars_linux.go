//go:build amd64 || arm64

package gvisor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/mitten/mitten/internal/box/plan"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
)

// maxSidecars bounds the mounts. A release has fewer than ten.
const maxSidecars = 64

// neededSidecars are those without which a rootless runtime starts nothing, if it knows of them.
var neededSidecars = []string{"gvisor_sentry", "gvisor-sentry-prewarmer"}

// locate returns where a path of the runtime leads, unless a sandbox could change what is there.
func locate(planned *plan.Plan, path string) (string, error) {
	file, writable, err := planned.Locate(path)
	if writable {
		return "", hint.With(fmt.Errorf("a sandbox may write the gVisor runtime %s", path), "move it out of the workspace and write_paths")
	}
	if err == nil && hostfs.HasOtherName(file) {
		return "", hint.With(fmt.Errorf("the gVisor runtime %s has another hard link, by which a sandbox may write it", path), "replace it with a copy")
	}
	return file, err
}

// sidecars returns a mount for each file in the folder beside a runtime. One mount of the
// whole folder would leave its links dangling, since the stage has none of the host's paths.
func sidecars(planned *plan.Plan, runtime string) (mounts []wire.Mount, err error) {
	folder := sidecarsBeside(runtime)
	if _, err := os.Lstat(folder); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if _, err := locate(planned, folder); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(folder)
	if err != nil {
		return nil, err
	}
	if len(entries) > maxSidecars {
		return nil, fmt.Errorf("%s holds more than %d files", folder, maxSidecars)
	}
	for _, entry := range entries {
		path := filepath.Join(folder, entry.Name())
		file, err := locate(planned, path)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%s leads nowhere: %w", path, err)
		} else if err != nil {
			return nil, err
		}
		info, err := os.Stat(file)
		if err != nil {
			return nil, err
		}
		if info.Mode().IsRegular() { // the runtime runs nothing else, and looks no deeper
			mounts = append(mounts, wire.Mount{Kind: wire.Bind, Source: file, Target: filepath.Join(sidecarsBeside(runtimeAt), entry.Name()), Own: true})
		}
	}
	return mounts, nil
}

// explainFailure names what a runtime that has failed lacks, by the host's paths, which it cannot know in the stage.
// This is not asked beforehand, since some releases fall back on copies of their own.
func explainFailure(runtime string, failure error) error {
	folder := sidecarsBeside(runtime)
	for _, name := range neededSidecars {
		if !mentions(runtime, name) {
			continue
		}
		file := filepath.Join(folder, name)
		info, err := os.Stat(file)
		switch {
		case err != nil:
		case !info.Mode().IsRegular() || info.Mode()&0o111 == 0:
			err = errors.New("it is not an executable file")
		default:
			err = checkStatic(file)
		}
		if err != nil {
			if cause, ok := errors.AsType[*fs.PathError](err); ok {
				err = cause.Err
			}
			return hint.With(fmt.Errorf("this runsc needs %s: %w; %w", file, err, failure), "unpack the whole release, and keep its %s folder beside runsc", sidecarFolder)
		}
	}
	return failure
}
