package hostfs

import "testing"

func TestWithin(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"/data", "/data"}: true, {"/data/a/b", "/data"}: true, {"/data", "/"}: true, {"/", "/"}: true, {"/data/a", "/data/"}: true,
		{"/data-old", "/data"}: false, {"/data", "/data/a"}: false, {"/", "/data"}: false,
	} {
		if got := Within(pair[0], pair[1]); got != want {
			t.Errorf("Within(%q, %q) = %v", pair[0], pair[1], got)
		}
	}
}
