package image

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
)

// findLogin reads Docker's credential files, and Podman's. The library's own keychain would
// run a helper from PATH, which often has a folder of a workspace in it.
func findLogin(ctx context.Context, repository name.Repository) (authn.Authenticator, error) {
	registry := repository.RegistryStr()
	keys := []string{repository.Name(), registry, "https://" + registry, "http://" + registry, "https://" + registry + "/v1/", "https://" + registry + "/v2/"}
	server := registry
	if registry == name.DefaultRegistry {
		keys, server = append(keys, strings.TrimPrefix(registry, "index.")), authn.DefaultAuthKey
	}
	files, helpers := hostfs.RegistryLogins()
	for _, file := range files {
		var c struct {
			Auths       map[string]authn.AuthConfig
			CredsStore  string
			CredHelpers map[string]string
		}
		text, err := os.ReadFile(file)
		if hostfs.Absent(err) || err == nil && len(bytes.TrimSpace(text)) == 0 {
			continue
		} else if err != nil {
			return nil, err
		} else if json.Unmarshal(text, &c) != nil { // the reason could quote a password
			return nil, hint.With(fmt.Errorf("%s is not a valid credential file", file), "mend it, or sign in again with docker login")
		}
		if helper := cmp.Or(c.CredHelpers[server], c.CredHelpers[registry], c.CredsStore); helper != "" {
			// Docker lists each registry that its store has a login for, so the others need no helper.
			listed := helper != c.CredsStore || slices.ContainsFunc(keys, func(key string) bool { _, ok := c.Auths[key]; return ok })
			if login, err := askHelper(ctx, helpers, helper, server); login != nil || err != nil && listed {
				return login, err
			}
		}
		for _, key := range keys {
			if login := c.Auths[key]; login.Password+login.IdentityToken+login.RegistryToken != "" {
				return authn.FromConfig(login), nil
			}
		}
	}
	return authn.Anonymous, nil
}

// askHelper returns nil if the helper has no login for that server. It runs one only from
// the system's folders and from own, which every sandbox protects.
func askHelper(ctx context.Context, own, helper, server string) (authn.Authenticator, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	program := "docker-credential-" + helper
	dirs := slices.DeleteFunc([]string{own, "/usr/local/bin", "/usr/bin", "/bin", "/snap/bin", "/run/current-system/sw/bin"}, func(dir string) bool { return dir == "" })
	i := slices.IndexFunc(dirs, func(dir string) bool {
		_, err := exec.LookPath(filepath.Join(dir, program))
		return err == nil
	})
	if i < 0 || strings.Contains(helper, "/") {
		return nil, hint.With(fmt.Errorf("the credential helper %.80q is not in a system folder", program),
			"a sandbox may be able to write to PATH, so link the helper into %s", dirs[0])
	}
	command := exec.CommandContext(ctx, filepath.Join(dirs[i], program), "get")
	command.Dir, command.Env = "/", append(os.Environ(), "PATH="+strings.Join(dirs, ":"))
	command.Stdin, command.WaitDelay = strings.NewReader(server), time.Second
	out, err := command.Output()
	var login struct{ Username, Secret string }
	switch {
	case err != nil && bytes.Contains(out, []byte("credentials not found")):
		return nil, nil
	case err != nil || json.Unmarshal(out, &login) != nil: // what it printed may hold a secret
		return nil, hint.With(fmt.Errorf("%s gave no login for %s", display.Name(program), server), "see why with: echo %s | %s get", server, display.Name(program))
	case login.Secret == "":
		return nil, nil
	case login.Username == "<token>":
		return authn.FromConfig(authn.AuthConfig{IdentityToken: login.Secret}), nil
	}
	return authn.FromConfig(authn.AuthConfig{Username: login.Username, Password: login.Secret}), nil
}
