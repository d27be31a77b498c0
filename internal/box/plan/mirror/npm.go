package mirror

import (
	"cmp"
	"encoding/base64"
	"maps"
	"regexp"
	"slices"
	"strings"
)

func (f *finder) npm() {
	variable := func(key string) string {
		return cmp.Or(f.Getenv("npm_config_"+key), f.Getenv("NPM_CONFIG_"+strings.ToUpper(key)))
	}
	values := assignments(f.Read(cmp.Or(variable("userconfig"), f.inHome(".npmrc"))))
	values["registry"] = cmp.Or(variable("registry"), values["registry"])

	var text strings.Builder
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if key != "registry" && (!strings.HasPrefix(key, "@") || !strings.HasSuffix(key, ":registry")) {
			continue
		}
		if s, ok := f.server(f.expand(values[key], `\$\{(\w+)\??\}`)); ok {
			text.WriteString(key + "=" + f.inside(s) + "\n" + f.npmCredential(s, values))
		}
	}
	if text.Len() > 0 {
		// As the global settings, these yield to a project's.
		f.set.Files[Dir+"/npmrc"] = text.String()
		f.setEnv("npm_config_globalconfig", Dir+"/npmrc")
	}
}

// npmCredential returns the line for the longest part of a registry's path that has a credential, as npm chooses.
func (f *finder) npmCredential(s server, values map[string]string) string {
	for prefix := "//" + s.Host + strings.TrimSuffix(s.EscapedPath(), "/"); len(prefix) > 2; prefix = prefix[:strings.LastIndexByte(prefix, '/')] {
		setting := func(key string) string {
			return f.expand(cmp.Or(values[prefix+"/:"+key], values[prefix+":"+key]), `\$\{(\w+)\??\}`)
		}
		decoded := func(key string) string {
			data, _ := base64.RawStdEncoding.DecodeString(strings.TrimRight(setting(key), "=")) // npm is as lenient
			return string(data)
		}
		inside := "//" + s.Host + f.pathInside(s, prefix[len("//"+s.Host):])
		if token := f.token(s, setting("_authToken")); token != "" {
			return inside + "/:_authToken=" + token + "\n"
		}
		user, password, _ := strings.Cut(decoded("_auth"), ":")
		if user, password = f.login(s, cmp.Or(user, setting("username")), cmp.Or(password, decoded("_password"))); user != "" {
			return inside + "/:_auth=" + base64.StdEncoding.EncodeToString([]byte(user+":"+password)) + "\n"
		}
	}
	return ""
}

// expand fills in the user's variables, which the first group of reference names.
func (f *finder) expand(text, reference string) string {
	if !strings.Contains(text, "${") {
		return text
	}
	pattern := regexp.MustCompile(reference)
	return pattern.ReplaceAllStringFunc(text, func(found string) string { return f.Getenv(pattern.FindStringSubmatch(found)[1]) })
}
