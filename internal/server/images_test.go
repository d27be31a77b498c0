package server

import (
	"errors"
	"os"
	"strings"
	"testing"
)

func TestAGlobOfImagesCannotBeEscaped(t *testing.T) {
	dir, digest := t.TempDir(), "@sha256:"+strings.Repeat("a", 64)
	if err := errors.Join(os.Mkdir(dir+"/in", 0o755), os.Mkdir(dir+"/out", 0o755), os.Symlink("../out", dir+"/in/link"), os.Symlink("in", dir+"/alias")); err != nil {
		t.Fatal(err)
	}
	for glob, refs := range map[string][2]string{ // those that it allows, and those that it does not
		"r.example.com/team/*":    {"r.example.com/team/app r.example.com/team/app:1 r.example.com/team/app" + digest, "r.example.com/team/aa/bb r.example.com/teams/app r.example.com.example.net/team/app r.example.com:81/team/app rxexample.com/team/app"},
		"r.example.com/team/**":   {"r.example.com/team/aa/bb", "r.example.com/team/../other r.example.com/team/%2e%2e/other r.example.com@example.net/team/app"},
		"r.example.com*/app":      {"r.example.com:5000/app r.example.com/app:latest", "r.example.com.example.net/app r.example.com/app:1"},
		"*.example.com/*":         {"r.example.com/app", "example.net/r.example.com/app example.net#.example.com/app net?.example.com/app net@r.example.com/app"},
		"127.0.0.1:*/app:*":       {"127.0.0.1:5000/app:1", "127.0.0.1:1@example/app:1 127.0.0.10:5000/app:1"},
		"team*/app":               {"team2/app", "team.example.net/app team:5000/app"},
		"debian:1*":               {"debian:12 library/debian:12", "debian debian:12" + digest + " example.net/debian:12 debian:1/app"},
		"oci*":                    {"ocicat", "oci:folder"},
		"oci:" + dir + "/in/**":   {"oci:" + dir + "/in/a/b", "oci:" + dir + "/in/../out oci:" + dir + "/in/link docker-archive:" + dir + "/in/a oci:" + dir + "/inner"},
		"oci:" + dir + "/alias/*": {"oci:" + dir + "/alias/link2", "oci:" + dir + "/alias/link"},
		"oci:" + dir + "/in/link": {"oci:" + dir + "/in/link", "oci:" + dir + "/out"},
		"*":                       {"example.net/a/b oci:/a", ""},
	} {
		for i, list := range refs {
			for ref := range strings.FieldsSeq(list) {
				if imageMatches(glob, ref) != (i == 0) {
					t.Errorf("%s allows %s: %v", glob, ref, i != 0)
				}
			}
		}
	}
}
