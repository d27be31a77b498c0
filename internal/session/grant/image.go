package grant

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/yamlfile"
)

const maxImageReference = 4096

// cutImageFile splits a reference to an OCI folder or a docker archive. Both parts are empty for any other.
func cutImageFile(ref string) (prefix, path string) {
	for _, prefix := range []string{"oci:", "docker-archive:"} {
		if path, ok := strings.CutPrefix(ref, prefix); ok {
			return prefix, path
		}
	}
	return "", ""
}

// CheckImage refuses what cannot name an image. Empty stands for the host's system.
func CheckImage(ref string) error {
	prefix, path := cutImageFile(ref)
	unfit := strings.ContainsFunc(ref, unicode.IsControl) || len(ref) > maxImageReference
	if prefix == "" {
		unfit = unfit || strings.ContainsFunc(ref, unicode.IsSpace) || strings.IndexAny(ref, "-./~") == 0
	}
	if unfit || prefix != "" && path == "" {
		return fmt.Errorf("%.80q is not an image; write a reference such as debian:12, or oci:FOLDER, or docker-archive:FILE", ref)
	}
	_, err := yamlfile.ExpandHome(path)
	return err
}

// ImageFrom makes the path in a reference absolute. A relative one starts at dir.
func ImageFrom(dir, ref string) string {
	prefix, path := cutImageFile(ref)
	if path == "" {
		return ref
	}
	expanded, _ := yamlfile.ExpandHome(path) // CheckImage reports a failure
	path = hostfs.Anchor(dir, cmp.Or(expanded, path))
	abs, _ := filepath.Abs(path)
	return prefix + cmp.Or(abs, path)
}

// ImageFiles lists the archives and folders that references name. They decide what runs, so no sandbox may change them.
func ImageFiles(refs ...string) (files []string) {
	for _, ref := range refs {
		if _, path := cutImageFile(ref); path != "" {
			files = append(files, path)
		}
	}
	return files
}
