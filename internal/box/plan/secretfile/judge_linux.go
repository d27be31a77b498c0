package secretfile

import (
	"bytes"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/plan/gitmeta"
	"github.com/mitten/mitten/internal/hostfs"
)

// A judge decides once about the files that are present.
type judge struct {
	host  *hostfs.Reader
	set   *Set
	files map[string]Stamp

	// entries holds, by working tree, the index's entries that are candidates by name.
	entries map[string]map[string]gitmeta.Entry
	indexes map[string]Stamp
	hidden  []File
}

// decide returns the record that follows from old, and sets hidden.
func (j *judge) decide(old record) record {
	next := record{Version: version, Full: old.Full, Hidden: slices.Clone(old.Hidden), Visible: map[string]string{}, Own: maps.Clone(old.Own), Wrote: old.Wrote}
	wasHidden := old.names()
	j.hidden = nil
	for _, name := range slices.Sorted(maps.Keys(j.files)) {
		file, tree := path.Join(j.set.workspace, name), j.set.treeOf(name)
		inRepo := strings.TrimPrefix(file[len(tree):], "/")
		entry, tracked := j.entriesOf(tree)[inRepo]
		id, err := identify(file)
		was, wasVisible := old.Visible[key(name)]
		// Format 1 had looked at nothing but the .env files at the top.
		firstLook := old.Version == 0 || old.Version == 1 && !isTopDotenv(name)
		own := j.set.isOwn(old, name)
		switch {
		case own && (wasHidden[name] || !tracked):
			continue
		case wasHidden[name]:
		case err != nil:
			// It has just gone, as it does while git checks it out. Leaving it
			// out of the record hides it for this once only.
		case own, tracked && wasVisible && was == id,
			tracked && firstLook && entry.Seen,
			tracked && (wasVisible || !old.Full) && entry.Matches(j.host, file):
			next.Visible[key(name)] = id
			continue
		case !isTopDotenv(strings.TrimPrefix(name, j.set.tree.first+"/")) && j.harmless(name):
			continue // and is judged again when it changes
		case len(next.Hidden) < maxRecorded:
			next.Hidden = append(next.Hidden, key(name))
		default:
			next.Full = true
		}
		j.hidden = append(j.hidden, File{Path: file, InRepo: inRepo, Tracked: tracked})
	}
	if j.host.Failed() {
		return old // a name that is recorded as hidden stays so for good
	}
	return next
}

func (j *judge) entriesOf(tree string) map[string]gitmeta.Entry {
	if j.entries[tree] == nil {
		repo := j.set.repoAt(j.host, tree)
		if index := path.Join(repo.GitDir, "index"); repo.GitDir != "" {
			j.indexes[index], _ = StampOf(index)
		}
		j.entries[tree] = repo.Entries(j.host, func(name []byte) bool { return IsCandidate(string(name[bytes.LastIndexByte(name, '/')+1:])) })
	}
	return j.entries[tree]
}

// harmless reports whether an untracked file is secret by its name alone.
func (j *judge) harmless(name string) bool {
	file, st := path.Join(j.set.workspace, name), j.files[name]
	if st.kind == unix.S_IFLNK {
		// A link is hidden by hiding what it leads to.
		target, _ := os.Readlink(file)
		info, err := os.Stat(file)
		return isSample(path.Base(target)) || err == nil && info.IsDir()
	}
	if st.kind != unix.S_IFREG {
		return false
	}
	return !holdsSecret(j.host, file, st.size)
}
