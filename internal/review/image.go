package review

import (
	"strings"

	"github.com/mitten/mitten/internal/session/grant"
)

// imageOf returns the image whose files a tool sees, or "".
func (r *reviewer) imageOf(t Tool) string {
	switch {
	case t.Own != nil && !t.Own.Created:
		return t.Own.Image
	case t.isFileTool() || t.startsPrograms() && t.Can != 0:
		return r.Config.Image
	}
	return ""
}

// checkImages finds images that a registry can replace, behind tools that may have more rights than the session.
func (r *reviewer) checkImages() {
	for _, t := range r.Tools {
		if t.Own == nil || t.Own.Image == "" || grant.ImageFiles(t.Own.Image) != nil || strings.Contains(t.Own.Image, "@") {
			continue
		}
		subject, isServer := strings.CutPrefix(t.Own.Name, "mcp_servers.")
		if !isServer {
			subject = t.Name
		}
		r.add("unpinned-image", Warning, subject, "it runs whatever "+t.Own.Image+" stands for when that is pulled",
			"add its digest, as in IMAGE@sha256:…")
	}
}
