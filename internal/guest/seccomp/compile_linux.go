// Package seccomp turns tables of rules into filters.
//
// It assembles the program itself because a filter is built on every start:
// the general libraries cost more to initialise than the rest of the guest.
package seccomp

import "golang.org/x/sys/unix"

// Rule answers a system call with an errno when all of its conditions hold.
type Rule struct {
	Call  uint32
	Errno unix.Errno
	When  []Cond
}

// Ask, as a rule's Errno, leaves the answer to the holder of Supervise's descriptor.
const Ask unix.Errno = 1 << 16

// Cond tests one 32-bit word of an argument. The kernel ignores the upper half
// of an int argument, so a filter must too.
type Cond struct {
	offset    uint32
	bits      uint32 // if not 0, the test is for any of these
	none      bool   // or for none of them
	low, high uint32
}

// Offsets in the kernel's struct seccomp_data, on a little-endian machine.
const (
	offsetCall = 0
	offsetArch = 4
	offsetArgs = 16
)

// Between holds if low <= the argument <= high.
func Between(arg int, low, high uint32) Cond {
	return Cond{offset: offsetArgs + 8*uint32(arg), low: low, high: high}
}

// Is holds if the argument is v.
func Is(arg int, v uint32) Cond { return Between(arg, v, v) }

// AnyBit holds if the argument has one of the bits.
func AnyBit(arg int, bits uint32) Cond { return Cond{offset: offsetArgs + 8*uint32(arg), bits: bits} }

// NoBit holds if the argument has none of the bits.
func NoBit(arg int, bits uint32) Cond {
	return Cond{offset: offsetArgs + 8*uint32(arg), bits: bits, none: true}
}

// NotZero holds if the argument is not 0.
func NotZero(arg int) Cond { return AnyBit(arg, ^uint32(0)) }

// upper moves the test to the argument's upper half.
func (c Cond) upper() Cond {
	c.offset += 4
	return c
}

// Deny answers each call with EPERM, whatever its arguments.
func Deny(calls ...uint32) []Rule { return DenyWhen(nil, calls...) }

// DenyWhen answers each call with EPERM when the conditions hold.
func DenyWhen(when []Cond, calls ...uint32) []Rule { return Answer(unix.EPERM, when, calls...) }

// Answer is DenyWhen with another errno.
func Answer(errno unix.Errno, when []Cond, calls ...uint32) []Rule {
	rules := make([]Rule, len(calls))
	for i, call := range calls {
		rules[i] = Rule{Call: call, Errno: errno, When: when}
	}
	return rules
}

// compile builds a filter that applies the first rule that matches, and allows
// the rest. Another architecture's calls, and calls newer than the rules, get
// ENOSYS, so that programs fall back as on an older kernel.
func compile(rules []Rule) []unix.SockFilter {
	load := func(offset uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
	}
	jump := func(op uint16, k uint32, yes, no int) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | op | unix.BPF_K, K: k, Jt: uint8(yes), Jf: uint8(no)}
	}
	answer := func(action uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: action}
	}
	fail := func(errno unix.Errno) unix.SockFilter {
		if errno == Ask {
			return answer(unix.SECCOMP_RET_USER_NOTIF)
		}
		return answer(unix.SECCOMP_RET_ERRNO | uint32(errno))
	}

	program := []unix.SockFilter{
		load(offsetArch), jump(unix.BPF_JEQ, auditArch, 1, 0), fail(unix.ENOSYS),
		load(offsetCall), jump(unix.BPF_JGT, newestCall, 0, 1), fail(unix.ENOSYS),
	}
	for _, rule := range rules {
		// Built backwards, so that a failed test knows how much to skip.
		body := []unix.SockFilter{fail(rule.Errno)}
		for _, c := range rule.When {
			test := []unix.SockFilter{load(c.offset), jump(unix.BPF_JSET, c.bits, 0, len(body))}
			if c.none {
				test[1] = jump(unix.BPF_JSET, c.bits, len(body), 0)
			}
			if c.bits == 0 {
				test = append(test[:1], jump(unix.BPF_JGE, c.low, 0, len(body)+1), jump(unix.BPF_JGT, c.high, len(body), 0))
			}
			body = append(test, body...)
		}
		if len(rule.When) > 0 {
			body = append(body, load(offsetCall))
		}
		program = append(append(program, jump(unix.BPF_JEQ, rule.Call, 0, len(body))), body...)
	}
	return append(program, answer(unix.SECCOMP_RET_ALLOW))
}
