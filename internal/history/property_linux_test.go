package history_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/mitten/mitten"
	"github.com/mitten/mitten/tool"
)

// seeds is how many each property test tries. $MITTEN_TEST_SEEDS asks for more.
func seeds(usual int) uint64 {
	n, _ := strconv.Atoi(os.Getenv("MITTEN_TEST_SEEDS"))
	return uint64(max(n, usual))
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// randomScript makes a few commands on a few names, so that they often meet. Many of them fail.
func randomScript(random *rand.Rand) string {
	name := func() string {
		return pick(random, "", "", "", "a/", "b/", "a/", "a/b/", "b/a/") + pick(random, "a", "b", "c", "f", "g", "'h i'", "$'\\xff'")
	}
	var lines []string
	for range 1 + random.IntN(8) {
		line := pick(random,
			"echo N > P", "echo N > P", "echo N >> P", ": > P", "head -c 70000 /dev/urandom > P", "head -c 200000 /dev/urandom >> P",
			"echo N | dd of=P conv=notrunc", "truncate -s 100000 P", "sed -i s/[0-9]/N/ P", "touch P", "cp P P", "cp -a P P",
			"mkdir -p P", "mkdir -p P", "rmdir P", "rm P", "rm -rf P", "mv P P", "mv P P", "mv -T P P", "ln P P", "ln -f P P", "ln -s P P", "ln -sfn P P",
			"mkfifo P; rm P", "chmod MODE P", "chmod MODE P", "chmod -R MODE P",
			`python3 -Sc 'import ctypes, os, sys; ctypes.CDLL(None).renameat2(-100, os.fsencode(sys.argv[1]), -100, os.fsencode(sys.argv[2]), 2)' P P`)
		if strings.HasPrefix(line, "mkfifo") { // one that stayed would hold a later command for good
			line = "mkfifo " + pick(random, "", "a/", "b/") + "pipe"
		}
		line = strings.NewReplacer("N", strconv.Itoa(random.IntN(1000)), "MODE", pick(random, "755", "700", "644", "444", "555", "000", "200")).
			Replace(strings.ReplaceAll(line, "None", "none"))
		for line = strings.ReplaceAll(line, "none", "None"); strings.Contains(line, "P"); {
			line = strings.Replace(line, "P", name(), 1)
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}

func TestEachUndoGivesBackExactlyTheEarlierTree(t *testing.T) {
	eachKind(t, func(t *testing.T, config string) {
		for seed := range seeds(map[bool]int{true: 6, false: 1}[strings.Contains(config, "namespaces")]) {
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { undoRandomCalls(t, config, rand.New(rand.NewPCG(seed, 15))) })
		}
	})
}

func undoRandomCalls(t *testing.T, config string, random *rand.Rand) {
	r := start(t, config, "mkdir -p a/b b; echo 1 > f; echo 2 > a/f; ln f b/g; head -c 100000 /dev/urandom > a/b/c; ln -s a/f c")
	type call struct {
		id, script string
		before     tree
	}
	var calls []call
	now := r.tree()
	undo := func(c mitten.Choice, want tree, when string) tool.Result {
		t.Helper()
		result := r.Undo(t.Context(), c, mitten.UndoOptions{})
		if !result.OK {
			t.Fatalf("%s:\n%s", when, result.Text())
		}
		r.is(want, when)
		return result
	}
	for range 25 {
		script := randomScript(random)
		result, before := r.try(script), now
		t.Log(result.ID, "\n"+script)
		if now = r.tree(); result.Changes == nil {
			r.is(before, "after a call that listed no change")
			continue
		}
		calls = append(calls, call{result.ID, script, before})
		switch random.IntN(4) {
		case 0:
			undone := undo(mitten.Choice{ID: result.ID}, before, "after its undo")
			if !maps.Equal(before, now) {
				undo(mitten.Choice{ID: undone.ID}, now, "after its redo")
			} else {
				calls = calls[:len(calls)-1]
			}
		case 1:
			undo(mitten.Choice{}, before, "after its undo")
			calls, now = calls[:len(calls)-1], before
		}
	}
	if len(calls) < 4 {
		t.Fatalf("only %d calls changed anything", len(calls))
	}
	// One by one, and then the first few together.
	for ; len(calls) > 4; calls = calls[:len(calls)-1] {
		last := calls[len(calls)-1]
		undo(mitten.Choice{}, last.before, "after the undo of "+last.id)
	}
	undo(mitten.Choice{Since: calls[0].id}, calls[0].before, "after the undo of all")
}

func TestTheBrokerGivesTheBareKernelsResults(t *testing.T) {
	program, err := os.ReadFile("testdata/calls.py")
	must(t, err)
	for _, kind := range []string{"namespaces", "landlock"} {
		r := start(t, "isolation: "+kind, "")
		must(t, os.WriteFile(r.dir+"/calls.py", program, 0o644))
		// Root's sandbox has no capabilities, so the bare run gives its own up too.
		bare := map[bool]string{true: "setpriv --bounding-set=-all --inh-caps=-all "}[os.Geteuid() == 0]
		for seed := range seeds(4) {
			// As root, a file with no owner in common would differ in more than the broker.
			want := strings.Split(r.outside(fmt.Sprintf("%spython3 -S calls.py %d bare%[2]d bare.txt; cat bare.txt", bare, seed)), "\n")
			r.sh(fmt.Sprintf("python3 -S calls.py %d held%[1]d held.txt", seed))
			got := strings.Split(r.outside("cat held.txt"), "\n")
			for i := range max(len(got), len(want)) {
				if i >= min(len(got), len(want)) || got[i] != want[i] {
					t.Fatalf("%s, seed %d: the kernel gave\n%s\nand the broker\n%s", kind, seed, strings.Join(want[max(i-3, 0):min(i+1, len(want))], "\n"), got[min(i, len(got)-1)])
				}
			}
			if failed := strings.Count(strings.Join(want, "\n"), "-> E"); failed < len(want)/5 || failed > len(want)*4/5 {
				t.Errorf("seed %d: %d of %d calls failed, so one side of the comparison is thin", seed, failed, len(want))
			}
		}
	}
}
