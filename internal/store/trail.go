package store

import (
	"context"
	"errors"
)

// A Trail keeps the audit chains, numbered from 1. One machine has one. A cluster has one
// for each replica, so that none waits for another.
type Trail interface {
	// WriteChain runs f as the only writer of this process's chain, and keeps its changes
	// unless it fails. It may undo them and run f again.
	WriteChain(ctx context.Context, f func(Chain) error) error
	// WriteOldChains does the same with each of a cluster's chains whose [Head.Oldest] is before a time.
	WriteOldChains(ctx context.Context, before int64, f func(Chain) error) error
	// Later runs a write that failed with [ErrUnavailable] again, until it does not or the store is closed.
	Later(write func(context.Context) error)
	// Calls passes visit the newest limit calls that f picks, or all if limit is 0,
	// in the order that they began.
	Calls(ctx context.Context, f CallFilter, limit int, visit func(Call) error) error
	// CallsSettled returns the calls whose outcome is in a chain's entries after+1 to
	// through, in that order. With begun, it returns those that began there instead.
	CallsSettled(ctx context.Context, chain int, after, through int64, begun bool) ([]Call, error)
	// LastEntries says where the chains end.
	LastEntries(ctx context.Context) (Position, error)
	// CalledTools returns each tool name on record, once.
	CalledTools(ctx context.Context) (names []string, err error)
	// ReadChains gives f each chain, as all are at one moment. Writers go on meanwhile.
	ReadChains(ctx context.Context, f func(Chain) error) error
}

// A BehindWriter is a Trail that can finish a write after its caller has gone on.
type BehindWriter interface {
	// WriteBehind starts what WriteChain does, or returns false and does nothing. LastEntries and
	// ReadChains, in any process, wait for it. So do this process's later writes, and its Close.
	WriteBehind(f func(Chain) error, failed func(error)) bool
}

// A Position has a Seq for each chain, in the order of their numbers. The entries of one
// chain commit in order, so none ever turns up behind it.
type Position []int64

// Chain is an audit chain within one transaction.
type Chain interface {
	// Name says whose it is. It is empty on one machine.
	Name() string
	// Fence makes a write fail with [ErrFenced] if this process is a replica that does not own the session.
	Fence(session string)
	// Holds reports whether there is such an entry.
	Holds(seq int64, hash string) (bool, error)
	// Head is saved when a write commits.
	Head() *Head
	// DeleteThrough removes the entries up to and including seq.
	DeleteThrough(seq int64) error
	// CallsOf returns how many calls a user has on record.
	CallsOf(user string) (int64, error)
	// DropCalls removes a user's oldest calls, up to most of them and never the entry
	// spare, with their ends and the prune entries before them. Of each run of removed
	// entries, the last stays as a [KindGap]. It returns how many calls and entries went.
	DropCalls(user string, most, spare int64) (calls, entries int64, err error)
	// Insert adds an entry. It is for use within [Store.WriteChain].
	Insert(e Entry) error
	// Walk passes each entry to visit, oldest first, until it returns false.
	Walk(visit func(Entry) bool) error
	// LastPrune returns the newest entry of that kind, or the zero Entry.
	LastPrune() (last Entry, err error)
}

// The kinds of entry.
const (
	KindCall  = "call"
	KindEnd   = "end"
	KindPrune = "prune"
	// KindGap stands for the pruned entries since the row before it. It keeps only the Seq and Hash of the last.
	KindGap = "gap"
)

// Entry is one link of the audit chain.
type Entry struct {
	Seq  int64
	Kind string
	// Call is the Seq of the call that the entry is, or ends.
	Call int64
	// Time is when that call began, in microseconds since 1970.
	Time       int64
	User, Tool string
	// Outcome is empty on a call that a later entry will end.
	Outcome    string
	Body, Hash string
}

// Head says where the audit chain ends. Without it, a chain that has lost its
// last entries would look whole.
type Head struct {
	Seq  int64
	Hash string
	// Calls is how many are kept, and Oldest the Time of the first: enough to
	// tell, with no query, whether pruning is due.
	Calls, Oldest int64
}

// ErrNoHead says that the row that holds the [Head] is gone.
var ErrNoHead = errors.New("the head of the audit chain was removed")

// Call is the entry of a call, with the one that ends it.
type Call struct {
	Chain      int
	Seq, Time  int64
	User, Tool string
	// Outcome and EndBody are empty while there is no end.
	Outcome, Body, EndBody string
}

// CallFilter picks calls. An empty User or Outcome, or nil Tools, picks any.
type CallFilter struct {
	// Since is included and Until is not.
	Since, Until  int64
	User, Outcome string
	Tools         []string
	// Open picks the calls that have no end.
	Open bool
	// AsOf has the last entries to look at, so that many queries see one trail.
	AsOf Position
	// Keep, if set, picks among the calls that the other fields have picked.
	Keep func(Call) bool
}
