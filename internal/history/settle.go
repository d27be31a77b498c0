package history

// PartsFolder holds one user's history of a workspace.
func (s *Store) PartsFolder(w Workspace, user string) string { return s.folders(w, user)[0] }

// Settle seals the parts whose writer was killed, which only the files that it wrote can complete.
func (v View) Settle() error {
	_, err := v.log()
	return err
}
