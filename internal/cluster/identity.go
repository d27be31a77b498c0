package cluster

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/display/hint"
)

const identityFile = "replica.json"

// Identity is which replica a state folder belongs to.
type Identity struct {
	Version int    `json:"version"`
	Name    string `json:"name"`
	Volume  string `json:"volume"`
}

// Identify reads a state folder's identity, and gives it one the first time. cluster.name beats the name in it.
func Identify(c *config.Cluster, state string) (id Identity, err error) {
	path := filepath.Join(state, identityFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = createIdentity(c.Name, path); err == nil {
			text, err = os.ReadFile(path)
		}
	}
	if err != nil {
		return id, err
	}
	if json.Unmarshal(text, &id) != nil || id.Version != 1 || id.Name == "" || id.Volume == "" {
		return id, hint.With(fmt.Errorf("%s is damaged, or from a newer Mitten", path),
			`it should be {"version": 1, "name": NAME, "volume": VOLUME}, with what mitten-cluster replicas list --json shows`)
	}
	id.Name = cmp.Or(c.Name, id.Name)
	return id, nil
}

// createIdentity is durable, since a volume that lost its id would count as another.
func createIdentity(name, path string) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(dir, identityFile+".*")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	id := Identity{Version: 1, Name: cmp.Or(name, "replica-"+strings.ToLower(rand.Text()[:8])), Volume: rand.Text()}
	if err := errors.Join(json.NewEncoder(draft).Encode(id), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	// A link never replaces what another process has just made.
	if err := os.Link(draft.Name(), path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// lockVolume locks the identity's file. proof names that very file on this very kernel, which no copy shares. So whoever
// gave the same proof before has died, and its lease need not be waited for. It is empty where that cannot be told.
func lockVolume(state string) (lock *os.File, proof string, err error) {
	if lock, err = os.Open(filepath.Join(state, identityFile)); err != nil {
		return nil, "", err
	}
	var file syscall.Stat_t
	boot, unknown := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if errors.Join(unknown, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.Fstat(int(lock.Fd()), &file)) == nil {
		proof = fmt.Sprint(strings.TrimSpace(string(boot)), " ", file.Dev, " ", file.Ino)
	}
	return lock, proof, nil
}

// PeerListen returns where a replica listens for its peers. By default that is a free port on the server's own interface.
func PeerListen(c *config.Config) string {
	host, _, err := net.SplitHostPort(c.Serve.Listen)
	if err != nil || host == "unix" {
		host = "127.0.0.1"
	}
	if _, port, err := net.SplitHostPort(c.Cluster.Address); err == nil {
		return cmp.Or(c.Cluster.Listen, net.JoinHostPort(host, port))
	}
	return cmp.Or(c.Cluster.Listen, net.JoinHostPort(host, "0"))
}

// peerAddress returns where peers reach a replica that listens at bound.
func peerAddress(given, bound string) (string, error) {
	if _, _, err := net.SplitHostPort(given); err == nil {
		return given, nil
	}
	host, port, err := net.SplitHostPort(bound)
	if host = cmp.Or(given, host); err != nil || host != "" && !net.ParseIP(host).IsUnspecified() {
		return net.JoinHostPort(host, port), err
	}
	own, err := net.InterfaceAddrs()
	for _, address := range own {
		if network, ok := address.(*net.IPNet); ok && network.IP.IsGlobalUnicast() {
			return net.JoinHostPort(network.IP.String(), port), nil
		}
	}
	return net.JoinHostPort("127.0.0.1", port), err
}
