package history

import "slices"

// Entry returns the one with an id, or the start of one, and reads no other's changes.
func (v View) Entry(id string) (Entry, error) {
	l, err := v.log()
	if err != nil {
		return Entry{}, err
	}
	parts, undone, err := l.choose(Choice{ID: id}, false)
	if err != nil {
		return Entry{}, err
	}
	last := parts[len(parts)-1]
	return Entry{
		Call: last.Call, Time: last.began, Undone: undone, Undo: last.Undoes != nil, Changes: Changes(v.Workspace.Path, parts...),
		Interrupted: slices.ContainsFunc(parts, func(p *Part) bool { return p.Interrupted }),
	}, nil
}
