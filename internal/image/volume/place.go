package volume

import (
	"errors"
	"os"

	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/image/layer"
)

// Place makes a lasting volume without mounting it. upper, unless empty, is moved in as all that has changed since base.
// The caller has a [layer.Store.Pin] on its layers.
func Place(state, id string, base layer.Base, upper string) (err error) {
	v := &Volume{options: Options{State: state, ID: id}, record: record{Version: version, Base: base, Generation: 1}}
	if v.folder, err = hostfs.LockFolder(Folder(state, id)); err != nil {
		return err
	}
	defer hostfs.Unlock(v.folder)
	if err = v.prepare(v.record); err == nil && upper != "" {
		err = errors.Join(os.Remove(v.Upper()), os.Rename(upper, v.Upper()))
	}
	if err != nil {
		return err
	}
	return v.save(v.record)
}
