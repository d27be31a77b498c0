package image_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/image"
	it "github.com/mitten/mitten/internal/image/imagetest"
	"github.com/mitten/mitten/internal/image/layer"
)

func TestMain(m *testing.M) {
	if state := os.Getenv("PULL_INTO"); state != "" {
		_, err := image.Store{State: state}.Get(context.Background(), os.Args[1], nil)
		fmt.Print(hint.SpellOut(err))
		return
	}
	// No test reads the credentials of whoever runs it.
	for _, name := range []string{"DOCKER_CONFIG", "REGISTRY_AUTH_FILE", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME"} {
		os.Setenv(name, "/nonexistent")
	}
	m.Run()
}

// puller is another process that gets an image, and prints its error.
func puller(s image.Store, ref string, env ...string) *exec.Cmd {
	command := exec.Command("/proc/self/exe", ref)
	command.Env = append(append(os.Environ(), "PULL_INTO="+s.State), env...)
	return command
}

type object = map[string]any

// A registry serves content by digest or tag, under any repository.
type registry struct {
	host string

	mu       sync.Mutex
	content  map[string][]byte
	requests map[string]int
	// intercept may answer in the registry's place.
	intercept func(http.ResponseWriter, *http.Request) bool
}

func newRegistry(t *testing.T) *registry {
	r := &registry{content: map[string][]byte{}, requests: map[string]int{}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		name := path.Base(request.URL.Path)
		r.mu.Lock()
		data, found := r.content[name]
		if request.Method == http.MethodGet {
			r.requests[name]++
		}
		intercept := r.intercept
		r.mu.Unlock()
		if intercept != nil && intercept(w, request) {
			return
		} else if !found && name != "v2" {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = w.Write(data)
	}))
	t.Cleanup(server.Close)
	r.host = server.Listener.Addr().String()
	return r
}

func (r *registry) do(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

// add stores bytes, or anything else as JSON, and returns a descriptor.
func (r *registry) add(content any) object {
	data, ok := content.([]byte)
	if !ok {
		data, _ = json.Marshal(content)
	}
	r.do(func() { r.content[digest(data)] = data })
	return object{"digest": digest(data), "size": len(data)}
}

// manifest stores an image whose layers are in gzip, zstd and no compression by turns.
func (r *registry) manifest(i it.Image) object {
	var layers []object
	for n, data := range i.Layers {
		var packed bytes.Buffer
		switch n % 3 {
		case 0:
			w := gzip.NewWriter(&packed)
			_, _ = w.Write(data)
			w.Close()
		case 1:
			w, _ := zstd.NewWriter(&packed, zstd.WithEncoderConcurrency(1))
			_, _ = w.Write(data)
			w.Close()
		default:
			packed.Write(data)
		}
		layers = append(layers, r.add(packed.Bytes()))
	}
	return object{"config": r.add(i.Config()), "layers": layers}
}

func layerOf(manifest object, n int) string {
	return manifest["layers"].([]object)[n]["digest"].(string)
}

// on describes a manifest as an index does.
func (r *registry) on(architecture, variant string, manifest object) object {
	d := r.add(manifest)
	d["platform"] = object{"os": "linux", "architecture": architecture, "variant": variant}
	return d
}

func index(manifests ...object) object { return object{"manifests": manifests} }

func (r *registry) tag(tag string, document object) (ref string) {
	data, _ := json.Marshal(document)
	r.do(func() { r.content[tag] = data })
	return r.host + "/team/app:" + tag
}

// folder writes all the content as an OCI layout.
func (r *registry) folder(t *testing.T, dir string, top object) (ref string) {
	data, _ := json.Marshal(top)
	must(t, os.MkdirAll(dir+"/blobs/sha256", 0o700), os.WriteFile(dir+"/index.json", data, 0o600))
	for name, data := range r.content {
		must(t, os.WriteFile(dir+"/blobs/sha256/"+strings.TrimPrefix(name, "sha256:"), data, 0o600))
	}
	return "oci:" + dir
}

func TestATagIsPulledOnceUntilItIsRefreshed(t *testing.T) {
	t.Parallel()
	s, r := newStore(t), newRegistry(t)
	first := r.manifest(small(t, "a", "b", "first"))
	ref := r.tag("latest", index(r.on("s390x", "", r.manifest(small(t, "other"))), r.on(runtime.GOARCH, "v9", r.manifest(small(t, "newer"))), r.on(runtime.GOARCH, "", first)))
	var all sync.WaitGroup
	for range 8 {
		all.Go(func() {
			if _, err := s.Get(t.Context(), ref, nil); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	r.tag("latest", r.manifest(small(t, "a", "b", "second")))
	if text := textOf(t, s, strings.TrimSuffix(ref, ":latest")); text != "first" || r.requests["latest"] != 1 {
		t.Errorf("got %q after %d requests for the tag", text, r.requests["latest"])
	}
	base, err := s.Pull(t.Context(), ref, nil)
	must(t, err)
	if text := textOf(t, s, ref); text != "second" || r.requests[layerOf(first, 1)] != 1 || stored(s) != 4 {
		t.Errorf("got %q, with %d layers stored, after the requests %v", text, stored(s), r.requests)
	}
	if text := textOf(t, s, r.host+"/team/app@"+r.add(first)["digest"].(string)); text != "first" {
		t.Errorf("by digest, got %q", text)
	}
	if err := s.Remove(base.ImageID[7:18]); err == nil {
		t.Error("too short an id removed an image")
	}
	must(t, s.Remove(base.ImageID[7:19]))
	if left, err := s.List(); len(left) != 1 || !strings.Contains(left[0].Base.Image, "@") || err != nil {
		t.Errorf("left are %v, %v", left, err)
	}
}

func TestImagesThatShareALayerArePulledAtOnce(t *testing.T) {
	t.Parallel()
	s, r := newStore(t), newRegistry(t)
	shared := layerOf(r.manifest(small(t, "shared")), 0)
	var arrived, all sync.WaitGroup
	arrived.Add(2)
	r.intercept = func(_ http.ResponseWriter, request *http.Request) bool {
		if path.Base(request.URL.Path) == shared && request.Method == http.MethodGet {
			arrived.Done()
			arrived.Wait()
		}
		return false
	}
	for _, text := range []string{"one", "two"} {
		ref := r.tag(text, r.manifest(small(t, "shared", text)))
		all.Go(func() {
			if got := textOf(t, s, ref); got != text {
				t.Errorf("%s says %q", ref, got)
			}
		})
	}
	if all.Wait(); stored(s) != 3 {
		t.Errorf("%d layers are stored", stored(s))
	}
}

func TestAnInterruptedPullHarmsNothing(t *testing.T) {
	t.Parallel()
	s, r, i := newStore(t), newRegistry(t), small(t, "a", "b", strings.Repeat("c", 16<<20))
	manifest := r.manifest(i)
	ref, stalled := r.tag("1", manifest), make(chan bool)
	r.intercept = func(w http.ResponseWriter, request *http.Request) bool {
		if path.Base(request.URL.Path) != layerOf(manifest, 2) {
			return false
		}
		_, _ = w.Write(i.Layers[2][:15<<20])
		stalled <- true
		<-request.Context().Done()
		return true
	}
	ctx, cancel := context.WithCancel(t.Context())
	go func() { <-stalled; cancel() }()
	if _, err := s.Get(ctx, ref, nil); !errors.Is(err, context.Canceled) || stored(s) != 2 {
		t.Errorf("cancelled: %v, with %d layers stored", err, stored(s))
	}

	victim := puller(s, ref)
	must(t, victim.Start())
	<-stalled
	// Some of what was sent may still be on its way.
	for drafts := []string(nil); len(drafts) == 0; runtime.Gosched() {
		drafts, _ = filepath.Glob(layer.Store(s).Folder() + "/.draft*/upper/text")
	}
	must(t, victim.Process.Kill())
	_ = victim.Wait()
	if images, err := s.List(); len(images) != 0 || err != nil {
		t.Errorf("killed: the store lists %v, %v", images, err)
	}
	r.do(func() { r.intercept = nil })
	if text := textOf(t, s, ref); len(text) != 16<<20 || stored(s) != 3 || r.requests[layerOf(manifest, 0)] != 1 {
		t.Errorf("afterwards the text has %d bytes, %d layers are stored, and the requests were %v", len(text), stored(s), r.requests)
	}
}

func TestAnOCIFolder(t *testing.T) {
	t.Parallel()
	s, r, dir := newStore(t), newRegistry(t), t.TempDir()
	for _, text := range []string{"one", "two"} {
		nested := r.add(index(r.on("s390x", "", r.manifest(small(t, "other"))), r.on(runtime.GOARCH, "", r.manifest(small(t, "a", text)))))
		if got := textOf(t, s, r.folder(t, dir, index(nested, nested))); got != text {
			t.Errorf("got %q, want %q", got, text)
		}
	}
}

func TestBadImagesAreRefusedWithTheirCause(t *testing.T) {
	t.Parallel()
	s, r, dir := newStore(t), newRegistry(t), t.TempDir()
	with := func(manifest object, key string, value any) object {
		manifest[key] = value
		return manifest
	}
	good := func() object { return r.manifest(small(t, "good")) }
	config := func(old, text string) object {
		return with(good(), "config", r.add(bytes.Replace(small(t, "good").Config(), []byte(old), []byte(text), 1)))
	}
	swapped := r.manifest(small(t, "a", "b", "swapped"))
	r.content[layerOf(swapped, 2)] = small(t, "SWAPPED").Layers[0]
	swappedConfig := r.manifest(small(t, "config"))
	r.content[digest(small(t, "config").Config())] = small(t, "good").Config()
	elsewhere := object{"digest": digest([]byte("elsewhere")), "size": 9, "urls": []string{"http://" + r.host + "/foreign"}}
	nested := index(r.add(good()))
	for range 3 {
		nested = index(r.add(nested))
	}
	must(t, os.WriteFile(dir+"/text", bytes.Repeat([]byte("no tar"), 100), 0o600), os.WriteFile(dir+"/layer", small(t, "x").Layers[0], 0o600), exec.Command("mkfifo", dir+"/pipe").Run())
	for _, c := range [][2]string{
		{"", "is not an image"}, {"oci:", "is not an image"}, {"Upper Case", "is not an image"}, {"./folder/app", "is not an image"},
		{r.host + "/team/../other/app", "is not an image"},
		{r.host + "/team/app:missing", "does not have it"},
		{r.tag("1", swapped), "layer 3 of 3: error verifying sha256"},
		{r.folder(t, dir+"/1", index(r.add(swapped))), "layer 3 of 3: the content does not match its digest"},
		{r.folder(t, dir+"/2", index(r.add(swappedConfig))), "config: the content does not match its digest"},
		{r.tag("2", with(r.manifest(small(t, "evil")), "config", good()["config"])), "layer 1 of 1: the content does not match its digest"},
		{r.tag("3", index(r.on("s390x", "", good()))), `only for "linux/s390x"`},
		{r.tag("4", config(runtime.GOARCH, "s390x")), `it is for "linux/s390x"`},
		{r.tag("5", config(`"Env":null`, `"Env":["A=\u0000"]`)), "NUL byte"},
		{r.tag("6", with(r.manifest(small(t, "a", "b")), "config", good()["config"])), "its config lists 1"},
		{r.tag("7", with(good(), "layers", make([]object, 129))), "it has 129 layers"},
		{r.tag("8", with(good(), "config", object{"digest": digest(nil), "size": 1 << 40})), "config is larger than 8 MiB"},
		{r.tag("9", with(good(), "config", object{"mediaType": "application/x-chart"})), "no container image"},
		{r.tag("10", with(good(), "layers", []object{elsewhere})), "does not have it"},
		{r.tag("large", with(good(), "layers", []object{{"digest": digest(nil), "size": 1 << 40}})), "more than 128 GiB"},
		{r.tag("11", nested), "nested"},
		{r.tag("12", object{"schemaVersion": 1}), "older than"},
		{r.folder(t, dir+"/3", index(r.add(good()), r.add(swapped))), "several images"},
		{"oci:" + dir, "index.json: no such file"},
		{"docker-archive:" + dir + "/text", "make the file with docker save"},
		{"docker-archive:" + dir + "/layer", `has no "manifest.json"`},
		{"docker-archive:" + dir + "/pipe", "not a regular file"},
	} {
		if _, err := s.Get(t.Context(), c[0], nil); err == nil || !strings.Contains(hint.SpellOut(err).Error(), c[1]) {
			t.Errorf("%s: got %v, want %q", c[0], err, c[1])
		}
	}
	if images, _ := s.List(); len(images) != 0 || stored(s) != 2 || r.requests["foreign"] != 0 {
		t.Errorf("stored are %v and %d layers, after %d requests for a foreign layer", images, stored(s), r.requests["foreign"])
	}
	if text := textOf(t, s, r.tag("good", good())); text != "good" {
		t.Errorf("the image that a bad one posed as says %q", text)
	}
}

func TestADigestPinsAnImageWhateverTheRegistryClaims(t *testing.T) {
	t.Parallel()
	s, r := newStore(t), newRegistry(t)
	pinned := r.add(r.manifest(small(t, "pinned")))["digest"].(string)
	other, _ := json.Marshal(r.manifest(small(t, "other")))
	r.intercept = func(w http.ResponseWriter, request *http.Request) bool {
		if path.Base(request.URL.Path) != pinned {
			return false
		}
		w.Header().Set("Content-Type", "application/vnd.docker.distribution.manifest.v1+prettyjws")
		w.Header().Set("Docker-Content-Digest", pinned)
		_, _ = w.Write(other)
		return true
	}
	ref := r.host + "/team/app:1@" + pinned
	if _, err := s.Get(t.Context(), ref, nil); err == nil || !strings.Contains(err.Error(), "manifest: the content does not match its digest") {
		t.Errorf("another manifest under that digest: got %v", err)
	}
	r.do(func() { r.intercept = nil })
	if text := textOf(t, s, ref); text != "pinned" {
		t.Errorf("the pinned image says %q", text)
	}
}

func TestLoginsComeFromDockersFilesAndNoHelperFromPATH(t *testing.T) {
	t.Parallel()
	s, r := newStore(t), newRegistry(t)
	r.intercept = func(w http.ResponseWriter, request *http.Request) bool {
		user, password, _ := request.BasicAuth()
		if request.Header.Get("Authorization") == "Bearer granted" {
			return false
		} else if request.URL.Path == "/token" && user+":"+password == "me:secret" {
			fmt.Fprint(w, `{"token": "granted"}`)
			return true
		}
		w.Header().Set("WWW-Authenticate", `Bearer realm="http://`+r.host+`/token"`)
		w.WriteHeader(http.StatusUnauthorized)
		return true
	}
	docker, workspace := t.TempDir(), t.TempDir()
	helper := func(file, script string) {
		must(t, os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, []byte("#!/bin/sh\n"+script), 0o700))
	}
	const answer = `echo '{"Username": "me", "Secret": "secret"}'`
	helper(docker+"/bin/docker-credential-own", `test "$1 $(cat)" = "get `+r.host+`" && { planted; `+answer+`; }`)
	helper(docker+"/bin/docker-credential-empty", "echo credentials not found in native keychain; exit 1")
	helper(docker+"/bin/docker-credential-broken", "echo secret; exit 1")
	helper(workspace+"/docker-credential-planted", "touch "+workspace+"/ran; "+answer)
	helper(workspace+"/planted", "touch "+workspace+"/ran")
	for n, c := range []struct{ file, text, want string }{
		{"config.json", `{}`, "sign in with docker login"},
		{"config.json", `{"auths": {"HOST": {"auth": "bWU6c2VjcmV0"}}}`, "<nil>"},
		{"config.json", `{"auths": {"https://HOST/v1/": {"username": "me", "password": "secret"}}}`, "<nil>"},
		{"config.json", `{"auths": {"example.com": {"auth": "bWU6c2VjcmV0"}}}`, "refuses access"},
		{"config.json", `{"auths": {"HOST": {"auth": "secret`, "not a valid credential file"},
		{"config.json", `{"credsStore": "own"}`, "<nil>"},
		{"config.json", `{"credsStore": "empty", "credHelpers": {"HOST": "own"}}`, "<nil>"},
		{"config.json", `{"credsStore": "empty", "auths": {"HOST": {}}}`, "refuses access"},
		{"config.json", `{"credsStore": "missing"}`, "refuses access"},
		{"config.json", `{"credsStore": "broken", "auths": {"HOST": {}}}`, "gave no login"},
		{"config.json", `{"credHelpers": {"HOST": "planted"}}`, "link the helper into " + docker + "/bin"},
		{"auth.json", `{"auths": {"HOST/team/app": {"auth": "bWU6c2VjcmV0"}}}`, "<nil>"},
	} {
		file := filepath.Join(docker, c.file)
		must(t, os.WriteFile(file, []byte(strings.ReplaceAll(c.text, "HOST", r.host)), 0o600))
		ref := r.tag(fmt.Sprint(n), r.manifest(small(t, "private")))
		out, _ := puller(s, ref, "DOCKER_CONFIG="+docker, "REGISTRY_AUTH_FILE="+docker+"/auth.json", "PATH="+workspace+":/usr/bin:/bin").CombinedOutput()
		if !strings.Contains(string(out), c.want) || strings.Contains(string(out), "secret") {
			t.Errorf("with %s: got %s, want %q", c.text, out, c.want)
		}
		must(t, os.Remove(file))
	}
	if _, err := os.Stat(workspace + "/ran"); err == nil {
		t.Error("a program on PATH ran")
	}
}
