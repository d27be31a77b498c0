package server

import (
	"errors"
	"os"
	"path/filepath"
	"sync"

	"github.com/mitten/mitten/internal/hostfs"
)

// privateFolders holds a locked folder for each private server, and in it one for each session
// that has files in the state folder. No user can have its name.
func privateFolders(state string) string { return filepath.Join(state, "users", ".private") }

// closePrivate removes what a private server's sessions have in the state folder, since their records end with it.
func (s *Server) closePrivate() error {
	var closing sync.WaitGroup
	places := make(chan struct{}, 16)
	for _, one := range s.inUse(everyone) {
		places <- struct{}{}
		closing.Go(func() {
			_ = s.end(one) // the runtime's Close would report no more than the removal does
			<-places
		})
	}
	closing.Wait()
	return s.releasePrivate(s.private)
}

// sweepPrivate does the same for the servers that were killed. What it cannot remove is left for the next time.
func (s *Server) sweepPrivate() {
	entries, _ := os.ReadDir(privateFolders(s.State)) // there is none before the first
	for _, entry := range entries {
		if stale, err := hostfs.TryFolder(filepath.Join(privateFolders(s.State), entry.Name())); err == nil {
			_ = s.releasePrivate(stale)
		}
	}
}

func (s *Server) releasePrivate(folder *os.File) error {
	defer hostfs.Unlock(folder)
	entries, err := os.ReadDir(folder.Name())
	for _, entry := range entries {
		err = errors.Join(err, s.removeFiles(entry.Name(), filepath.Join(folder.Name(), entry.Name())))
	}
	if len(entries) > 0 {
		s.Runtime.CollectSoon()
	}
	return errors.Join(err, os.Remove(folder.Name()))
}
