package seccomp

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// call is the kernel's struct seccomp_data, as 32-bit words.
type call [16]uint32

func newCall(number uint32, args ...uint64) (c call) {
	c[offsetCall/4], c[offsetArch/4] = number, auditArch
	for i, arg := range args {
		c[offsetArgs/4+2*i], c[offsetArgs/4+2*i+1] = uint32(arg), uint32(arg>>32)
	}
	return c
}

// machine runs the compiled filter in an independent interpreter, and returns the errno.
func machine(t *testing.T, rules []Rule) func(call) unix.Errno {
	var program []bpf.Instruction
	for _, f := range compile(rules) {
		program = append(program, bpf.RawInstruction{Op: f.Code, Jt: f.Jt, Jf: f.Jf, K: f.K}.Disassemble())
	}
	vm, err := bpf.NewVM(program)
	if err != nil {
		t.Fatal(err)
	}
	return func(c call) unix.Errno {
		packet, _ := binary.Append(nil, binary.BigEndian, c) // this interpreter loads words as a network has them
		action, err := vm.Run(packet)
		if err != nil || action != unix.SECCOMP_RET_ALLOW && action>>16 != unix.SECCOMP_RET_ERRNO>>16 {
			t.Fatalf("action %#x, %v", action, err)
		}
		return unix.Errno(action & 0xffff)
	}
}

func TestTheFilterDoesWhatItsRulesSay(t *testing.T) {
	withNoBit := DenyWhen([]Cond{AnyBit(1, 4), NoBit(2, 3)}, unix.SYS_READ)
	rules := slices.Concat(withNoBit, Sandbox(), Code(1, 9, 12), ShieldLeader(7))
	filter, random := machine(t, rules), rand.New(rand.NewPCG(1, 2))
	for range 50_000 {
		near := rules[random.IntN(len(rules))]
		c := newCall(near.Call + uint32(random.IntN(8)/7))
		for _, cond := range near.When {
			c[cond.offset/4] = []uint32{0, cond.low - 1, cond.low, cond.high, cond.high + 1, cond.bits & random.Uint32(), ^cond.bits}[random.IntN(7)]
		}
		var want unix.Errno
		if i := slices.IndexFunc(rules, func(r Rule) bool {
			return r.Call == c[0] && !slices.ContainsFunc(r.When, func(cond Cond) bool {
				word := c[cond.offset/4]
				return cond.bits != 0 && (word&cond.bits == 0) != cond.none || cond.bits == 0 && (word < cond.low || word > cond.high)
			})
		}); i >= 0 {
			want = rules[i].Errno
		}
		if got := filter(c); got != want {
			t.Fatalf("%v: got %v, want %v", c, got, want)
		}
	}
}

func TestWhatIsDenied(t *testing.T) {
	filter := machine(t, append(Sandbox(), ShieldLeader(7)...))
	foreign := newCall(unix.SYS_READ)
	foreign[offsetArch/4] = unix.AUDIT_ARCH_I386
	for name, c := range map[string]struct {
		call call
		want unix.Errno
	}{
		"another architecture": {foreign, unix.ENOSYS},
		"x32":                  {newCall(0x4000_0000 | unix.SYS_READ), unix.ENOSYS},
		"bpf":                  {newCall(unix.SYS_BPF), unix.EPERM},
		"mount":                {newCall(unix.SYS_MOUNT), unix.EPERM},
		"AF_ALG":               {newCall(unix.SYS_SOCKET, unix.AF_ALG), unix.EAFNOSUPPORT},
		"AF_VSOCK in disguise": {newCall(unix.SYS_SOCKET, 1<<32|unix.AF_VSOCK), unix.EAFNOSUPPORT},
		"TIOCSTI in disguise":  {newCall(unix.SYS_IOCTL, 0, 1<<32|unix.TIOCSTI), unix.EPERM},
		"kill -1":              {newCall(unix.SYS_KILL, 1<<64-1), unix.EPERM},
		"the guest's group":    {newCall(unix.SYS_KILL, 1<<64-7), unix.EPERM},
		"another group":        {newCall(unix.SYS_KILL, 1<<64-8), 0},
		"a signal by pidfd":    {newCall(unix.SYS_PIDFD_SEND_SIGNAL), unix.ENOSYS},
		"IPv6":                 {newCall(unix.SYS_SOCKET, unix.AF_INET6), 0},
		"a thread":             {newCall(unix.SYS_CLONE, unix.CLONE_VM|unix.CLONE_THREAD), 0},
	} {
		if got := filter(c.call); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestADescriptorCannotKillOrStopTheGuest(t *testing.T) {
	filter := machine(t, ShieldLeader(7))
	for signal, want := range map[unix.Signal]unix.Errno{unix.SIGKILL: unix.EPERM, unix.SIGSTOP: unix.EPERM, unix.SIGIO: 0, 0: 0} {
		for _, upper := range []uint64{0, 1 << 32} {
			if got := filter(newCall(unix.SYS_FCNTL, 3, upper|unix.F_SETSIG, upper|uint64(signal))); got != want {
				t.Errorf("signal %d: got %v, want %v", signal, got, want)
			}
		}
	}
}
