package hostfs

import (
	"os"
	"path/filepath"
	"slices"
)

// RegistryLogins returns Docker's and Podman's credential files, in the order in which they are read, and the
// user's own folder of credential helpers. They decide what runs outside any sandbox, so a relative path counts for nothing.
func RegistryLogins() (files []string, helpers string) {
	files = []string{
		UserPath("DOCKER_CONFIG", ".docker", "config.json"), os.Getenv("REGISTRY_AUTH_FILE"),
		filepath.Join(os.Getenv("XDG_RUNTIME_DIR"), "containers/auth.json"), UserPath("XDG_CONFIG_HOME", ".config", "containers/auth.json"),
	}
	return slices.DeleteFunc(files, func(file string) bool { return !filepath.IsAbs(file) }), UserPath("DOCKER_CONFIG", ".docker", "bin")
}
