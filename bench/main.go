// Bench measures Mitten in turn with its peers, and prints medians and ratios as
// a Markdown table. scripts/bench installs the peers and starts it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"strings"
	"syscall"
)

func main() {
	var r rig
	flag.StringVar(&r.mitten, "mitten", "", "the `binary` to measure")
	flag.StringVar(&r.before, "before", "", "an earlier `binary`, to measure as one more peer")
	flag.StringVar(&r.peers, "peers", "", "the `folder` that scripts/bench installed the peers in")
	flag.StringVar(&r.debian, "debian", "", "a `tar` of Debian's files")
	only := flag.String("only", "", "run only the measures whose names match this `pattern`")
	scale := flag.Float64("scale", 1, "multiply the number of rounds by this `factor`")
	flag.Parse()
	if err := run(&r, *only, *scale); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(r *rig, only string, scale float64) error {
	if r.mitten == "" || r.peers == "" || flag.NArg() > 0 {
		return errors.New("start this with scripts/bench, and give it flags only")
	}
	if scale <= 0 || scale > 100 {
		return errors.New("-scale must be above 0, and at most 100")
	}
	chosen, err := choose(only)
	if err != nil {
		return err
	}
	if devices, err := net.Interfaces(); err != nil || len(devices) != 1 || devices[0].Flags&net.FlagLoopback == 0 {
		return errors.New("the peers must have no network: start this with scripts/bench, which makes an empty network namespace")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	defer r.remove()
	if err := r.prepare(ctx); err != nil {
		return err
	}

	fmt.Printf("Linux %s, %d cores, user %d, load %s\n\n%s", firstWord("/proc/sys/kernel/osrelease"), runtime.NumCPU(), os.Geteuid(), firstWord("/proc/loadavg"), heading)
	var failures []error
	for _, m := range chosen {
		sides := m.sides(r)
		compare(ctx, sides, max(1, int(float64(m.rounds)*scale)))
		r.release()
		if ctx.Err() != nil {
			return errors.New("interrupted")
		}
		fmt.Print(m.rows(sides))
		if sides[0].err != nil && sides[1].err == nil { // else the machine lacks what the job needs
			failures = append(failures, fmt.Errorf("%s: %w", m.name, sides[0].err))
		}
	}
	return errors.Join(failures...)
}

func choose(only string) (chosen []measure, err error) {
	pattern, err := regexp.Compile(only)
	if err != nil {
		return nil, fmt.Errorf("-only: %w", err)
	}
	var names []string
	for _, m := range measures {
		names = append(names, m.name)
		if pattern.MatchString(m.name) {
			chosen = append(chosen, m)
		}
	}
	if chosen == nil {
		return nil, fmt.Errorf("-only %q matches none of %s", only, strings.Join(names, ", "))
	}
	return chosen, nil
}

func firstWord(file string) string {
	text, _ := os.ReadFile(file) // it only adorns the heading
	word, _, _ := strings.Cut(strings.TrimSpace(string(text)), " ")
	return word
}
