package mirror

import (
	"cmp"
	"strings"
)

func (f *finder) golang() {
	saved := assignments(f.Read(cmp.Or(f.Getenv("GOENV"), f.inConfig("go/env"))))
	setting := func(name string) string { return cmp.Or(f.Getenv(name), saved[name]) }

	// Each entry keeps the comma or bar that says when to try the next.
	var proxies string
	for rest := setting("GOPROXY"); rest != ""; {
		entry, after := rest, ""
		if at := strings.IndexAny(rest, ",|"); at >= 0 {
			entry, after = rest[:at], rest[at:at+1]
		}
		rest = rest[len(entry)+len(after):]
		if entry = strings.TrimSpace(entry); entry != "" && entry != "direct" && entry != "off" {
			if !strings.Contains(entry, ":/") && !strings.HasPrefix(entry, "/") {
				entry = "https://" + entry
			}
			entry = f.url(entry)
		}
		if entry != "" {
			proxies += entry + after
		}
	}
	f.setEnv("GOPROXY", strings.TrimRight(proxies, ",|"))

	// A checksum database is a name or a key, and then perhaps a URL.
	name, at, _ := strings.Cut(setting("GOSUMDB"), " ")
	f.setEnv("GOSUMDB", strings.TrimSpace(name+" "+f.urls(at)))
	for _, patterns := range []string{"GOPRIVATE", "GONOPROXY", "GONOSUMDB"} {
		f.setEnv(patterns, setting(patterns))
	}
}
