package mirror

import (
	"cmp"
	"net/url"
	"os"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

func (f *finder) pip() {
	files := []string{f.inHome(".pip/pip.conf"), f.inConfig("pip/pip.conf")}
	if named := f.Getenv("PIP_CONFIG_FILE"); named == os.DevNull {
		files = nil
	} else if named != "" {
		files = []string{named}
	}
	values := map[string]string{}
	for _, file := range files {
		readPipConfig(f.Read(file), values)
	}
	setting := func(variable, key string) string {
		return cmp.Or(f.Getenv(variable), values["install."+key], values["global."+key])
	}
	f.setEnv("PIP_INDEX_URL", f.urls(setting("PIP_INDEX_URL", "index-url")))
	f.setEnv("PIP_EXTRA_INDEX_URL", f.urls(setting("PIP_EXTRA_INDEX_URL", "extra-index-url")))
	f.setEnv("PIP_TRUSTED_HOST", strings.Join(strings.Fields(setting("PIP_TRUSTED_HOST", "trusted-host")), " "))
}

// readPipConfig adds to values by section.key. An indented line continues a value.
func readPipConfig(text string, values map[string]string) {
	var section, key string
	for line := range strings.Lines(text) {
		trimmed := strings.TrimSpace(line)
		switch at := strings.IndexAny(trimmed, "=:"); {
		case trimmed == "" || trimmed[0] == '#' || trimmed[0] == ';':
		case key != "" && (line[0] == ' ' || line[0] == '\t'):
			values[key] += " " + trimmed
		case trimmed[0] == '[':
			section, key = strings.Trim(trimmed, "[]"), ""
		case at > 0:
			key = section + "." + strings.ReplaceAll(strings.ToLower(strings.TrimSpace(trimmed[:at])), "_", "-")
			values[key] = trimmed[at+1:]
		}
	}
}

type uvURLs struct {
	Index string   `toml:"index-url,omitempty"`
	Extra []string `toml:"extra-index-url,omitempty"`
}

type uvConfig struct {
	uvURLs
	Pip     uvURLs    `toml:"pip,omitempty"`
	Indexes []uvIndex `toml:"index,omitempty"`
}

type uvIndex struct {
	Name     string `toml:"name,omitempty"`
	URL      string `toml:"url"`
	Format   string `toml:"format,omitempty"`
	Default  bool   `toml:"default,omitempty"`
	Explicit bool   `toml:"explicit,omitempty"`
}

func (f *finder) uv() {
	for _, name := range []string{"UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL"} {
		var list []string
		for word := range strings.FieldsSeq(f.Getenv(name)) {
			var index uvIndex
			if before, after, named := strings.Cut(word, "="); named && !strings.Contains(before, ":") {
				index.Name, word = before, after
			}
			if index.URL = word; f.uvIndex(&index) {
				list = append(list, strings.TrimPrefix(index.Name+"="+index.URL, "="))
			}
		}
		f.setEnv(name, strings.Join(list, " "))
	}

	var given, kept uvConfig
	if !f.readTOML(cmp.Or(f.Getenv("UV_CONFIG_FILE"), f.inConfig("uv/uv.toml")), &given) {
		return
	}
	scrub := func(u uvURLs) uvURLs {
		return uvURLs{f.url(u.Index), strings.Fields(f.urls(strings.Join(u.Extra, " ")))}
	}
	kept.uvURLs, kept.Pip = scrub(given.uvURLs), scrub(given.Pip)
	for _, index := range given.Indexes {
		if f.uvIndex(&index) {
			kept.Indexes = append(kept.Indexes, index)
		}
	}
	if len(f.set.Servers["uv"]) > 0 {
		// As the system's settings, these yield to a project's.
		f.writeTOML(Dir+"/uv/uv.toml", kept)
		f.setEnv("XDG_CONFIG_DIRS", Dir+":/etc/xdg")
	}
}

// uvIndex scrubs an index, whose credentials may lie in variables that are named after it.
func (f *finder) uvIndex(index *uvIndex) bool {
	prefix := "UV_INDEX_" + variableName(index.Name)
	if s, ok := f.server(index.URL); ok && s.User == nil && f.Getenv(prefix+"_PASSWORD") != "" {
		s.User = url.UserPassword(f.Getenv(prefix+"_USERNAME"), f.Getenv(prefix+"_PASSWORD"))
		index.URL = s.String()
	}
	index.URL = f.url(index.URL)
	return index.URL != ""
}

func variableName(name string) string {
	return strings.ToUpper(strings.NewReplacer("-", "_", ".", "_").Replace(name))
}

// readTOML reports whether the file is there and sound.
func (f *finder) readTOML(file string, into any) bool {
	text := f.Read(file)
	if text != "" && toml.Unmarshal([]byte(text), into) != nil { // its error could quote a token
		f.notice("left out %s, which is not valid", file)
		return false
	}
	return text != ""
}

func (f *finder) writeTOML(file string, value any) {
	text, _ := toml.Marshal(value) // strings and tables always encode
	f.set.Files[file] = string(text)
}
