// Package pid1 is a sandbox's PID 1, and with its subpackages all the code
// that runs inside one.
//
// The supervisor starts its own executable again in fresh namespaces, under the
// name in [Name]. This package's initialiser then takes over: it builds the
// root, gives up every privilege, and serves requests until its socket closes.
// The program's main function never runs there.
//
// Under the Landlock kind the same code runs among the host's processes, as a
// subreaper. It is called PID 1 there too.
package pid1

import "github.com/mitten/mitten/internal/box/launch"

// Name is argv[0] of PID 1.
const Name = launch.Name

// GuestName is argv[0] of PID 1 under gVisor. The process named [Name] is then
// only a stage: it builds the root, and starts the runtime beside it.
const GuestName = "mitten-guest"
