package secretfile

import (
	"encoding/json"
	"net/url"
	"path"
)

// A record knows the files that it leaves visible by their inodes, which a copy of the workspace does not keep.

// Vouched holds the names, as a record spells them, whose files are still the ones that it knows.
type Vouched struct{ Visible, Own []string }

func identities(workspace, escaped string) (visible, own string) {
	name, _ := url.PathUnescape(escaped) // key spelled it
	visible, _ = identify(path.Join(workspace, name))
	return visible, spell((&Set{workspace: workspace}).stateOf(name))
}

// Vouch comes before a workspace and its record are copied.
func Vouch(workspace, recordFile string) (v Vouched, err error) {
	r, err := load(recordFile)
	for name, was := range r.Visible {
		if now, _ := identities(workspace, name); now == was {
			v.Visible = append(v.Visible, name)
		}
	}
	for name, was := range r.Own {
		if _, now := identities(workspace, name); now == was {
			v.Own = append(v.Own, name)
		}
	}
	return v, err
}

// Adopt makes the copy of a record know the copies of those files. Nothing has used either yet.
func (v Vouched) Adopt(workspace, recordFile string) error {
	r, err := load(recordFile)
	if err != nil || r.Version == 0 {
		return err
	}
	for _, name := range v.Visible {
		if r.Visible[name] != "" {
			r.Visible[name], _ = identities(workspace, name)
		}
	}
	for _, name := range v.Own {
		if r.Own[name] != "" {
			_, r.Own[name] = identities(workspace, name)
		}
	}
	data, _ := json.Marshal(r) // plain data always encodes
	return replace(recordFile, append(data, '\n'))
}
