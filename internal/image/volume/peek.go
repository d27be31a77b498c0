package volume

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strconv"

	"github.com/mitten/mitten/internal/image/layer"
)

// Peek returns the Base and the upper folder of a lasting volume, whether it is open or not.
func Peek(state, id string) (base layer.Base, upper string, err error) {
	var r record
	text, err := os.ReadFile(filepath.Join(Folder(state, id), recordFile))
	if err == nil {
		err = json.Unmarshal(text, &r)
	}
	return r.Base, filepath.Join(Folder(state, id), strconv.Itoa(r.Generation), "upper"), err
}
