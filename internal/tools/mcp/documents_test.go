package mcp

import (
	"os"
	"testing"

	"github.com/mitten/mitten/internal/store"
)

func TestALoginThatCannotBeReadCanBeRemovedButPinsCannot(t *testing.T) {
	files := Files(t.TempDir())
	for kind, stays := range map[string]bool{store.Logins: false, store.Pins: true} {
		d := store.Document{Kind: kind, Name: "a.json"}
		if err := os.MkdirAll(files.LocateDocument(d), 0o700); err != nil { // which not even root can read
			t.Fatal(err)
		}
		err := files.UpdateDocument(t.Context(), d, func([]byte) ([]byte, error) { return nil, nil })
		if _, gone := os.Stat(files.LocateDocument(d)); (gone == nil) != stays || (err != nil) != stays {
			t.Errorf("%s: removing gives %v, and then %v", kind, err, gone)
		}
	}
}
