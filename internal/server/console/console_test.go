package console

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
)

func get(path string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	Pages{}.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w
}

func TestEveryFileComesWithItsTypeAndThePolicy(t *testing.T) {
	entries, err := fs.ReadDir(files, "static")
	if err != nil || len(entries) == 0 {
		t.Fatalf("%d files: %v", len(entries), err)
	}
	paths := []string{"/"}
	for _, entry := range entries {
		paths = append(paths, Assets+entry.Name())
	}
	// The browser would stop these, but only on a path that a test takes.
	forbidden := regexp.MustCompile(`innerHTML|outerHTML|insertAdjacentHTML|document\.write|\beval\(|localStorage|document\.cookie|(src=|href=|from |url\()"?(https?:)?//`)
	for _, path := range paths {
		w := get(path)
		if w.Code != http.StatusOK || w.Body.Len() == 0 || w.Header().Get("Content-Type") == "" {
			t.Errorf("%s gives %d, with the type %q", path, w.Code, w.Header().Get("Content-Type"))
		}
		if policy := w.Header().Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
			t.Errorf("%s has the policy %q", path, policy)
		}
		if found := forbidden.FindString(w.Body.String()); found != "" {
			t.Errorf("%s holds %s", path, found)
		}
	}
}

func TestNothingElseIsServed(t *testing.T) {
	for _, name := range []string{"missing.js", "../console.go", "%2e%2e/static/main.js", ".", "main.js/"} {
		if w := get(Assets + name); w.Code != http.StatusNotFound {
			t.Errorf("%s gives %d", name, w.Code)
		}
	}
	if w := get(Assets); w.Code != http.StatusFound || w.Header().Get("Location") != "../" {
		t.Errorf("the folder gives %d, to %q", w.Code, w.Header().Get("Location"))
	}
}
