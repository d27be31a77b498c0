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

func TestATokenInAPathStaysOutside(t *testing.T) {
	for _, token := range []string{"kX3vQ9aTzL0pWn7B", "9f86d081884c7d659a2feaa0c55ad015", "0b1e7c52-93fa-4d1c-8e07-5a6f2c9d41b3", "t/plainword"} {
		for scheme, lend := range map[string]bool{"https": true, "HTTPS": false, "http": true} {
			at := "//example.com/" + token + "/team/"
			files := map[string]string{
				"/home/.npmrc":             "registry=" + scheme + ":" + at + "\n" + at + ":_authToken=another-12345",
				"/home/.cargo/config.toml": "registries.own.index = 'sparse+" + scheme + ":" + at + "'",
				"/home/.m2/settings.xml":   "<settings><mirrors><mirror><url>" + scheme + ":" + at + "</url></mirror></mirrors></settings>",
			}
			env := map[string]string{"PIP_INDEX_URL": scheme + ":" + at, "UV_INDEX": scheme + ":" + at, "GOPROXY": scheme + ":" + at}
			set := Find(Host{Home: "/home", Lend: lend, Getenv: func(name string) string { return env[name] }, Read: func(file string) string { return files[file] }})
			shown := fmt.Sprint(set.Env, set.Files, set.Notices)
			if strings.Contains(shown, token) || strings.Count(shown, "/team/") < 6 {
				t.Errorf("a sandbox gets %s", shown)
			}
			if lent := slices.ContainsFunc(set.Tokens, func(t Token) bool { return t.After+t.Value == "/"+token }); lent != (scheme == "https") {
				t.Errorf("%s over %s: the gateway gets %v", token, scheme, set.Tokens)
			}
		}
	}
	for _, path := range []string{"/artifactory/api/npm/npm-virtual/", "/repository/python3-releases-2024/", "/api/v4/projects/12345678/packages/npm/", "/_packaging/CompanyPackages/a%2Fb/"} {
		if got := find("registry=https://example.com" + path).Files[Dir+"/npmrc"]; got != "registry=https://example.com"+path+"\n" {
			t.Errorf("%s became %q", path, got)
		}
	}
}
