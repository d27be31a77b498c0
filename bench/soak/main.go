// Soak puts "mitten serve" under load, faults and large inputs, and checks every
// result. It starts its own servers on loopback, and exits with 1 if a check fails.
//
//	go build ./cmd/mitten && go run ./bench/soak -mitten ./mitten
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

type settings struct {
	mitten, dir, parts              string
	sessions, calls, clients, users int
	faultEvery, lives, restarts     int
	seed                            uint64
	idle, span, limit, settling     time.Duration
	bytes, files, tools, records    int
}

func main() {
	if len(os.Args) == 3 && os.Args[1] == mcpMode {
		serveMCP(os.Args[2])
		return
	}
	// Settling lets the server measure each user's disk once more after the last call.
	o := settings{settling: 3 * time.Second}
	flag.StringVar(&o.mitten, "mitten", "mitten", "the binary under test")
	flag.StringVar(&o.dir, "dir", "/var/tmp", "where to make the work folder, which is removed afterwards")
	flag.StringVar(&o.parts, "parts", "load,kills,file,output,files,tools,audit", "the parts to run")
	flag.IntVar(&o.sessions, "sessions", 500, "live sessions")
	flag.IntVar(&o.calls, "calls", 100_000, "mixed calls")
	flag.IntVar(&o.clients, "clients", 32, "clients that call at once")
	flag.IntVar(&o.users, "users", 8, "users that the sessions and clients belong to")
	flag.IntVar(&o.faultEvery, "fault-every", 250, "calls between two faults; 0 for none")
	flag.IntVar(&o.lives, "lives", 500, "pairs of sessions in the part with kills")
	flag.IntVar(&o.restarts, "restarts", 60, "about how often that part kills the server")
	flag.Uint64Var(&o.seed, "seed", 1, "the seed of each client's choices")
	flag.DurationVar(&o.idle, "idle", 10*time.Second, "how long to measure the idle server")
	flag.DurationVar(&o.span, "span", 30*time.Minute, "when to stop the mixed calls, if not all are made by then")
	flag.DurationVar(&o.limit, "limit", time.Hour, "when to give up")
	flag.IntVar(&o.bytes, "bytes", 1_000_000_000, "the size of the file, and of the command's output")
	flag.IntVar(&o.files, "files", 500_000, "files in the workspace")
	flag.IntVar(&o.tools, "tools", 1000, "tools of the MCP server")
	flag.IntVar(&o.records, "records", 1_000_000, "calls in the audit trail")
	flag.Parse()
	if err := run(o); err != nil {
		fmt.Fprintln(os.Stderr, "soak:", err)
		os.Exit(1)
	}
	fmt.Println("\nall checks passed")
}

func (o settings) check() error {
	for part := range strings.SplitSeq(o.parts, ",") {
		if part != "load" && part != "kills" && scales[part].run == nil {
			return fmt.Errorf("there is no part %q: see -help", part)
		}
	}
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("%q is not a flag: see -help", flag.Arg(0))
	case o.users < 2 || min(o.sessions, o.clients) < o.users:
		return errors.New("it takes two users or more, and a session and a client for each")
	case o.lives < 5:
		return errors.New("it takes five lives or more")
	case o.bytes < 10_000_000 || min(o.files, o.records) < 1000 || o.tools < 10:
		return errors.New("the least sizes are -bytes 10000000, -files 1000, -records 1000 and -tools 10")
	}
	return nil
}

func run(o settings) (err error) {
	if err := o.check(); err != nil {
		return err
	}
	if o.mitten, err = exec.LookPath(o.mitten); err != nil {
		return fmt.Errorf("%w: build ./cmd/mitten, and name it with -mitten", err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, o.limit)
	defer cancel()
	if o.dir, err = filepath.Abs(o.dir); err == nil {
		o.dir, err = os.MkdirTemp(o.dir, "mitten-soak-")
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(o.dir)) }()
	if err := installMCP(o.dir); err != nil {
		return err
	}
	for part := range strings.SplitSeq(o.parts, ",") {
		if ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
		fmt.Printf("\n== %s (%d cores, load average %s)\n", part, runtime.NumCPU(), loadAverage())
		switch part {
		case "load":
			err = errors.Join(err, runLoad(ctx, o))
		case "kills":
			err = errors.Join(err, runKills(ctx, o))
		default:
			err = errors.Join(err, runScale(ctx, o, part))
		}
	}
	return err
}

func percentile(times []time.Duration, p int) time.Duration {
	if len(times) == 0 {
		return 0
	}
	slices.Sort(times)
	return times[(len(times)*p+99)/100-1]
}

func ms(d time.Duration) string { return fmt.Sprintf("%.1f ms", d.Seconds()*1000) }

func mib(bytes int) string { return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20)) }

// eventually returns check's last error if it has not passed within half a minute.
func eventually(ctx context.Context, check func() error) error {
	for end := time.Now().Add(30 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		if err := check(); err == nil || ctx.Err() != nil || time.Now().After(end) {
			return err
		}
	}
}
