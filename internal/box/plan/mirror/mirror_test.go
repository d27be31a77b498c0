package mirror

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func find(npmrc string) Set {
	files := map[string]string{"/home/.npmrc": npmrc}
	return Find(Host{Home: "/home", Lend: true, Getenv: func(string) string { return "" }, Read: func(file string) string { return files[file] }})
}

func TestACommentIsNoPartOfAMirror(t *testing.T) {
	for _, comment := range []string{"", " # corp", " ; corp", "\r"} {
		if got := find("registry=https://example.com/@scope/" + comment + "\n").Files[Dir+"/npmrc"]; got != "registry=https://example.com/@scope/\n" {
			t.Errorf("with %q: got %q", comment, got)
		}
	}
}

func TestAPasswordStaysOutside(t *testing.T) {
	for _, password := range []string{"canary-12345", "12/canary"} {
		set := find("registry=https://user:" + password + "@example.com/\n")
		if shown := fmt.Sprint(set.Env, set.Files, set.Notices); strings.Contains(shown, "canary") || !strings.Contains(shown, "npm") {
			t.Errorf("a sandbox gets %s", shown)
		}
	}
	if tokens := find("registry=https://user:canary-12345@example.com/").Tokens; !slices.ContainsFunc(tokens, func(t Token) bool { return t.Value == "canary-12345" }) {
		t.Errorf("the password alone would not be redacted: %v", tokens)
	}
}
