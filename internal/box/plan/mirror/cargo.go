package mirror

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"
)

// CargoFile lies above every project, so it applies whatever cargo's home is, and yields to a project's own.
const CargoFile = "/.cargo/config.toml"

type cargoConfig struct {
	Source     map[string]cargoSource   `toml:"source,omitempty"`
	Registries map[string]cargoRegistry `toml:"registries,omitempty"`
	Registry   struct {
		Providers []string `toml:"global-credential-providers,omitempty"`
	} `toml:"registry,omitempty"`
}

type cargoSource struct {
	Registry    string `toml:"registry,omitempty"`
	ReplaceWith string `toml:"replace-with,omitempty"`
}

type cargoRegistry struct {
	Index string `toml:"index,omitempty"`
	Token string `toml:"token,omitempty"`
}

func (f *finder) cargo() {
	home := cmp.Or(f.Getenv("CARGO_HOME"), f.inHome(".cargo"))
	read := func(name string) (c cargoConfig) {
		if !f.readTOML(path.Join(home, name), &c) && !f.readTOML(path.Join(home, name+".toml"), &c) {
			return cargoConfig{}
		}
		return c
	}
	given := read("config")
	if len(given.Source)+len(given.Registries) == 0 {
		return
	}
	credentials := read("credentials")
	kept := cargoConfig{Source: map[string]cargoSource{}, Registries: map[string]cargoRegistry{}}
	for _, name := range slices.Sorted(maps.Keys(given.Registries)) {
		variable := "CARGO_REGISTRIES_" + variableName(name)
		if s, index, ok := f.cargoIndex(cmp.Or(f.Getenv(variable+"_INDEX"), given.Registries[name].Index)); ok {
			token := f.token(s, cmp.Or(f.Getenv(variable+"_TOKEN"), credentials.Registries[name].Token, given.Registries[name].Token))
			kept.Registries[name] = cargoRegistry{index, token}
			if token != "" {
				kept.Registry.Providers = []string{"cargo:token"}
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(given.Source)) {
		source := given.Source[name]
		if _, source.Registry, _ = f.cargoIndex(source.Registry); source.Registry != "" || name == "crates-io" {
			kept.Source[name] = source
		}
	}
	// Cargo refuses to run if a replacement is missing, as one in a folder of the host's would be.
	for name, source := range kept.Source {
		if kept.Source[source.ReplaceWith].Registry == "" && kept.Registries[source.ReplaceWith].Index == "" {
			source.ReplaceWith = ""
			kept.Source[name] = source
		}
	}
	if len(f.set.Servers["cargo"]) > 0 {
		f.writeTOML(CargoFile, kept)
	}
}

func (f *finder) cargoIndex(text string) (s server, inside string, ok bool) {
	rest := strings.TrimPrefix(text, "sparse+")
	if s, ok = f.server(rest); !ok {
		return s, "", false
	}
	return s, strings.TrimSuffix(text, rest) + f.inside(s), true
}
