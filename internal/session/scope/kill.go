package scope

import (
	"maps"
	"slices"
)

// Kill ends the session's sandboxes at once, where Close would first let their commands clean up.
func (s *Scope) Kill() {
	s.mu.Lock()
	if s.box != nil {
		s.box.Kill()
	}
	sides := slices.Collect(maps.Values(s.sides))
	s.mu.Unlock()
	for _, slot := range sides {
		slot.mu.Lock()
		if slot.box != nil {
			slot.box.Kill()
		}
		slot.mu.Unlock()
	}
}
