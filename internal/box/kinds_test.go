package box

import (
	"slices"
	"testing"
)

func TestWhichKindsAToolMayChoose(t *testing.T) {
	for _, c := range []struct {
		config, accel string
		want          []string
	}{
		{"namespaces", "", []string{"", "namespaces", "gvisor", "microvm"}},
		{"namespaces", "tcg", []string{"", "namespaces", "gvisor", "microvm"}},
		{"gvisor", "kvm", []string{"", "gvisor", "microvm"}},
		{"gvisor", "tcg", []string{"", "gvisor"}},
		{"microvm", "", []string{"", "microvm"}},
		{"microvm", "tcg", []string{"", "microvm"}},
	} {
		o := Options{Isolation: c.config, MicroVM: MicroVM{Accel: c.accel}}
		if got := slices.DeleteFunc(append([]string{""}, KindNames()...), o.LoweredBy); !slices.Equal(got, c.want) {
			t.Errorf("under %s with accel %q, a tool may choose %q, want %q", c.config, c.accel, got, c.want)
		}
	}
}
