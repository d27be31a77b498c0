package redact

import "bytes"

// Marker returns the replacement that data holds, in any encoding that r
// would have given it, or "" if it holds none. Such data is likely a redacted
// text on its way back to where the real value is.
func (r *Redactor) Marker(data []byte) string {
	if r == nil {
		return ""
	}
	for _, f := range r.forms {
		if len(f.to) > 0 && bytes.Contains(data, f.to) {
			return f.marker
		}
	}
	return ""
}
