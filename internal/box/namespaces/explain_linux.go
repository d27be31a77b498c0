//go:build amd64 || arm64

package namespaces

import (
	"path"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/backend"
)

// Explain is a Guard's method.
func (k *MountGuard) Explain(file string, write bool) (backend.Denial, bool) {
	kind, hint := k.plan.Explain(*k.shown.Load(), file, write)
	return backend.Denial{Kind: kind, Target: path.Clean(file), Hint: hint}, kind != ""
}

// Blame is a Guard's method.
func (k *MountGuard) Blame(file string, errno unix.Errno) (backend.Denial, bool) {
	denial, blocked := k.Explain(file, errno == unix.EROFS || errno == unix.EBUSY)
	if !blocked && errno == unix.EACCES && !k.plan.MayStart(file) {
		return backend.Denial{Kind: "exec", Target: denial.Target, Hint: "allow it under policy.exec_paths"}, true
	}
	// gVisor checks a folder's mode before its mount, so a file that cannot be made is "denied".
	if write, refused := k.Explain(file, true); !blocked && refused && errno == unix.EACCES && k.LookUp != nil && k.LookUp(file) {
		return write, true
	}
	// What the sandbox cannot see is missing, never refused.
	return denial, blocked && (denial.Kind != "read" || errno == unix.ENOENT)
}

// Blanks is a Guard's method.
func (k *MountGuard) Blanks() (hidden []backend.Denial) {
	for _, g := range *k.shown.Load() {
		if g.Blank {
			hidden = append(hidden, backend.Denial{Kind: "hidden", Target: g.Path, Hint: g.Hint})
		}
	}
	return hidden
}
