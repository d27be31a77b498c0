// Package storetest holds what every [store.Store] must do, as tests that each kind runs.
package storetest

import (
	"errors"
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/store"
)

// Open opens one database, as one more process would. The test closes what it returns.
type Open func() store.Store

// Run runs the suite. fresh returns the way into a new, empty database.
func Run(t *testing.T, fresh func(*testing.T) Open) {
	for name, test := range map[string]func(*testing.T, Open){
		"tokens":                          tokens,
		"sessions":                        sessions,
		"session names and quota":         sessionNamesAndQuota,
		"sessions at once":                sessionsAtOnce,
		"call ids":                        callIDs,
		"old replies go":                  oldRepliesGo,
		"one call id at once":             oneCallIDAtOnce,
		"hosts":                           hosts,
		"any bytes come back":             anyBytesComeBack,
		"an approval from asked to used":  approvalFromAskedToUsed,
		"an unused yes expires":           anUnusedYesExpires,
		"how approvals end":               howApprovalsEnd,
		"approvals are bounded":           approvalsAreBounded,
		"one answer, claimed once":        oneAnswerClaimedOnce,
		"a yes for the session":           aYesForTheSession,
		"grants belong to one run":        grantsBelongToOneRun,
		"a failed write leaves nothing":   aFailedWriteLeavesNothing,
		"many open and write at one time": manyOpenAndWrite,
	} {
		t.Run(name, func(t *testing.T) { test(t, fresh(t)) })
	}
}

// now is a time that every store can keep exactly.
var now = time.UnixMilli(1_800_000_000_000)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

// expect returns a check of a method's two results. An empty list and none are alike.
func expect[T any](t *testing.T, want T) func(T, error) {
	return func(got T, err error) {
		t.Helper()
		must(t, err)
		g, w := reflect.ValueOf(got), reflect.ValueOf(want)
		if empty := g.Kind() == reflect.Slice && g.Len() == 0 && w.Len() == 0; !empty && !reflect.DeepEqual(got, want) {
			t.Fatalf("got  %+v\nwant %+v", got, want)
		}
	}
}

// race runs f 16 times at once, in 4 processes, and counts the times that it won. Losing is no error.
func race(t *testing.T, open Open, f func(db store.Store, i int) (won bool, err error)) (wins int) {
	t.Helper()
	processes := []store.Store{open(), open(), open(), open()}
	var wg sync.WaitGroup
	var mu sync.Mutex
	start := make(chan struct{})
	for i := range 16 {
		wg.Go(func() {
			<-start
			won, err := f(processes[i%len(processes)], i)
			if err != nil {
				t.Error(err)
			}
			mu.Lock()
			defer mu.Unlock()
			if won {
				wins++
			}
		})
	}
	close(start)
	wg.Wait()
	return wins
}

// winUnless makes an error into what [race] wants.
func winUnless(err, loss error) (bool, error) {
	if errors.Is(err, loss) {
		return false, nil
	}
	return err == nil, err
}
