// Package wire is the protocol between the supervisor and a sandbox's PID 1:
// bounded frames on one byte stream, some with descriptors attached.
package wire

import (
	"encoding/json"
	"errors"
	"net/netip"
	"syscall"

	"github.com/mitten/mitten/internal/display"
)

// Op says what a message is for. A reply has its request's ID.
type Op string

// Requests, and the two kinds of reply.
const (
	OpSetup   Op = "setup"   // build the sandbox; always first
	OpCgroups Op = "cgroups" // what commands join, in FDs; second, except to a guest; no reply
	OpSpawn   Op = "spawn"   // start a command; OpDone when it runs, OpExit when it ends
	OpSignal  Op = "signal"  // signal the process group of command Target; no reply
	OpKill    Op = "kill"    // end all that command Target started
	OpFiles   Op = "files"   // a file operation, in Body and Data
	OpCancel  Op = "cancel"  // give up file operation Target; no reply

	OpSegments     Op = "segments"      // the bytes of System V shared memory, in Size
	OpFreeSegments Op = "free segments" // remove those that no process has attached

	OpDone Op = "done"
	OpExit Op = "exit"
)

// Message is one frame.
type Message struct {
	ID     uint64 `json:"id"`
	Op     Op     `json:"op"`
	Target uint64 `json:"target,omitempty"`
	// PID is that of a command that has started.
	PID    int `json:"pid,omitempty"`
	Signal int `json:"signal,omitempty"`
	// Streams stand in for FDs with a guest. Port is for a guest too.
	Streams []uint64 `json:"streams,omitempty"`
	Size    int      `json:"size,omitempty"`
	Port    int      `json:"port,omitempty"`

	Setup    *Setup          `json:"setup,omitempty"`
	Cgroups  *Cgroups        `json:"cgroups,omitempty"`
	Spawn    *Spawn          `json:"spawn,omitempty"`
	Mounting *Mounting       `json:"mounting,omitempty"`
	Exit     *Exit           `json:"exit,omitempty"`
	Failure  *Failure        `json:"failure,omitempty"`
	Body     json.RawMessage `json:"body,omitempty"`

	// Data travels as it is, since JSON would mangle bytes that are not UTF-8.
	Data []byte `json:"-"`
	// FDs stay the sender's after Send, and are the receiver's to close.
	FDs []int `json:"-"`
}

// Setup is a whole sandbox, worked out by the supervisor.
type Setup struct {
	// Landlock is set for a sandbox that has no namespaces, and so no Mounts.
	Landlock *Landlock `json:",omitempty"`
	// Become says to take user and group 0 of the namespace, which stand for
	// an unprivileged user of the host.
	Become bool
	// Image is set where the first of Mounts is an image's root. Commands are then root, with some capabilities.
	Image *Image `json:",omitempty"`
	// Mounts has every parent before what lies beneath it.
	Mounts []Mount
	// ScratchSize bounds the tmpfs that all Scratch mounts share.
	ScratchSize int64
	Rules       []Rule
	Files       Files
	Writes      Writes

	NoSpawn bool
	// NoMemfd keeps programs from being run out of memory, past an exec list.
	NoMemfd bool
	// NoSetgid is for files that belong to a privileged group on the host.
	NoSetgid bool

	// Resource limits of each command; zero for none.
	OpenFiles, FileSize uint64

	Stage *Stage `json:",omitempty"`
	Guest *Guest `json:",omitempty"`
}

// Barred returns the bits that no file of the host's may be given: they would lend an account or a group to every user.
func (s *Setup) Barred() uint32 {
	if s.NoSetgid {
		return syscall.S_ISUID | syscall.S_ISGID
	}
	return syscall.S_ISUID
}

// Image says how a sandbox has an image's users.
type Image struct {
	// Users says that they are real. Otherwise there is only root, and a change of user or owner succeeds and does nothing.
	Users bool
}

// Hosts is a sandbox's /etc/hosts.
const Hosts = "127.0.0.1 localhost mitten\n::1 ip6-localhost ip6-loopback\n"

// Cgroups comes with the files of the commands' cgroups. A command joins one by writing 0 to it.
type Cgroups struct {
	// SharesMemory says that PID 1 is under the commands' memory limit.
	SharesMemory bool
	// Processes is a resource limit that stands in for a cgroup; zero for none.
	Processes uint64
}

// NetworkFDs counts the descriptors in the reply to a Setup: the resolver's UDP
// socket, the relay address's listener, and a sock_diag socket.
const NetworkFDs = 3

// Addresses on the sandbox's loopback. Those after the relay address's stand for names.
var (
	Resolver = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), 53)
	Relay    = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 77, 0, 1}), 1)
)

// Kind is a way to put something at a path.
type Kind string

// The kinds of Mount.
const (
	Bind      Kind = "bind"     // the host's Source
	ImageRoot Kind = "image"    // an image's, which comes as a Tree
	Scratch   Kind = "scratch"  // the folder Source of the private tmpfs
	Scaffold  Kind = "scaffold" // an empty read-only folder that holds mount points
	Proc      Kind = "proc"
	Devpts    Kind = "devpts"
	Link      Kind = "link" // a symbolic link to Source
	File      Kind = "file" // a read-only file that holds Source
)

// Mount is one piece of the sandbox's root.
type Mount struct {
	Kind   Kind
	Source string `json:",omitempty"`
	Target string
	// Data follows Source in a File that is not text.
	Data []byte `json:",omitempty"`
	// Layered lets a read-only Bind be changed, in the private tmpfs and never on the host.
	Layered bool `json:",omitempty"`
	// Tree, when not 0, counts from 1 to the descriptor of a ready copy of Source.
	Tree     int  `json:",omitempty"`
	Writable bool `json:",omitempty"`
	NoExec   bool `json:",omitempty"`
	Devices  bool `json:",omitempty"`
	// Plain leaves nosuid, nodev and noexec off a Scaffold, so that a runtime can remount it.
	Plain bool `json:",omitempty"`
	// Own says that Target lies in a folder of Mitten's, where it may be made.
	// Nothing is ever made in a folder of the user's.
	Own bool `json:",omitempty"`
}

// Paths that PID 1 makes for the supervisor to mount over hidden ones.
const (
	MaskFile   = "/.mitten/mask/file"   // unreadable
	MaskFolder = "/.mitten/mask/folder" // unreadable
	MaskEmpty  = "/.mitten/mask/empty"  // an empty folder
)

// Access is a set of Landlock rights.
type Access int

// The parts of an Access.
const (
	List Access = 1 << iota
	Read
	Execute
	Overwrite // write to files that exist, and control devices
	Create    // make, rename and remove files and folders, and connect to sockets
	Sockets   // make sockets and connect to them, and no more
	Write     = Overwrite | Create
)

// Rule grants access beneath a path of the sandbox.
type Rule struct {
	Path   string
	Access Access
}

// Files is the part of the sandbox that file operations may reach.
type Files struct {
	Workspace                    string
	Read, Write, Private, Closed []string
}

// Stream says where a command's standard stream leads.
type Stream int

// The kinds of Stream. Each Passed one takes the message's next descriptor.
const (
	Null Stream = iota
	Passed
	Terminal
)

// Spawn describes a command. The message's Data holds its folder, arguments
// and environment, each ended by a NUL.
type Spawn struct {
	Args    int       `json:"args"`
	Streams [3]Stream `json:"streams"`
	Rows    uint16    `json:"rows,omitempty"`
	Cols    uint16    `json:"cols,omitempty"`
	// User is one of an image's, as USER or USER:GROUP.
	User string `json:"user,omitempty"`
	// Helper is set for QEMU and virtiofsd.
	Helper *Helper `json:"helper,omitempty"`
}

// Exit is how a command ended.
type Exit struct {
	Code int `json:"code"`
	// Peak is the most memory that one of its processes held, when known.
	Peak int64 `json:"peak,omitempty"`
	// Left holds the pids at the tops of the trees that it left running.
	Left []int `json:"left,omitempty"`
}

// MaxStrays bounds Exit.Left.
const MaxStrays = 64

// Failure says which step of a request failed.
type Failure struct {
	Step  string `json:"step"`
	Errno int    `json:"errno,omitempty"`
	// Path is the program that a failed exec had chosen.
	Path string `json:"path,omitempty"`
}

func (f *Failure) Error() string { return display.Printable(f.Step, 1000) }
func (f *Failure) Unwrap() error { return syscall.Errno(f.Errno) }

// ErrGone is wrapped by errors from a sandbox that was closed or whose PID 1 died.
var ErrGone = errors.New("the sandbox has ended")

// Steps of a spawn that the supervisor tells apart.
const (
	StepChdir = "chdir"
	StepUser  = "change user"
	StepExec  = "exec"
)
