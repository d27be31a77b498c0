package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
	"strconv"
	"time"

	"github.com/mitten/mitten"
)

const (
	chainLength, forks = 200, 500
	// The scripts that change a session. Each replaces what it made the last time.
	smallChange = "date +%N > /usr/small"
	largeChange = "rm -rf /usr/large; mkdir /usr/large; cd /usr/large; head -c 80000K /dev/urandom | split -b 8K -a 4"
)

// archive packs a folder's layers, which end in .tar, as docker save would.
const archive = `ids= names=
	for layer in *.tar; do ids=$ids,\"sha256:$(sha256sum <"$layer" | cut -c-64)\" names=$names,\"$layer\"; done
	printf '{"os":"linux","architecture":"%s","config":{"Env":["PATH=/usr/bin:/usr/sbin"]},"rootfs":{"type":"layers","diff_ids":[%s]}}' "$(go env GOARCH)" "${ids#,}" >config.json
	echo "[{\"Config\":\"config.json\",\"Layers\":[${names#,}]}]" >manifest.json
	tar chf "$0" manifest.json config.json *.tar`

// image returns Debian, or if large that with a layer of 100,000 more files.
func (r *rig) image(large bool) (string, error) {
	file, more := r.path("debian.image"), ""
	if large {
		file, more = r.path("large.image"), "mkdir opt; (cd opt; head -c 800000K /dev/zero | split -b 8K -a 4); tar cf 2.tar --owner 0 --group 0 --remove-files opt\n"
	}
	_, err := os.Stat(file)
	if r.debian == "" {
		err = errors.New("there is no Debian image; install mmdebstrap")
	} else if err != nil {
		_, err = r.output(r.dir, "sh", "-ec", `mkdir layers; trap 'rm -rf ../layers' EXIT; cd layers; ln -s "$1" 1.tar`+"\n"+more+archive, file, r.debian)
	}
	return "docker-archive:" + file, err
}

// runc is the command line of a new container on Debian's files, which lie unpacked and read-only.
func (r *rig) runc(args ...string) ([]string, error) {
	bundle := r.path("bundle")
	if _, err := os.Stat(bundle + "/config.json"); err != nil {
		if _, err := r.output(r.dir, "sh", "-ec", `mkdir -p bundle/rootfs; cd bundle; tar xf "$0" -C rootfs --exclude './dev/*'
			if [ "$(id -u)" = 0 ]; then runc spec; else runc spec --rootless; fi; sync -f .`, r.debian); err != nil {
			return nil, err
		}
	}
	var spec map[string]any
	text, err := os.ReadFile(bundle + "/config.json")
	if err = cmp.Or(err, json.Unmarshal(text, &spec)); err != nil {
		return nil, err
	}
	process, _ := spec["process"].(map[string]any)
	process["terminal"], process["args"] = false, args
	text, _ = json.Marshal(spec) // it has just been decoded
	return []string{"runc", "--root", r.path("runc"), "run", "--bundle", bundle}, os.WriteFile(bundle+"/config.json", text, 0o644)
}

func containerName() string { return "mitten-bench-" + strconv.FormatInt(time.Now().UnixNano(), 36) }

// runcRuns times the whole process, and the same only until its command has printed.
func (r *rig) runcRuns() []*side {
	args, err := r.runc("/bin/echo", "ok")
	run := func(whole bool) func() (float64, error) {
		return func() (float64, error) {
			cmd := r.command(r.dir, append(args, containerName())...)
			cmd.Stderr = os.Stderr
			out, err := cmd.StdoutPipe()
			began := time.Now()
			if err = cmp.Or(err, cmd.Start()); err != nil {
				return 0, err
			}
			line, _ := bufio.NewReader(out).ReadString('\n') // a failure leaves it wrong
			took := since(began)
			if err = cmd.Wait(); whole {
				took = since(began)
			}
			return took, cmp.Or(err, printedOK(line))
		}
	}
	return []*side{{name: "`runc run`", err: err, ratio: 0.5, sample: run(true)}, {name: "the same, until its output", err: err, sample: run(false)}}
}

func printedOK(out string) error {
	if out != "ok\n" {
		return fmt.Errorf("it printed %q", out)
	}
	return nil
}

// A lab is a runtime with an image in its store. It keeps its first error, after which it does nothing.
type lab struct {
	*rig
	runtime *mitten.Runtime
	onImage mitten.SessionOption
	err     error
}

func (r *rig) lab(large bool) *lab {
	ref, err := r.image(large)
	l := &lab{rig: r, onImage: mitten.WithImage(ref), err: err}
	if l.err == nil {
		l.runtime, l.err = mitten.New(mitten.WithState(r.path("state")), mitten.WithLogger(slog.New(slog.DiscardHandler)))
	}
	if l.err == nil {
		r.started = append(r.started, func() { _ = l.runtime.Close() })
		l.sh(l.open(l.onImage), "true")
		_, err = r.output(r.dir, "sync", "-f", ".")
		l.err = cmp.Or(l.err, err)
	}
	return l
}

func (l *lab) open(from mitten.SessionOption) (s *mitten.Session) {
	if l.err == nil {
		s, l.err = l.runtime.Open(l.ctx, "", from)
	}
	return s
}

// run runs a program that must print ok.
func (l *lab) run(s *mitten.Session, program string, args ...string) {
	if l.err != nil {
		return
	}
	request, _ := json.Marshal(map[string]any{"command": program, "args": args}) // strings always encode
	result := s.Call(l.ctx, "system:shell", request, mitten.Approved())
	var out struct{ Stdout string }
	if json.Unmarshal(result.Output, &out) != nil || printedOK(out.Stdout) != nil {
		l.err = errors.New(result.Text())
	}
}

func (l *lab) sh(s *mitten.Session, script string) { l.run(s, "/bin/sh", "-ec", script+"; echo ok") }

func (l *lab) checkpoint(s *mitten.Session) string {
	var c mitten.Checkpoint
	if l.err == nil {
		c, l.err = s.Checkpoint(l.ctx, "")
	}
	return c.ID
}

// chain takes checkpoints one after another, each with a file of its own, and starts a session from the last.
func (l *lab) chain(length int) mitten.SessionOption {
	s, last := l.open(l.onImage), ""
	for i := range length {
		l.sh(s, fmt.Sprintf("echo %d > /usr/step-%[1]d", i))
		last = l.checkpoint(s)
	}
	from := mitten.WithCheckpoint(last)
	l.sh(l.open(from), fmt.Sprintf("test $(cat /usr/step-* | wc -l) = %d", length))
	return from
}

// first times a new session until it has a command's result.
func (l *lab) first(from mitten.SessionOption) *side {
	return &side{err: l.err, sample: func() (float64, error) {
		began := time.Now()
		s := l.open(from)
		l.run(s, "/bin/echo", "ok")
		took := since(began)
		if l.err != nil {
			return 0, l.err
		}
		return took, s.Close()
	}}
}

func fromImage(large bool) func(*rig) []*side {
	return func(r *rig) []*side {
		l := r.lab(large)
		return append([]*side{l.first(l.onImage)}, r.runcRuns()...)
	}
}

func fromCheckpoint(large bool) func(*rig) []*side {
	return func(r *rig) []*side {
		l := r.lab(large)
		return append([]*side{l.first(l.chain(1))}, r.runcRuns()...)
	}
}

func runOnImage(large bool) func(*rig) []*side {
	return func(r *rig) []*side {
		ref, err := r.image(large)
		run := func() error {
			out, err := r.output(r.project, r.mitten, "run", "--state", r.path("state"), "--image", ref, "--", "/bin/echo", "ok")
			return cmp.Or(err, printedOK(out))
		}
		if err == nil {
			err = run() // which pulls
		}
		return []*side{{err: err, sample: timed(run)}, r.runcRuns()[0]}
	}
}

func longChain(r *rig) []*side {
	l := r.lab(false)
	long, short := l.first(l.chain(chainLength)), l.first(l.chain(1))
	short.name = "a chain of one"
	return []*side{long, short}
}

// checkpointCost times a checkpoint after each kind of change.
func checkpointCost(r *rig) []*side {
	l := r.lab(false)
	after := func(name, earlier, change string) *side {
		return &side{name: name, err: l.err, sample: func() (float64, error) {
			s, before := l.open(l.onImage), ""
			if earlier != "" {
				l.sh(s, earlier)
				before = l.checkpoint(s)
			}
			l.sh(s, change)
			began := time.Now()
			id := l.checkpoint(s)
			took := since(began)
			if l.err != nil {
				return 0, l.err
			}
			err := errors.Join(s.Close(), l.runtime.Checkpoints("").Delete(id))
			if before != "" {
				err = errors.Join(err, l.runtime.Checkpoints("").Delete(before))
			}
			return took, err
		}}
	}
	return []*side{
		after("", "", smallChange), after("after 10,000 files of 80 MB", "", largeChange),
		after("after one file, on top of a checkpoint of those", largeChange, smallChange),
	}
}

// manyForks weighs this process and its sandboxes, less what they weighed before the forks.
func manyForks(r *rig) []*side {
	ours := &side{bound: 5, sample: func() (float64, error) {
		defer r.release()
		l := r.lab(false)
		s := l.open(l.onImage)
		l.sh(s, smallChange)
		debug.FreeOSMemory()
		before, err := pss(os.Getpid())
		all := make([]*mitten.Session, forks)
		for i := 0; i < forks && l.err == nil; i++ {
			all[i], l.err = s.Fork(l.ctx)
			l.sh(all[i], fmt.Sprintf("test -s /usr/small; echo %d >> /usr/own", i))
		}
		time.Sleep(settling)
		after, weighing := pss(os.Getpid())
		for i, fork := range all {
			if l.sh(fork, fmt.Sprintf(`test "$(cat /usr/own)" = %d`, i)); l.err == nil {
				l.err = fork.Close()
			}
		}
		return (after - before) / forks, cmp.Or(l.err, err, weighing)
	}}
	args, err := r.runc("/bin/sleep", "300")
	return []*side{ours, {name: "`runc run`", err: err, sample: r.crowded(func() (*program, error) {
		return r.sleeping(append(args, containerName()))
	})}}
}
