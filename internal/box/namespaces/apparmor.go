package namespaces

import (
	"fmt"
	"strings"
)

// AppArmorProfile lets one program use user namespaces where Ubuntu restricts them, and confines it no further.
func AppArmorProfile(program string) string {
	var quoted strings.Builder
	for _, b := range []byte(program) {
		if b < ' ' || b == 0x7f || strings.IndexByte(`"\*?[]{}^@,`, b) >= 0 {
			fmt.Fprintf(&quoted, `\x%02x`, b)
		} else {
			quoted.WriteByte(b)
		}
	}
	return "abi <abi/4.0>,\ninclude <tunables/global>\n\nprofile mitten \"" + quoted.String() + "\" flags=(unconfined) {\n  userns,\n}\n"
}
