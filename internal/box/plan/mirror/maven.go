package mirror

import (
	"encoding/xml"
	"io"
	"slices"
	"strings"
)

// MavenFile is what .m2/settings.xml, in the sandbox's home folder, must lead to.
const MavenFile = Dir + "/settings.xml"

type mavenSettings struct {
	XMLName  xml.Name       `xml:"settings"`
	Mirrors  []mavenMirror  `xml:"mirrors>mirror"`
	Servers  []mavenServer  `xml:"servers>server"`
	Profiles []mavenProfile `xml:"profiles>profile"`
	Active   []string       `xml:"activeProfiles>activeProfile"`
}

type mavenMirror struct {
	ID        string         `xml:"id"`
	URL       string         `xml:"url"`
	MirrorOf  string         `xml:"mirrorOf,omitempty"`
	Blocked   string         `xml:"blocked,omitempty"`
	Releases  *mavenVersions `xml:"releases"`
	Snapshots *mavenVersions `xml:"snapshots"`
}

type mavenVersions struct {
	Enabled string `xml:"enabled,omitempty"`
}

type mavenServer struct {
	ID       string `xml:"id"`
	Username string `xml:"username"`
	Password string `xml:"password"`
}

type mavenProfile struct {
	ID           string        `xml:"id"`
	ByDefault    bool          `xml:"activation>activeByDefault"`
	Repositories []mavenMirror `xml:"repositories>repository"`
	Plugins      []mavenMirror `xml:"pluginRepositories>pluginRepository"`
}

func (f *finder) maven() {
	file := f.inHome(".m2/settings.xml")
	text := f.Read(file)
	if text == "" {
		return
	}
	var given mavenSettings
	decoder := xml.NewDecoder(strings.NewReader(text))
	decoder.CharsetReader = func(_ string, r io.Reader) (io.Reader, error) { return r, nil } // ASCII under any name
	if decoder.Decode(&given) != nil {                                                       // its error could quote a token
		f.notice("left out %s, which is not valid", file)
		return
	}
	kept := mavenSettings{Active: given.Active}
	kept.Mirrors = f.mavenMirrors(given.Mirrors, given.Servers, &kept)
	for _, p := range given.Profiles {
		p.Repositories, p.Plugins = f.mavenMirrors(p.Repositories, given.Servers, &kept), f.mavenMirrors(p.Plugins, given.Servers, &kept)
		kept.Profiles = append(kept.Profiles, p)
	}
	if len(f.set.Servers["maven"]) > 0 {
		data, _ := xml.MarshalIndent(kept, "", "  ") // strings always encode
		f.set.Files[MavenFile] = string(data) + "\n"
	}
}

// mavenMirrors scrubs a list, and adds to kept the logins for it. Others, such as those for publishing, stay outside.
func (f *finder) mavenMirrors(list []mavenMirror, logins []mavenServer, kept *mavenSettings) (scrubbed []mavenMirror) {
	value := func(text string) string { return f.expand(strings.TrimSpace(text), `\$\{env\.(\w+)\}`) }
	for _, m := range list {
		s, ok := f.server(value(m.URL))
		if !ok {
			continue
		}
		m.URL = f.inside(s)
		scrubbed = append(scrubbed, m)
		same := func(login mavenServer) bool { return strings.TrimSpace(login.ID) == strings.TrimSpace(m.ID) }
		i := slices.IndexFunc(logins, same)
		if i < 0 || slices.ContainsFunc(kept.Servers, same) {
			continue
		}
		if password := value(logins[i].Password); strings.Contains(password, "{") && strings.HasSuffix(password, "}") {
			f.notice("%v gets no credential, since its password is encrypted", s.at)
		} else if user, password := f.login(s, value(logins[i].Username), password); user != "" {
			kept.Servers = append(kept.Servers, mavenServer{m.ID, user, password})
		}
	}
	return scrubbed
}
