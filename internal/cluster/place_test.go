package cluster

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/server"
	"github.com/mitten/mitten/internal/store"
)

func TestASessionGoesWhereThereIsRoom(t *testing.T) {
	with := func(room store.Room) store.Replica {
		room.MaxSessions = 100
		return store.Replica{Live: true, Room: room}
	}
	empty, full := with(store.Room{}), with(store.Room{Sessions: 100})
	leaving, down := empty, empty
	leaving.Leaving, down.Live = true, false
	for name, c := range map[string]struct {
		self, peer store.Replica
		want       string
	}{
		"a little fuller":   {with(store.Room{Sessions: 55}), with(store.Room{Sessions: 50}), "self"},
		"clearly fuller":    {with(store.Room{Sessions: 65}), with(store.Room{Sessions: 50}), "peer"},
		"fuller in memory":  {with(store.Room{Memory: 0.8}), with(store.Room{Sessions: 50}), "peer"},
		"the last place":    {full, with(store.Room{Sessions: 99}), "peer"},
		"leaving":           {leaving, with(store.Room{Sessions: 99}), "peer"},
		"a peer that goes":  {with(store.Room{Sessions: 99}), leaving, "self"},
		"a peer that is up": {with(store.Room{Sessions: 99}), empty, "peer"},
		"a peer that died":  {with(store.Room{Sessions: 99}), down, "self"},
		"the last one goes": {leaving, down, "shutting down"},
		"all full":          {full, full, "cluster.sessions"},
		"no memory":         {with(store.Room{Memory: 1}), down, "memory"},
		"no descriptors":    {with(store.Room{Descriptors: 1}), leaving, "open files"},
		"no disk":           {with(store.Room{Disk: 1}), with(store.Room{Disk: 1.1}), "disk"},
	} {
		c.self.Name, c.peer.Name = "a", "b"
		chosen, err := pick(c.self, []store.Replica{c.self, c.peer})
		got := "self"
		if errors.Is(err, server.ErrNoRoom) || errors.Is(err, server.ErrLeaving) {
			got = err.Error()
		} else if chosen != nil {
			got = "peer"
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestMemoryCountsTheTightestLimitWithoutCaches(t *testing.T) {
	for want, files := range map[float64]map[string]string{
		0.25: {"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/memory.max": "max\n", "sys/fs/cgroup/memory.current": "900\n"},
		0.5: {
			"proc/self/cgroup": "0::/pod/server\n", "sys/fs/cgroup/pod/memory.max": "1000\n", "sys/fs/cgroup/pod/memory.current": "900\n",
			"sys/fs/cgroup/pod/memory.stat": "anon 500\ninactive_file 300\nactive_file 100\n",
		},
		0.75: {
			"proc/self/cgroup": "5:cpu:/\n4:memory:/a\n", "sys/fs/cgroup/memory/a/memory.limit_in_bytes": "1000\n",
			"sys/fs/cgroup/memory/a/memory.usage_in_bytes": "800\n", "sys/fs/cgroup/memory/a/memory.stat": "total_inactive_file 50\n",
		},
	} {
		root := t.TempDir() + "/"
		files["proc/meminfo"] = "MemTotal:    4000 kB\nMemFree:   10 kB\nMemAvailable:    3000 kB\n"
		for name, text := range files {
			if err := errors.Join(os.MkdirAll(filepath.Dir(root+name), 0o700), os.WriteFile(root+name, []byte(text), 0o600)); err != nil {
				t.Fatal(err)
			}
		}
		if got := memoryUsed(root); got != want {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestWherePeersMeet(t *testing.T) {
	for _, c := range []struct{ serve, listen, address, wantListen, bound, wantAddress string }{
		{"", "", "", "127.0.0.1:0", "127.0.0.1:9", "127.0.0.1:9"},
		{"unix:/run/mitten.sock", "", "", "127.0.0.1:0", "127.0.0.1:9", "127.0.0.1:9"},
		{":8443", "", "a.example.com:7421", ":7421", "[::]:7421", "a.example.com:7421"},
		{":8443", ":7421", "2001:db8::1", ":7421", "[::]:7421", "[2001:db8::1]:7421"},
	} {
		listen := PeerListen(&config.Config{Serve: config.Serve{Listen: c.serve}, Cluster: &config.Cluster{Listen: c.listen, Address: c.address}})
		if address, err := peerAddress(c.address, c.bound); listen != c.wantListen || address != c.wantAddress || err != nil {
			t.Errorf("%+v: got %s and %s, %v", c, listen, address, err)
		}
	}
}

func TestAStateFolderKeepsItsIdentity(t *testing.T) {
	state := filepath.Join(t.TempDir(), "new")
	first, err := Identify(new(config.Cluster), state)
	again, _ := Identify(new(config.Cluster), state)
	other, _ := Identify(new(config.Cluster), t.TempDir())
	if err != nil || again != first || other.Name == first.Name || other.Volume == first.Volume {
		t.Errorf("got %v, then %v, and elsewhere %v: %v", first, again, other, err)
	}
	if err := os.Truncate(filepath.Join(state, identityFile), 10); err != nil {
		t.Fatal(err)
	}
	if _, err := Identify(new(config.Cluster), state); err == nil {
		t.Error("a damaged identity passed for a new volume")
	}
}
