//go:build amd64 || arm64

package seccomp

import (
	"math/rand/v2"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

const allow = unix.SECCOMP_RET_ALLOW

// verdict runs a filter as the kernel would, on a call of this architecture.
func verdict(t *testing.T, filter []unix.SockFilter, call uint32, args ...uint64) uint32 {
	t.Helper()
	return verdictOn(t, filter, architecture, call, args)
}

func verdictOn(t *testing.T, filter []unix.SockFilter, arch, call uint32, args []uint64) uint32 {
	t.Helper()
	data := [16]uint32{call, arch}
	for i, arg := range args {
		data[4+2*i], data[5+2*i] = uint32(arg), uint32(arg>>32)
	}
	var loaded uint32
	for at := 0; at < len(filter); at++ {
		step := filter[at]
		holds, isJump := map[uint16]bool{
			unix.BPF_JMP | unix.BPF_JEQ: loaded == step.K, unix.BPF_JMP | unix.BPF_JGE: loaded >= step.K,
			unix.BPF_JMP | unix.BPF_JGT: loaded > step.K, unix.BPF_JMP | unix.BPF_JSET: loaded&step.K != 0,
		}[step.Code]
		switch {
		case step.Code == unix.BPF_RET:
			return step.K
		case step.Code == unix.BPF_LD|unix.BPF_ABS:
			loaded = data[step.K/4]
		case !isJump:
			t.Fatalf("instruction %d has the code %#x", at, step.Code)
		case holds:
			at += int(step.Jt)
		default:
			at += int(step.Jf)
		}
	}
	t.Fatal("the filter runs past its end")
	return 0
}

// applies is what a refusal means, worked out without the compiler.
func (r refusal) applies(call uint32, args []uint64) bool {
	return r.call == call && !slices.ContainsFunc(r.conditions, func(c condition) bool {
		at := c.offset - argumentsOffset
		word := uint32(args[at/8] >> (at % 8 * 8))
		return c.negate == slices.ContainsFunc(c.values, func(value uint32) bool {
			return c.test == unix.BPF_JEQ && word == value || c.test == unix.BPF_JSET && word&value != 0
		})
	})
}

func TestCompiledRulesMeanWhatTheySay(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	small := func() uint32 { return random.Uint32N(4) }
	refused := 0
	for range 300 {
		var rules []refusal
		for i := range 1 + random.IntN(6) {
			r := refuse(small(), unix.Errno(i+1))
			for range random.IntN(4) {
				arg := small()
				c := []condition{oneOf(arg, small()), oneOf(arg, small(), small(), small()), noneOf(arg, small(), small()), anyBit(arg, small()), noBit(arg, small())}[random.IntN(5)]
				if random.IntN(4) == 0 {
					c = c.high()
				}
				r.conditions = append(r.conditions, c)
			}
			rules = append(rules, r)
		}
		listed := []uint32{small(), small(), 4 + small()}
		p := begin(rules)
		p.answer(allow, listed)
		filter := p.end(unix.SECCOMP_RET_TRAP)
		for range 50 {
			call, args, want := random.Uint32N(8), make([]uint64, 4), uint32(unix.SECCOMP_RET_TRAP)
			for i := range args {
				args[i] = uint64(small())<<32 | uint64(small())
			}
			if i := slices.IndexFunc(rules, func(r refusal) bool { return r.applies(call, args) }); i >= 0 {
				want = rules[i].action
				refused++
			} else if slices.Contains(listed, call) {
				want = allow
			}
			if got := verdict(t, filter, call, args...); got != want {
				t.Fatalf("call %d with %#x under %+v and %v: got %#x, want %#x", call, args, rules, listed, got, want)
			}
		}
	}
	if refused < 1000 {
		t.Errorf("control: only %d calls met a refusal", refused)
	}
}

// A jump has 8 bits, so a longer rule would land in the wrong place without a word.
func TestNoRuleIsTooLongToJumpOver(t *testing.T) {
	all := slices.Concat(refusals, modeRefusals(unix.S_ISUID, false), unshared, ioctlRules(LandlockOptions{}), ioctlRules(LandlockOptions{Devices: true}))
	for _, r := range all {
		var p program
		p.refuse(r)
		if len(p) > 255 {
			t.Errorf("a rule on call %d has %d instructions", r.call, len(p))
		}
	}
}

func TestEveryCallHasTheAnswerOfItsList(t *testing.T) {
	filter := Sandbox(Options{})
	narrowed := func(call uint32) bool {
		return slices.ContainsFunc(refusals, func(r refusal) bool { return r.applies(call, make([]uint64, 6)) })
	}
	// The numbers with bit 30 are those of x32, which shares amd64's architecture.
	for _, base := range []uint32{0, 1 << 30} {
		for call := base; call < base+1024; call++ {
			want := errno(unix.ENOSYS)
			if Forbidden[call] != "" {
				want = errno(unix.EPERM)
			} else if slices.Contains(allowed, call) || slices.Contains(legacy, call) {
				want = allow
			}
			if got := verdict(t, filter, call); got != want && !narrowed(call) {
				t.Errorf("call %d: got %#x, want %#x", call, got, want)
			}
		}
	}
}

func TestFiltersGoByTheArguments(t *testing.T) {
	usual, eperm := Sandbox(Options{}), errno(unix.EPERM)
	for name, c := range map[string]struct {
		filter       []unix.SockFilter
		call         uint32
		passes, hits []uint64
		want         uint32
	}{
		"a user namespace":        {usual, unix.SYS_CLONE, []uint64{unix.CLONE_VM}, []uint64{unix.CLONE_VM | unix.CLONE_NEWUSER}, eperm},
		"an int with high bits":   {usual, unix.SYS_IOCTL, []uint64{0, unix.TCGETS}, []uint64{0, 1<<32 | unix.TIOCSTI}, eperm},
		"a high pointer":          {Brokered(false), unix.SYS_PRLIMIT64, []uint64{1, 0, 0}, []uint64{1, 0, 1 << 32}, unix.SECCOMP_RET_USER_NOTIF},
		"vsock":                   {usual, unix.SYS_SOCKET, []uint64{unix.AF_INET}, []uint64{unix.AF_VSOCK}, errno(unix.EAFNOSUPPORT)},
		"set-user-ID":             {usual, unix.SYS_FCHMOD, []uint64{3, 0o2755}, []uint64{3, 0o4755}, eperm},
		"set-group-ID":            {Sandbox(Options{Barred: unix.S_ISGID}), unix.SYS_FCHMOD, []uint64{3, 0o755}, []uint64{3, 0o2755}, eperm},
		"a process":               {NoSpawn(), unix.SYS_CLONE, []uint64{unix.CLONE_THREAD}, []uint64{0}, eperm},
		"a socket for the broker": {Landlocked(LandlockOptions{}), unix.SYS_SOCKET, []uint64{unix.AF_UNIX, unix.SOCK_STREAM}, []uint64{unix.AF_INET, unix.SOCK_STREAM}, unix.SECCOMP_RET_USER_NOTIF},
	} {
		if got := verdict(t, c.filter, c.call, c.passes...); got != allow {
			t.Errorf("%s: the control gets %#x", name, got)
		}
		if got := verdict(t, c.filter, c.call, c.hits...); got != c.want {
			t.Errorf("%s: got %#x, want %#x", name, got, c.want)
		}
		if got := verdictOn(t, c.filter, unix.AUDIT_ARCH_I386, c.call, c.passes); got != unix.SECCOMP_RET_KILL_PROCESS {
			t.Errorf("%s: another architecture gets %#x", name, got)
		}
	}
}

// The first filter leaves these to a listener, so one that the second let pass would give ENOSYS and no name.
func TestBothFiltersHoldEachForbiddenCall(t *testing.T) {
	for call, name := range Forbidden {
		for _, filter := range [][]unix.SockFilter{Brokered(false), Landlocked(LandlockOptions{})} {
			if got := verdict(t, filter, call); got != unix.SECCOMP_RET_USER_NOTIF {
				t.Errorf("%s: got %#x", name, got)
			}
		}
		if got := verdict(t, Sandbox(Options{Broker: true}), call); (got == allow) != (name == "pidfd_getfd") {
			t.Errorf("%s: PID 1 gets %#x", name, got)
		}
	}
}

func TestOnlyTheWholeKeyChangesAKeptLimit(t *testing.T) {
	key := [2]uint64{0x0123456789abcdef, 0xfedcba9876543210}
	set := func(filter []unix.SockFilter, key [2]uint64) uint32 {
		return verdict(t, filter, unix.SYS_PRLIMIT64, 0, unix.RLIMIT_LOCKS, 1<<20, 0, key[0], key[1])
	}
	filter := KeepLimit(unix.RLIMIT_LOCKS, &key)
	if got := set(filter, key); got != allow {
		t.Fatalf("control: the key gets %#x", got)
	}
	for bit := range 128 {
		wrong := key
		wrong[bit/64] ^= 1 << (bit % 64)
		if got := set(filter, wrong); got != errno(0) {
			t.Errorf("with bit %d wrong: got %#x", bit, got)
		}
	}
	if got := set(KeepLimit(unix.RLIMIT_LOCKS, nil), [2]uint64{}); got != errno(0) {
		t.Errorf("without a key: got %#x", got)
	}
}
