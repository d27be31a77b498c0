package fileops

import (
	"fmt"
	"slices"
	"syscall"
)

// Op is what a request asks for.
type Op string

// The operations. Write takes the file's bytes as data, and Read gives them.
const (
	// Resolve gives a path's canonical form. The path need not exist.
	Resolve Op = "resolve"
	Read    Op = "read"
	Write   Op = "write"
	Replace Op = "replace"
	Patch   Op = "patch"
	List    Op = "list"
	Glob    Op = "glob"
	Grep    Op = "grep"
	Delete  Op = "delete"
	// Abandon drops the parts of an upload that will not be finished.
	Abandon Op = "abandon"
	// Stat describes a path as a [Node], and Browse a folder's entries.
	Stat    Op = "stat"
	Browse  Op = "browse"
	Mkdir   Op = "mkdir"
	Symlink Op = "symlink"
	Move    Op = "move"
	// Home gives the home folder of [Request.Account].
	Home Op = "home"
	// Watch starts the watch of a folder, Events gives what it has seen since the last time, and Unwatch ends it.
	Watch   Op = "watch"
	Events  Op = "events"
	Unwatch Op = "unwatch"
	// Batch carries out the changes in [Request.Batch].
	Batch Op = "batch"
)

// Changes reports whether the operation can alter the file system.
func (o Op) Changes() bool {
	return slices.Contains([]Op{Write, Replace, Patch, Delete, Mkdir, Symlink, Move, Batch}, o)
}

// Bounds on [Request.Limit]. The largest still fits in a message when JSON
// spends six bytes on each of its bytes.
const (
	DefaultLimit = 64 << 10
	MaxLimit     = 8 << 20
	minLimit     = 16
)

// HiddenTime is the modification time, in Unix seconds, of the empty file that
// programs see in place of a hidden secret. The file tools know it by that.
const HiddenTime = 1_000_000_000

// Request is one file operation. Each Op reads only the fields that name it.
type Request struct {
	mark uint64

	Op Op `json:"op"`
	// Path starts at the workspace when it is relative.
	Path string `json:"path"`
	// RawPath takes its place, and may hold bytes that JSON would replace.
	RawPath []byte `json:"raw_path,omitempty"`
	// Limit bounds, in bytes, what Read, List, Glob and Grep return.
	Limit int `json:"limit,omitempty"`

	// NoFollow stops at a final link, as Delete, Stat and Move always do. Looks says that it is not for a change.
	NoFollow bool `json:"no_follow,omitempty"`
	Looks    bool `json:"looks,omitempty"`
	// Change makes Resolve refuse a path that cannot be written, and Anywhere accept one outside the roots.
	Change   bool `json:"change,omitempty"`
	Anywhere bool `json:"anywhere,omitempty"`
	// Expect, when set, is the canonical path at which the request must act.
	Expect string `json:"expect,omitempty"`
	// Preview makes Write, Replace, Patch and Delete describe their effect, and have none.
	Preview bool `json:"preview,omitempty"`

	// Read starts at StartLine or at the byte Offset, whichever is later, and
	// ends with EndLine. Lines count from 1; zero means not given.
	StartLine int64 `json:"start_line,omitempty"`
	EndLine   int64 `json:"end_line,omitempty"`
	Offset    int64 `json:"offset,omitempty"`
	// Raw makes Read and Write carry bytes, not text.
	Raw bool `json:"raw,omitempty"`
	// AsText makes Read and Grep take a file as text even if it looks binary.
	AsText bool `json:"as_text,omitempty"`

	// Charset is the IANA name of the encoding of a file with no byte-order mark.
	Charset string `json:"charset,omitempty"`
	charset charset

	// Append is for Write.
	Append bool `json:"append,omitempty"`
	// Known, when set, makes Write refuse a file that no longer has this [Reply.Stamp].
	Known string `json:"known,omitempty"`
	// Upload makes a Write's data the part at Offset of the upload with that
	// name. The file changes only with the last part, which lacks More.
	Upload string `json:"upload,omitempty"`
	More   bool   `json:"more,omitempty"`

	// Old, New and All are for Replace.
	Old string `json:"old,omitempty"`
	New string `json:"new,omitempty"`
	All bool   `json:"all,omitempty"`

	// Patches take the place of Path in a Patch.
	Patches []FilePatch `json:"patches,omitempty"`

	// Depth is how many levels List shows.
	Depth int `json:"depth,omitempty"`

	// Pattern, MaxResults and Ignored are for Glob and Grep. Ignored takes in
	// what git ignores.
	Pattern    string `json:"pattern,omitempty"`
	MaxResults int    `json:"max_results,omitempty"`
	Ignored    bool   `json:"ignored,omitempty"`
	// Folders makes Glob match folders too.
	Folders bool `json:"folders,omitempty"`
	// Only, a glob, picks the files that Grep searches.
	Only          string `json:"only,omitempty"`
	Literal       bool   `json:"literal,omitempty"`
	CaseSensitive bool   `json:"case_sensitive,omitempty"`

	// Account is the image's user who is to own what the request writes.
	Account string `json:"account,omitempty"`
	// Detailed has Stat and Browse fill in all of each [Node].
	Detailed bool `json:"detailed,omitempty"`
	// Watcher names a watch.
	Watcher string `json:"watcher,omitempty"`

	// Recursive is for Delete and Watch.
	Recursive bool `json:"recursive,omitempty"`

	// Mode, with its bits for the type, is what Write or Mkdir leaves.
	Mode uint32 `json:"mode,omitempty"`
	// Link is the target for Symlink.
	Link []byte `json:"link,omitempty"`
	// To and ExpectTo are Path and Expect for where Move leads.
	To       string `json:"to,omitempty"`
	ExpectTo string `json:"expect_to,omitempty"`
	// After is the name after which Browse starts.
	After []byte `json:"after,omitempty"`
	// Each request of a Batch takes the next Size bytes of its data.
	Batch []Request `json:"batch,omitempty"`
	Size  int       `json:"size,omitempty"`
}

// Node is a file of any type.
type Node struct {
	uid, gid int

	Name []byte `json:"name"`
	Mode uint32 `json:"mode"`
	Size int64  `json:"size"`
	// Modified is in nanoseconds since 1970.
	Modified int64  `json:"modified"`
	Link     []byte `json:"link,omitempty"`
	// Sent says that its content is next in the reply's data.
	Sent bool `json:"sent,omitempty"`
	// Owner and Group are empty where the sandbox has one user, whose file it is.
	Owner string `json:"owner,omitempty"`
	Group string `json:"group,omitempty"`
	// Target is the mode of what a link leads to, if a request could reach that.
	Target uint32 `json:"target,omitempty"`
}

// Event is a change in a folder that is watched.
type Event struct {
	// Kind is create, write, remove, rename or chmod. A rename names the old place, and a create the new one.
	Kind string `json:"kind"`
	// Name starts at that folder.
	Name []byte `json:"name"`
	// Node is what lies there now, if anything.
	Node *Node `json:"node,omitempty"`
}

// Reply is the outcome of a request. With an Error, it holds nothing else.
type Reply struct {
	Error *Error `json:"error,omitempty"`
	// Path is the request's path in canonical form: absolute, clean and
	// free of links. Name is the same, but relative when it lies in the workspace.
	Path string `json:"path,omitempty"`
	Name string `json:"name,omitempty"`
	// Truncated says that a bound left something out.
	Truncated bool `json:"truncated,omitempty"`

	// Size is the size of the file that was read.
	Size int64 `json:"size,omitempty"`
	// Image says that a Read of text met a PNG, JPEG, GIF or WebP, and gave nothing.
	Image bool `json:"image,omitempty"`
	// Version differs between two raw Reads if the file changed.
	Version string `json:"version,omitempty"`
	// Stamp is the size and the time in nanoseconds that the file had before a Read.
	Stamp string `json:"stamp,omitempty"`
	// Encoding names the file's charset, if its mark or the request gave one.
	Encoding string `json:"encoding,omitempty"`
	// Decoded says that offsets count the bytes of the text, and not of the file.
	Decoded bool `json:"decoded,omitempty"`
	// Undecodable says that U+FFFD stands for some bytes in what Read gave.
	Undecodable bool `json:"undecodable,omitempty"`
	// NextOffset is where a truncated Read goes on. NextLine is set too when
	// a line starts there and its number is known.
	NextOffset int64 `json:"next_offset,omitempty"`
	NextLine   int64 `json:"next_line,omitempty"`

	// Count is the bytes that Write wrote, or the matches that Replace replaced.
	Count int `json:"count,omitempty"`
	// Rescued counts the bytes that another process appended during a Replace.
	Rescued int `json:"rescued,omitempty"`
	// Private says that Write changed a place that only the sandbox sees.
	Private bool `json:"private,omitempty"`
	// Folder says that Resolve found a folder, or that Delete removed one.
	Folder bool `json:"folder,omitempty"`
	// Missing says that Resolve or a preview found nothing at the path.
	Missing bool   `json:"missing,omitempty"`
	Effect  Effect `json:"effect,omitzero"`

	Entries []Entry   `json:"entries,omitempty"`
	Nodes   []Node    `json:"nodes,omitempty"`
	Events  []Event   `json:"events,omitempty"`
	Paths   []string  `json:"paths,omitempty"`
	Matches []Match   `json:"matches,omitempty"`
	Patched []Patched `json:"patched,omitempty"`
	Skipped
}

// Skipped counts what a listing or a search did not look into.
type Skipped struct {
	// Unreadable is for files and folders that are hidden, or could not be opened.
	Unreadable int `json:"unreadable,omitempty"`
	// Ignored is for what git ignores. A folder counts once.
	Ignored int `json:"ignored,omitempty"`
	Binary  int `json:"binary,omitempty"`
	Links   int `json:"links,omitempty"`
	// WrongCharset is for files that were searched, but have bytes that are no
	// characters, where that may have hidden a match or shows in one.
	WrongCharset int `json:"wrong_charset,omitempty"`
}

func (s *Skipped) include(more Skipped) {
	s.Unreadable += more.Unreadable
	s.Ignored += more.Ignored
	s.Binary += more.Binary
	s.Links += more.Links
	s.WrongCharset += more.WrongCharset
}

// Effect is a preview's account of a change. For a file's content, the reply's
// data holds the old text and then the new, less most of what they share.
type Effect struct {
	// Hash identifies what is there now.
	Hash string `json:"hash,omitempty"`
	// Size is the file's afterwards.
	Size int64 `json:"size,omitempty"`
	// Split is where the new text starts, and Skipped counts the lines before both.
	Split   int `json:"split,omitempty"`
	Skipped int `json:"skipped,omitempty"`
	// WasBinary and Binary say that the old or the new content is not text.
	WasBinary bool `json:"was_binary,omitempty"`
	Binary    bool `json:"binary,omitempty"`
}

// Entry is one line of a listing.
type Entry struct {
	// Name starts at the folder that was listed.
	Name  string `json:"name"`
	IsDir bool   `json:"is_dir"`
	Size  int64  `json:"size"`
	// Link is what a symbolic link holds.
	Link string `json:"link,omitempty"`
	// Hidden marks a secret file, whose size is not known.
	Hidden bool `json:"hidden,omitempty"`
}

// Match is one line that Grep found.
type Match struct {
	Path string `json:"path"`
	Line int64  `json:"line"`
	Text string `json:"text"`
}

// Code says what kind of failure a request met.
type Code string

// The codes of a failed request.
const (
	Invalid  Code = "invalid_arguments"
	NotFound Code = "not_found"
	Denied   Code = "denied"
	TooLarge Code = "limit_exceeded"
	Failed   Code = "failed"
)

// Error is a failure, worded for a model.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
	Hint    string `json:"hint,omitempty"`
	// Path is the canonical path at fault, when the policy may be the cause.
	Path  string        `json:"path,omitempty"`
	Errno syscall.Errno `json:"errno,omitempty"`
}

func (e *Error) Error() string { return e.Message }

func failure(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

func (e *Error) hint(format string, args ...any) *Error {
	e.Hint = fmt.Sprintf(format, args...)
	return e
}

func (e *Error) at(path string) *Error {
	e.Path = path
	return e
}

func (e *Error) is(errno syscall.Errno) *Error {
	e.Errno = errno
	return e
}
