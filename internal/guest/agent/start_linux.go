package agent

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/cgroup"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/guest/seccomp"
	"github.com/sable/sable/internal/protocol"
)

// starter starts the code's processes, confined and limited.
type starter struct {
	g       *guest
	rules   []seccomp.Rule
	rlimits []rlimit
	cores   *unix.CPUSet
	preload string // a library for every command, or empty
}

func newStarter(g *guest) (*starter, error) {
	s := &starter{g: g}
	var files unix.Rlimit
	if err := errors.Join(unix.Getrlimit(unix.RLIMIT_NOFILE, &files), g.procs.initTags()); err != nil {
		return nil, err
	}
	if uint64(g.config.OpenFiles) > files.Max {
		return nil, errdefs.Invalidf("%w=%d is above this machine's hard limit of %d; ask for less", protocol.ErrOpenFiles, g.config.OpenFiles, files.Max)
	}
	s.rlimits = []rlimit{fixed(unix.RLIMIT_NOFILE, uint64(g.config.OpenFiles)), {unix.RLIMIT_CORE, *coreLimit()}}
	threads := numbersIn("/proc/self/task")
	if len(threads) == 0 {
		return nil, errors.New("/proc is not mounted in the sandbox")
	}
	if g.options.Confine != nil && g.procs.self != 1 {
		threads = []int{g.procs.self} // the code's own ids may lie between the others
	}
	rules := append(seccomp.Code(uint32(slices.Min(threads)), uint32(slices.Max(threads)), uint32(tagResource())), g.options.Rules...)
	if onOldGVisor() { // one to a terminal would never return, and Python makes them
		rules = append(rules, seccomp.SkipEmptyWrites()...)
	}
	if !g.config.SetGroupID {
		rules = append(rules, seccomp.NoSetGroupID()...)
	}
	if !g.config.SetGroupID && g.options.Root {
		rules = append(rules, seccomp.NoSetUserID()...)
	}
	if g.config.OneID {
		rules = append(rules, seccomp.OneID()...)
	}
	if g.config.GatePids {
		rules = append(rules, seccomp.FixLimit(unix.RLIMIT_NPROC)...)
	}
	if g.config.Cores > 0 {
		var err error
		if s.cores, err = cgroup.PickCores(g.config.Cores); err != nil {
			return nil, err
		}
		rules = append(rules, seccomp.Deny(unix.SYS_SCHED_SETAFFINITY)...)
	}
	s.rules, g.sizeCalls = rules, newSizeCalls(g.config.Size(), s.cores)
	g.sizeCalls.asOwnerOf = g.asOwnerOf
	s.cores = cmp.Or(s.cores, shownCores(g.config.Size()))
	return s, nil
}

// coreLimit is 1 if it can be: at 1, unlike 0, the kernel does not pipe a dump to the host's handler.
func coreLimit() *unix.Rlimit {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_CORE, &limit)
	return &unix.Rlimit{Cur: min(1, limit.Max), Max: min(1, limit.Max)}
}

// idMaps are what a process writes to become protocol.UID in a new user namespace.
func idMaps() []procWrite {
	line := []byte(strconv.Itoa(protocol.UID) + " 0 1\n")
	return []procWrite{
		{[]byte("/proc/self/setgroups\x00"), []byte("deny"), true}, // older releases of gVisor lack it
		{[]byte("/proc/self/uid_map\x00"), line, false},
		{[]byte("/proc/self/gid_map\x00"), line, false},
	}
}

func fixed(resource uintptr, value uint64) rlimit {
	return rlimit{resource, unix.Rlimit{Cur: value, Max: value}}
}

// execError is a command that could not be executed. As in a shell, that is an
// exit code and a message rather than a failure of the sandbox.
type execError struct {
	code    int
	message string
	pids    bool
}

func (r *execError) Error() string { return r.message }

func cannotExec(call *protocol.Call, err error) error {
	name := string(call.Argv[0])
	switch {
	case errors.Is(err, unix.EAGAIN):
		return &execError{code: 126, message: name + ": cannot start: too many processes", pids: true}
	case errors.Is(err, unix.ENOMEM):
		return &execError{code: 126, message: name + ": cannot start: out of memory"}
	case errors.Is(err, unix.E2BIG):
		return errdefs.Invalidf("an argument or a variable is too long for %s; keep each under 128 KiB, and pass the data in a file or on stdin", name)
	case call.Driver:
		return errdefs.Invalidf("cannot start the interpreter %s in the sandbox: %v; %w", name, err, errdefs.ErrNoInterpreter)
	case errors.Is(err, fs.ErrNotExist) && !strings.Contains(name, "/"):
		return &execError{code: 127, message: name + ": command not found"}
	case errors.Is(err, fs.ErrNotExist):
		return &execError{code: 127, message: name + ": " + err.Error()}
	}
	return &execError{code: 126, message: name + ": " + err.Error()}
}

// newChild returns a process that is confined as all the code is. account is nil unless the root is writable.
func (s *starter) newChild(dir int, account *protocol.Account) *child {
	c := &child{dir: dir, cores: s.cores, cgroup: s.g.options.Cgroup, privileged: s.g.options.Privileged, filter: seccomp.Program(s.rules)}
	if s.g.options.AsUser {
		c.idMaps = idMaps()
	}
	if account != nil {
		c.ids = s.g.idsOf(account)
	}
	return c
}

// start returns once the process has been executed.
func (s *starter) start(call *protocol.Call) (*process, error) {
	dir, err := openDir(string(call.Dir))
	if err != nil {
		return nil, errdefs.Invalidf("the working directory %s cannot be used: %v; create it or name another", call.Dir, err)
	}
	defer unix.Close(dir)
	account, err := s.g.accountOf(call.User)
	if err != nil {
		return nil, err
	}
	c := s.newChild(dir, account)
	c.terminal = call.Terminal != nil
	if call.User != "" {
		call.Env = withAccount(call.Env, account)
	}
	if s.preload != "" {
		call.Env = preload(call.Env, s.preload)
	}
	if err := c.ids.during(func() error { return c.setCommand(call) }); err != nil { // the search passes over what the user cannot reach
		return nil, cannotExec(call, err)
	}
	p := &process{exited: make(chan struct{})}
	if c.rlimits, err = s.limits(p, c.ids); err != nil {
		return nil, cannotExec(call, err)
	}

	var failures *os.File
	c.files, err = p.makeDescriptorsFor(c.ids, call)
	if err == nil {
		failures, c.errors, err = pipeFrom()
	}
	if err == nil {
		defer failures.Close()
		forked := make(chan error)
		s.g.onMain <- func() { forked <- s.g.procs.add(p, c) }
		if err = <-forked; err != nil {
			err = cannotExec(call, err)
		}
		unix.Close(c.errors)
	}
	for _, fd := range slices.Compact(c.files) {
		unix.Close(fd)
	}
	if err == nil {
		err = awaitExec(call, failures)
	}
	if err != nil {
		s.g.procs.forget(p)
		p.closeAll()
		return nil, err
	}
	p.offerToOOMKiller()
	return p, nil
}

// makeDescriptorsFor makes them so that a process with those ids, which may be nil, can open them again.
func (p *process) makeDescriptorsFor(ids *ids, call *protocol.Call) ([]int, error) {
	if ids != nil && OnGVisor() { // there a pipe is for its maker alone, and its mode is fixed
		restore, err := ids.assume()
		if err != nil {
			return nil, err
		}
		defer restore()
	}
	files, err := p.makeDescriptors(call)
	if err == nil && ids != nil {
		ids.share(files, call.Terminal != nil)
	}
	return files, err
}

// limits returns p's rlimits, apart from its tag.
func (s *starter) limits(p *process, ids *ids) ([]rlimit, error) {
	rlimits := slices.Clone(s.rlimits)
	if s.g.config.GatePids && (!s.g.config.LimitPids || OnGVisor()) {
		most, err := s.g.watchdog.gate.admit()
		if err != nil || !s.g.config.LimitPids {
			return append(rlimits, fixed(unix.RLIMIT_NPROC, most)), err
		}
	}
	if !s.g.config.LimitPids {
		return rlimits, nil
	}
	if ids != nil && ids.uid != 0 && OnGVisor() { // it goes on counting this process as root's
		return append(rlimits, fixed(unix.RLIMIT_NPROC, uint64(s.g.config.Pids-1))), nil
	}
	var most unix.Rlimit
	err := unix.Getrlimit(unix.RLIMIT_NPROC, &most)
	if ids == nil || ids.uid == 0 { // the kernel counts the guest's threads too, since they have the same uid
		p.guestThreads = otherThreads(&s.g.config)
	}
	return append(rlimits, fixed(unix.RLIMIT_NPROC, min(most.Max, uint64(s.g.config.Pids+p.guestThreads-s.g.options.rootThreads)))), err
}

// offerToOOMKiller has the kernel take the code, where it chooses between that and the guest.
func (p *process) offerToOOMKiller() {
	_ = os.WriteFile("/proc/"+strconv.Itoa(p.pid)+"/oom_score_adj", []byte("1000"), 0)
}

// awaitExec reads the child's pipe, which a successful exec closes.
func awaitExec(call *protocol.Call, failures io.Reader) error {
	var buf [8]byte
	if n, _ := io.ReadFull(failures, buf[:]); n < len(buf) {
		return nil
	}
	step, errno := binary.NativeEndian.Uint32(buf[:]), syscall.Errno(binary.NativeEndian.Uint32(buf[4:]))
	switch {
	case step == stepExec || errno == unix.ENOMEM:
		return cannotExec(call, errno)
	case step == stepDir:
		return errdefs.Invalidf("the working directory %s cannot be used: %v; repair it or name another", call.Dir, errno)
	}
	return fmt.Errorf("starting %s: %s: %w", call.Argv[0], stepNames[step], errno)
}

func (c *child) setCommand(call *protocol.Call) (err error) {
	argv, env := protocol.Strings(call.Argv), protocol.Strings(call.Env)
	file, err := lookPath(argv[0], env, c.dir)
	if err != nil {
		return err
	}
	var errs [4]error
	c.path, errs[0] = syscall.BytePtrFromString(file)
	c.argv, errs[1] = syscall.SlicePtrFromStrings(argv)
	c.envp, errs[2] = syscall.SlicePtrFromStrings(env)
	if !call.Driver {
		c.shellArgv, errs[3] = syscall.SlicePtrFromStrings(append([]string{"/bin/sh", file}, argv[1:]...))
	}
	return errors.Join(errs[:]...)
}

// lookPath searches the code's PATH as a shell does.
func lookPath(name string, env []string, cwd int) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	var search string
	for _, variable := range env {
		if value, ok := strings.CutPrefix(variable, "PATH="); ok {
			search = value
		}
	}
	failure := unix.ENOENT
	for dir := range strings.SplitSeq(search, ":") {
		file := path.Join(dir, name)
		var st unix.Stat_t
		if unix.Fstatat(cwd, file, &st, 0) != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
			continue
		}
		if st.Mode&0o111 != 0 {
			return file, nil
		}
		failure = unix.EACCES
	}
	return "", failure
}
