package journal

import (
	"bytes"
	"reflect"
	"strings"
	"testing"
)

func readAll(journal []byte) (records []Record, err error) {
	for r, err := range Read(bytes.NewReader(journal)) {
		if err != nil {
			return records, err
		}
		records = append(records, r)
	}
	return records, nil
}

// FuzzRead reads any bytes as a journal, and then the same after a kill has cut them short.
func FuzzRead(f *testing.F) {
	file := State{ID: ID{1, 2, 3}, Mode: Regular | 0o644, Links: 2, Modified: -4, Size: 3}
	var whole []byte
	for _, r := range []Record{
		{Kind: Before, Guarded: true, At: 5, State: file, Path: "/w/a"},
		{Kind: Content, State: file, Data: []byte("old")},
		{Kind: Before, State: State{Mode: Symlink, Target: "a"}, Path: "/w/link"},
		{Kind: Content, State: file, Blob: 1}, {Kind: Void, State: file}, {Kind: Made, State: file}, {Kind: End},
	} {
		whole = r.Append(whole)
		f.Add(whole, uint(len(whole)-1))
	}
	if records, err := readAll(whole); err != nil || len(records) != 7 {
		f.Fatalf("read %d of 7 records: %v", len(records), err)
	}
	f.Add(append(whole, make([]byte, 100)...), uint(len(whole)))
	f.Add(Record{Kind: End + 1}.Append(whole), uint(0))
	f.Add(Record{Kind: Before, Path: strings.Repeat("x", maxPath+1)}.Append(nil)[:headerSize], uint(0))

	f.Fuzz(func(t *testing.T, journal []byte, cut uint) {
		cut %= uint(len(journal) + 1)
		records, _ := readAll(journal)
		var again []byte
		var beforeCut []Record
		for _, r := range records {
			if r.Kind < Before || r.Kind > End || len(r.Path) > maxPath || len(r.State.Target) > maxPath {
				t.Fatalf("it let %+v through", r)
			}
			// The header's eighth word ends with the length of Data, and no record may claim more than is there.
			size := int64(0)
			for i, b := range journal[len(again)+2+7*8+4:][:4] {
				size |= int64(b) << (8 * i)
			}
			if r.Offset+size > int64(len(journal)) || r.Kind == Content && r.Blob == 0 && r.State.Size != size {
				t.Fatalf("%+v has %d bytes of data, in a journal of %d", r, size, len(journal))
			}
			withData := r
			withData.Data = journal[r.Offset:][:size]
			if again = withData.Append(again); int64(len(again)) != r.Offset+size {
				t.Fatalf("%+v ends at %d", r, len(again))
			} else if uint(len(again)) <= cut {
				beforeCut = append(beforeCut, r)
			}
		}
		if got, err := readAll(again); err != nil || !reflect.DeepEqual(got, records) {
			t.Errorf("written again, %+v is %+v: %v", records, got, err)
		}
		if got, err := readAll(journal[:cut]); !reflect.DeepEqual(got, beforeCut) || err != nil && cut <= uint(len(again)) {
			t.Errorf("cut at %d it has %+v, want %+v: %v", cut, got, beforeCut, err)
		}
	})
}
