//go:build linux

package e2e

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
)

type texts map[string]string

func (h *mcpHost) zipOf(files texts) string {
	var data bytes.Buffer
	archive := zip.NewWriter(&data)
	for name, text := range files {
		file, err := archive.Create(name)
		h.check(err)
		_, err = file.Write([]byte(text))
		h.check(err)
	}
	h.check(archive.Close())
	return data.String()
}

func (h *mcpHost) tarOf(files texts) string {
	var data bytes.Buffer
	compressed := gzip.NewWriter(&data)
	archive := tar.NewWriter(compressed)
	for name, text := range files {
		h.check(archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(text))}))
		_, err := archive.Write([]byte(text))
		h.check(err)
	}
	h.check(errors.Join(archive.Close(), compressed.Close()))
	return data.String()
}

// packages is a mirror for every manager, with the packages greeting and parting, which print hello. URL stands for its own.
func (h *mcpHost) packages() http.Handler {
	files := texts{"/cargo/config.json": `{"dl": "URL/crates/{crate}", "auth-required": true}`}
	for _, name := range []string{"greeting", "parting"} {
		info, wheel := name+"-1.0.dist-info/", "/"+name+"-1.0-py3-none-any.whl"
		files[wheel] = h.zipOf(texts{
			name + ".py": "print('hello')\n", info + "RECORD": "", info + "METADATA": "Metadata-Version: 2.1\nName: " + name + "\nVersion: 1.0\n",
			info + "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		})
		files["/simple/"+name+"/"] = fmt.Sprintf(`<!DOCTYPE html><a href="%s">%s</a>`, wheel, wheel[1:])

		tarball := h.tarOf(texts{"package/package.json": `{"name": "` + name + `", "version": "1.0.0"}`, "package/index.js": "console.log('hello')\n"})
		sum := sha512.Sum512([]byte(tarball))
		files["/npm/"+name+".tgz"] = tarball
		files["/npm/"+name] = fmt.Sprintf(`{"name": "%s", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {"name": "%[1]s", "version": "1.0.0",
			"dist": {"tarball": "URL/npm/%[1]s.tgz", "integrity": "sha512-%s"}}}}`, name, base64.StdEncoding.EncodeToString(sum[:]))

		crate := h.tarOf(texts{name + "-1.0.0/Cargo.toml": "[package]\nname = '" + name + "'\nversion = '1.0.0'\n", name + "-1.0.0/src/lib.rs": "hello\n"})
		files["/crates/"+name] = crate
		files["/cargo/"+name[:2]+"/"+name[2:4]+"/"+name] = fmt.Sprintf(
			`{"name": "%s", "vers": "1.0.0", "deps": [], "features": {}, "yanked": false, "cksum": "%x"}`, name, sha256.Sum256([]byte(crate)))

		module := "example.com/" + name
		at := "/go/" + module + "/@v/v1.0.0"
		files[at+".info"], files[at+".mod"] = `{"Version": "v1.0.0"}`, "module "+module+"\n"
		files[at+".zip"] = h.zipOf(texts{module + "@v1.0.0/go.mod": files[at+".mod"], module + "@v1.0.0/text": "hello\n"})

		files["/maven/example/"+name+"/1/"+name+"-1.pom"] = "<project><modelVersion>4.0.0</modelVersion><groupId>example</groupId><artifactId>" + name +
			"</artifactId><version>1</version><packaging>pom</packaging><description>hello</description></project>"
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		text, ok := files[r.URL.Path]
		if !ok {
			http.NotFound(w, r)
			return
		}
		if own := map[bool]string{true: "http://", false: "https://"}[r.TLS == nil] + r.Host; text[0] == '{' {
			text = strings.ReplaceAll(text, "URL", own)
			w.Header().Set("Content-Type", "application/json")
		}
		w.Header().Set("Cache-Control", "max-age=3600")
		_, _ = w.Write([]byte(text))
	})
}

// A manager has its settings in the home folder, and a script that fetches the package $NAME and prints hello.
type manager struct {
	program string
	// In these, URL is the mirror's, HOST its host and port, and TOKEN its token.
	settings texts
	script   string
}

var managers = []manager{
	{"pip", texts{".config/pip/pip.conf": "[global]\nindex-url = https://me:TOKEN@HOST/simple\n"},
		`"$PYTHON" -m pip install -q --retries 0 --disable-pip-version-check --no-cache-dir --target . $NAME >&2; "$PYTHON" -m $NAME`},
	{"uv", texts{".config/uv/uv.toml": "[[index]]\nurl = 'URL/simple'\ndefault = true\n", ".netrc": "machine svc.test login me password TOKEN\n"},
		`UV_HTTP_RETRIES=0 uv pip install -q --python "$PYTHON" --target . $NAME >&2; "$PYTHON" -m $NAME`},
	{"npm", texts{".npmrc": "registry=URL/npm/\n//HOST/:_authToken=${API_TOKEN}\n"},
		`echo {} >package.json; npm install --fetch-retries 0 --no-audit --no-fund $NAME >&2; node -e "require('$NAME')"`},
	{"cargo", texts{
		".cargo/config.toml":      "[source.crates-io]\nreplace-with = 'own'\n[registries.own]\nindex = 'sparse+URL/cargo/'\n[registry]\nglobal-credential-providers = ['cargo:token']\n",
		".cargo/credentials.toml": "[registries.own]\ntoken = 'Bearer TOKEN'\n",
	}, `mkdir src; touch src/lib.rs; printf '[package]\nname = "a"\nversion = "1.0.0"\n[dependencies]\n%s = "1"\n' $NAME >Cargo.toml
		CARGO_NET_RETRY=0 cargo vendor --respect-source-config >&2; cat vendor/$NAME/src/lib.rs`},
	{"go", texts{".config/go/env": "GOPROXY=https://me:TOKEN@HOST/go\nGONOSUMDB=example.com\n", ".config/go/telemetry/mode": "off"},
		`go telemetry off; go mod download example.com/$NAME@v1.0.0; cat "$(go env GOMODCACHE)/example.com/$NAME@v1.0.0/text"`},
	{"mvn", texts{".m2/settings.xml": `<?xml version="1.0" encoding="ISO-8859-1"?><settings xmlns="http://maven.apache.org/SETTINGS/1.0.0">
		<mirrors><mirror><id>own</id><mirrorOf>*</mirrorOf><url>URL/maven</url></mirror></mirrors>
		<servers><server><id>own</id><username>me</username><password>TOKEN</password></server></servers></settings>`},
		// Java takes the home folder from the account, and the test has moved it.
		`echo "<project><modelVersion>4.0.0</modelVersion><artifactId>a</artifactId><name>\${project.description}</name>
			<parent><groupId>example</groupId><artifactId>$NAME</artifactId><version>1</version></parent></project>" >pom.xml
		MAVEN_OPTS="$MAVEN_OPTS -Duser.home=$HOME -XX:TieredStopAtLevel=1" mvn -B -U validate >log || { cat log >&2; exit 1; }; grep -o hello log`},
}

func (m manager) configure(h *networkHost, url string) {
	scheme, host, _ := strings.Cut(url, "://")
	fill := strings.NewReplacer("${API_TOKEN}", "${API_TOKEN}", "https:", scheme+":", "URL", url, "HOST", host, "TOKEN", h.token)
	for name, text := range m.settings {
		h.write(h.home+"/"+name, fill.Replace(text))
	}
}

func (m manager) fetch(name string) string {
	return fmt.Sprintf("set -e; cd $(mktemp -d); NAME=%s PYTHON=%s\n%s", name, os.Getenv("MITTEN_TEST_PYTHON"), m.script)
}

// wantNoToken searches all that Mitten has given the sandbox.
func (h *networkHost) wantNoToken(a *mcpAgent) {
	h.Helper()
	// It is split, and counted inside, so that no redaction can hide a find.
	half := len(h.token) / 2
	script := fmt.Sprintf("{ env; find ~/.[a-z]* /.mitten /.cargo -type f -size -999k -not -path '*/.rustup/*' -exec cat {} +; echo %s%s; } 2>/dev/null | grep -ac '%s'\"%s\"",
		"'"+h.token[:half]+"'", h.token[half:], h.token[:half], h.token[half:])
	if got := a.shell(script).Stdout; got != "1\n" { // the one is the search's own control
		h.Errorf("the token was found %q times", got)
	}
}

func TestTheUsersMirrorsApplyInside(t *testing.T) {
	for _, m := range managers {
		t.Run(m.program, func(t *testing.T) {
			h := newNetworkHost(t, m.program)
			mirror := h.serve("svc.test", h.guarded(h.packages()))
			m.configure(h, mirror.url)
			a := h.connect(h.shut("")...)
			if reply := a.shell(m.fetch("greeting")); reply.ExitCode == 0 || !strings.Contains(reply.whole, "ask for "+mirror.host()+" with") {
				t.Fatalf("the hint does not name the mirror: %s", reply.whole)
			}
			h.open(a, mirror.host())
			if got := a.succeeds(m.fetch("greeting")); got != "hello" || !slices.Contains(mirror.received(), h.token) {
				t.Errorf("got %q, or the mirror never had its token", got)
			}
			h.wantNoToken(a)
		})
	}
}

func TestAMirrorsTokenOnlyFetchesFromIt(t *testing.T) {
	for _, kind := range []string{"namespaces", "landlock", "gvisor"} {
		t.Run(kind, func(t *testing.T) {
			h := newNetworkHost(t, "curl")
			mirror, other := h.serve("svc.test", http.HandlerFunc(greet)), h.serve("other.test", http.HandlerFunc(greet))
			h.write(h.home+"/.npmrc", "registry="+mirror.url+"\n//"+mirror.host()+"/:_authToken="+h.token+"\n")
			// A workspace's settings lend nothing.
			h.write(h.workspace+"/.npmrc", "registry="+other.url+"\n//"+other.host()+"/:_authToken=${API_TOKEN}\n")
			a := h.connect(append(h.shut(isolated(kind)), "--net", mirror.host(), "--net", other.host())...)
			for _, c := range []struct {
				server *networkServer
				flags  string
				real   bool
			}{{mirror, "", true}, {mirror, "-X PUT", false}, {mirror, "-d x", false}, {mirror, "-H 'X-HTTP-Method-Override: PUT'", false}, {other, "", false}} {
				a.succeeds(`curl -sS -H "Authorization: Bearer $(sed -n 's/.*_authToken=//p' $npm_config_globalconfig)" ` + c.flags + " " + c.server.url)
				if got := c.server.received(); len(got) != 1 || (got[0] == h.token) != c.real || !c.real && !strings.HasPrefix(got[0], "mitten_") {
					t.Errorf("%s %s received %q", c.flags, c.server.url, got)
				}
			}
		})
	}
}

func TestATokenInAMirrorsPathGoesThereAlone(t *testing.T) {
	h := newNetworkHost(t, "curl")
	h.token = "kX3vQ9aTzL0pWn7B"
	requests := make(chan string, 1)
	mirror := h.serve("svc.test", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests <- r.URL.Path + " " + r.Header.Get("X-Token")
		fmt.Fprint(w, r.URL.Path) // as an index links to its files
	}))
	h.write(h.home+"/.config/pip/pip.conf", "[global]\nindex-url = "+mirror.url+"/"+h.token+"/simple\n")
	a := h.connect(append(h.shut(""), "--net", mirror.host())...)
	h.wantNoToken(a)
	inside := a.succeeds("basename $(dirname $PIP_INDEX_URL)")
	for flags, want := range map[string]string{
		"$PIP_INDEX_URL/a/": "/REAL/simple/a/ ",
		"$PIP_INDEX_URL/" + inside + " -H 'X-Token: " + inside + "'": "/REAL/simple/" + inside + " " + inside,
		"$PIP_INDEX_URL -X PUT": "/" + inside + "/simple ",
	} {
		a.succeeds("curl -sS " + flags + " | grep ^/" + inside + "/simple")
		if got := strings.ReplaceAll(<-requests, h.token, "REAL"); got != want {
			t.Errorf("%s reached the mirror as %q", flags, got)
		}
	}
}

func TestSettingsThatASandboxCanWriteLendNothing(t *testing.T) {
	h := newNetworkHost(t)
	text := "registry=https://svc.test/\n//svc.test/:_authToken=${API_TOKEN}\n"
	applies := func(flags ...string) bool {
		return h.connect(flags...).succeeds("echo $npm_config_globalconfig") != ""
	}
	h.write(h.home+"/.npmrc", text)
	if !applies() {
		t.Fatal("the home folder's settings do not apply")
	}
	hidden := h.outside + "/hidden.yaml"
	h.write(hidden, "policy: {hidden_paths: ['~/.npmrc']}")
	if applies("--write", h.home+"/.npmrc") || applies("--config", hidden) {
		t.Error("writable or hidden settings apply")
	}
	h.write(h.workspace+"/npmrc", text)
	h.check(errors.Join(os.Remove(h.home+"/.npmrc"), os.Symlink(h.workspace+"/npmrc", h.home+"/.npmrc")))
	if applies() {
		t.Error("settings apply that lie in the workspace")
	}
	h.write(h.outside+"/dotfiles/npmrc", text)
	h.check(errors.Join(os.Remove(h.home+"/.npmrc"), os.Symlink(h.outside+"/dotfiles/npmrc", h.home+"/.npmrc")))
	if applies() {
		t.Error("settings apply that may lie in another sandbox's workspace")
	}
}

func TestJavaAndWgetReachASecretsHost(t *testing.T) {
	h := newNetworkHost(t, "java", "wget")
	private, public := h.serve("svc.test", h.guarded(http.HandlerFunc(greet))), h.serve("other.test", http.HandlerFunc(greet))
	h.write(h.workspace+"/Get.java", `class Get { public static void main(String[] urls) throws Exception { for (var url : urls) {
		var connection = java.net.URI.create(url).toURL().openConnection();
		connection.setRequestProperty("Authorization", "Bearer " + System.getenv("API_TOKEN"));
		connection.getInputStream().transferTo(System.out);
	} } }`)
	flags := h.configure(true)
	for _, kind := range []string{"namespaces", "landlock"} {
		a := h.connect(append(flags, "--isolation", kind)...)
		// Under landlock, Java cannot set up the IPv6 socket that it would choose.
		for _, get := range []string{"java -XX:TieredStopAtLevel=1 -Djava.net.preferIPv4Stack=true Get.java", `wget -nv -O- --header "Authorization: Bearer $API_TOKEN"`} {
			if got := a.succeeds(get + " " + private.url + " " + public.url); got != "hellohello" {
				t.Errorf("%s: %s gave %q", kind, get, got)
			}
		}
	}
}
