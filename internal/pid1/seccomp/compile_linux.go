//go:build amd64 || arm64

package seccomp

import (
	"slices"

	"golang.org/x/sys/unix"
)

// A refusal stops a call when all its conditions hold.
type refusal struct {
	call       uint32
	action     uint32
	conditions []condition
}

func refuse(call uint32, e unix.Errno, conditions ...condition) refusal {
	return refusal{call, errno(e), conditions}
}

// A condition tests the low 32 bits of an argument. The kernel ignores the high
// ones of an int, so comparing all 64 would let a caller slip past.
type condition struct {
	offset uint32
	test   uint16
	values []uint32
	negate bool
}

// Offsets in struct seccomp_data.
const (
	callOffset         = 0
	architectureOffset = 4
	argumentsOffset    = 16
)

func oneOf(arg uint32, values ...uint32) condition {
	return condition{argumentsOffset + 8*arg, unix.BPF_JEQ, values, false}
}

func noneOf(arg uint32, values ...uint32) condition {
	return condition{argumentsOffset + 8*arg, unix.BPF_JEQ, values, true}
}

func anyBit(arg, mask uint32) condition {
	return condition{argumentsOffset + 8*arg, unix.BPF_JSET, []uint32{mask}, false}
}

func noBit(arg, mask uint32) condition {
	return condition{argumentsOffset + 8*arg, unix.BPF_JSET, []uint32{mask}, true}
}

// high tests the other half of the argument.
func (c condition) high() condition {
	c.offset += 4
	return c
}

func errno(e unix.Errno) uint32 { return unix.SECCOMP_RET_ERRNO | uint32(e) }

type program []unix.SockFilter

func (p *program) load(offset uint32) {
	*p = append(*p, unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset})
}

// jump skips so many instructions, by whether the test holds.
func (p *program) jump(test uint16, value uint32, yes, no int) {
	*p = append(*p, unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: value, Jt: uint8(yes), Jf: uint8(no)})
}

func (p *program) end(action uint32) []unix.SockFilter {
	*p = append(*p, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: action})
	return *p
}

// begin checks the architecture and applies the refusals. It leaves the call's number loaded.
func begin(refusals []refusal) *program {
	p := new(program)
	p.load(architectureOffset)
	p.jump(unix.BPF_JEQ, architecture, 1, 0)
	p.end(unix.SECCOMP_RET_KILL_PROCESS)
	p.load(callOffset)
	for _, r := range refusals {
		p.refuse(r)
	}
	return p
}

func (p *program) refuse(r refusal) {
	left := 1 // instructions up to and including the refusing return
	for _, c := range r.conditions {
		left += 1 + len(c.values)
	}
	p.jump(unix.BPF_JEQ, r.call, 0, left+1)
	for _, c := range r.conditions {
		p.load(c.offset)
		left--
		for i, value := range c.values {
			left--
			switch others := len(c.values) - 1 - i; {
			case c.negate:
				p.jump(c.test, value, left, 0)
			case others > 0:
				p.jump(c.test, value, others, 0)
			default:
				p.jump(c.test, value, 0, left)
			}
		}
	}
	p.end(r.action)
	p.load(callOffset)
}

// answer returns action for these calls. Runs of numbers share one test, which
// keeps the filter short and so quick to install.
func (p *program) answer(action uint32, lists ...[]uint32) {
	calls := slices.Concat(lists...)
	slices.Sort(calls)
	for len(calls) > 0 {
		n := 1
		for n < len(calls) && calls[n] == calls[n-1]+1 {
			n++
		}
		p.jump(unix.BPF_JGE, calls[0], 0, 2)
		p.jump(unix.BPF_JGT, calls[n-1], 1, 0)
		p.end(action)
		calls = calls[n:]
	}
}
