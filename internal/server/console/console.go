// Package console serves the web console: static files, which hold nothing of
// any user. In the browser they are a client of the API like any other.
package console

import (
	"bytes"
	"embed"
	"net/http"
	"path"
	"strings"
)

// Assets is the path beneath which the page finds its other files.
const Assets = "/console/"

//go:embed static
var files embed.FS

// contentTypes stands in for package mime, whose answers depend on the host.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
}

// With Trusted Types required and no policy allowed, no string can become markup or code.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Pages answers for "/" with the page, and beneath [Assets] with a file.
type Pages struct {
	// SignIn says that the server has an identity provider.
	SignIn bool
}

func (p Pages) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", contentPolicy)
	header.Set("Cross-Origin-Opener-Policy", "same-origin")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Referrer-Policy", "same-origin")

	name, asset := strings.CutPrefix(r.URL.Path, Assets)
	if !asset {
		name = "index.html"
	} else if name == "" {
		// Relative, so that it holds behind a proxy that adds a prefix.
		header.Set("Location", "../")
		w.WriteHeader(http.StatusFound)
		return
	}
	content, err := files.ReadFile("static/" + name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	if p.SignIn && name == "index.html" {
		content = bytes.Replace(content, []byte("<html"), []byte("<html data-sign-in"), 1)
	}
	header.Set("Content-Type", contentTypes[path.Ext(name)])
	_, _ = w.Write(content) // the client has gone
}
