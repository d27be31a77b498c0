//go:build !linux || !(amd64 || arm64)

package box

import (
	"context"
	"errors"
	"net"
	"runtime"
	"syscall"

	"github.com/mitten/mitten/internal/box/backlog"
	"github.com/mitten/mitten/internal/box/trace"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/gateway"
	"github.com/mitten/mitten/internal/history"
	"github.com/mitten/mitten/internal/history/protect"
	"github.com/mitten/mitten/policy"
)

const (
	unsupported = "sandboxes need Linux on amd64 or arm64, and this is " + runtime.GOOS + "/" + runtime.GOARCH + ", so no tool that uses one can run"
	elsewhere   = "run `mitten serve` on a Linux host or in a Linux virtual machine, and connect to that"
)

var errUnsupported = hint.With(errors.New(unsupported), elsewhere)

// No Box or Process exists here. The types let the rest of Mitten compile.
type (
	Box struct {
		kind    Kind
		gateway *gateway.Gateway
	}
	Process struct{}
)

func Start(context.Context, policy.Policy, Options) (*Box, error) { return nil, errUnsupported }

func Probe(context.Context, policy.Policy, Options) []Check {
	return []Check{{Name: "sandbox", Status: "failed", Detail: unsupported, Fix: elsewhere}}
}

func Weaknesses(context.Context, policy.Policy, Options) []Check { return nil }
func Review(policy.Policy, Options) []Check                      { return nil }

func (*Box) Kill()                                            {}
func (*Process) StopCall()                                    {}
func (*Box) Notices() []string                                { return nil }
func (*Box) Done() <-chan struct{}                            { return nil }
func (*Box) Close() error                                     { return nil }
func (*Box) Spawn(context.Context, Command) (*Process, error) { return nil, errUnsupported }
func (*Box) Explain(string, bool) (Denial, bool)              { return Denial{}, false }
func (*Box) Files(context.Context, *trace.Call, []byte, []byte) ([]byte, []byte, []Denial, error) {
	return nil, nil, nil, errUnsupported
}
func (*Box) Refusals(*history.Author, protect.Act, ...string) ([]protect.Refusal, error) {
	return nil, errUnsupported
}
func (*Box) Protection() (protect.Rules, error)                { return protect.Rules{}, errUnsupported }
func (*Box) OnHost(string) (string, bool)                      { return "", false }
func (*Box) Settle()                                           {}
func Hides(policy.Policy) func(string) bool                    { return nil }
func (*Box) DialInside(context.Context, int) (net.Conn, error) { return nil, errUnsupported }
func (*Box) DenialsIn(string) []Denial                         { return nil }
func (*Box) Replaced() error                                   { return nil }

func Withholds(policy.Policy, string, string) func(string) bool { return nil }
func (*Box) HomeDir() string                                    { return "" }
func (*Box) HomeOnHost() string                                 { return "" }
func (*Box) Freeze(context.Context) (func(), error)             { return nil, errUnsupported }
func (*Box) SearchPath() string                                 { return "" }
func (*Box) Environ() []string                                  { return nil }
func (*Box) Idle() bool                                         { return true }
func (*Box) Strays() []Stray                                    { return nil }
func (*Box) Runs(Stray) bool                                    { return false }
func (*Box) Stop(context.Context, Stray)                        {}
func (*Process) Stop(context.Context)                           {}
func (*Process) SeemsDead() bool                                { return true }
func (*Process) PID() int                                       { return 0 }
func (*Process) Runs() bool                                     { return false }
func (*Process) Backlog() *backlog.Log                          { return nil }
func (*Process) Wait() (Exit, error)                            { return Exit{}, errUnsupported }
func (*Process) Signal(syscall.Signal) error                    { return errUnsupported }
func (*Process) Left() []Stray                                  { return nil }
func (*Process) Interrupt()                                     {}
func (*Process) Abort()                                         {}
func (*Process) Ready()                                         {}
func (*Process) Call(*trace.Call) func() []Denial               { return nil }
