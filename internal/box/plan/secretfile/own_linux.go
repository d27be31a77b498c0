package secretfile

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"maps"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/history/journal"
)

// A file that a sandbox wrote holds nothing that it has not seen, so it stays visible. That lasts until anything else changes it,
// and holds again when that content is put back, as by an undo.

// A claim is a name that a sandbox is writing.
type claim struct {
	by uint64
	// id is the file's. It is zero while the change is being made.
	id journal.ID
}

func (s *Set) stateOf(name string) journal.State {
	state, _, _ := journal.Look(unix.AT_FDCWD, path.Join(s.workspace, name), unix.AT_SYMLINK_NOFOLLOW) // it is then nobody's
	return state
}

func spell(state journal.State) string { return fmt.Sprint(state.Version()) }

func (s *Set) isOwn(known record, name string) bool {
	c, recorded := s.claims[name], known.Own[key(name)]
	if c == nil && recorded == "" && known.Wrote[key(name)] == nil {
		return false
	}
	now := s.stateOf(name)
	return now.Type() == journal.Regular && (c != nil && (c.id == journal.ID{} || c.id == now.ID) || recorded == spell(now) ||
		slices.Contains(known.Wrote[key(name)], s.digest(name, now)))
}

// digest stands for the content of a regular file, if that is still as it was found. It is "" in doubt, and for an empty one.
func (s *Set) digest(name string, found journal.State) string {
	if found.Size == 0 || found.Size > maxSettingsBytes {
		return ""
	}
	file, err := os.OpenFile(path.Join(s.workspace, name), os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	sum := sha256.New()
	_, err = io.CopyN(sum, file, found.Size)
	if now, _, _ := journal.Look(int(file.Fd()), "", unix.AT_EMPTY_PATH); err != nil || now.Version() != found.Version() {
		return ""
	}
	return hex.EncodeToString(sum.Sum(nil)[:16])
}

// Claim comes before a sandbox's change to a file. fresh says that another file will take the name.
func (s *Set) Claim(by uint64, file string, fresh bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	name, inside := strings.CutPrefix(file, s.workspace+"/")
	if !inside || len(s.claims) >= maxRecorded || slices.ContainsFunc(s.hidden, func(f File) bool { return f.Path == file }) && s.stateOf(name).Type() != 0 {
		return
	}
	if fresh {
		s.claims[name] = &claim{by: by}
	} else if s.isOwn(s.known, name) {
		s.claims[name] = &claim{by: by, id: s.stateOf(name).ID}
	}
	s.settled = false
}

// Claimed follows the change, with the file that the sandbox has put at the name, if any.
func (s *Set) Claimed(file string, id journal.ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	name := strings.TrimPrefix(file, s.workspace+"/")
	if c := s.claims[name]; c != nil && c.id == (journal.ID{}) {
		if c.id, s.settled = id, false; id == (journal.ID{}) {
			delete(s.claims, name)
		}
	}
}

// Release records the claims of one writer, which has finished.
func (s *Set) Release(by uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	left, digests := map[string]string{}, map[string]string{}
	for name, c := range s.claims {
		if c.by != by {
			continue
		}
		if now := s.stateOf(name); now.ID == c.id && now.Type() == journal.Regular {
			left[key(name)], digests[key(name)] = spell(now), s.digest(name, now)
		}
		delete(s.claims, name)
		s.settled = false
	}
	if len(left) == 0 {
		return nil
	}
	return s.update(func(r record) record {
		own := maps.Clone(left)
		for escaped, version := range r.Own {
			if name, _ := url.PathUnescape(escaped); own[escaped] == "" && len(own) < maxRecorded && spell(s.stateOf(name)) == version {
				own[escaped] = version
			}
		}
		r.Own, r.Wrote = own, withDigests(r.Wrote, digests)
		return r
	})
}

// withDigests returns a copy of wrote with the latest digests added.
func withDigests(wrote map[string][]string, digests map[string]string) map[string][]string {
	next := map[string][]string{}
	if len(wrote) < maxRecorded { // what is forgotten is hidden, which is safe
		maps.Copy(next, wrote)
	}
	for name, digest := range digests {
		if old := next[name]; digest != "" && !slices.Contains(old, digest) {
			next[name] = append([]string{digest}, old[:min(len(old), maxDigests-1)]...)
		}
	}
	return next
}
