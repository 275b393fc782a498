"""A standby that is forked into many sandboxes. sable_script.py calls start().

Each message on descriptor 3 is one byte, with descriptors: a sandbox's pid, user, mount, network, ipc and uts
namespaces, the fork's descriptors 0 to 3, and the files through which it joins its cgroup.
The rest comes to the fork alone.
"""

from __future__ import annotations

import sable_standby  # first: it notes which modules a bare start has

# isort: split
import _signal  # type: ignore[import-not-found]
import _socket
import ctypes
import os
import time

import sable_exit
import sable_twin

_CLONE_NEWCGROUP, _CLONE_NEWPID = 0x0200_0000, 0x2000_0000
_PR_SET_DUMPABLE, _PR_CAPBSET_DROP = 4, 24
_SECCOMP_SET_MODE_FILTER = 1
_CAPABILITY_VERSION_3 = 0x2008_0522

_libc = ctypes.PyDLL(None, use_errno=True)
_setns, _unshare, _prctl, _syscall = _libc.setns, _libc.unshare, _libc.prctl, _libc.syscall
_capset, _setrlimit, _fork = _libc.capset, _libc.setrlimit, _libc.fork
_before_fork = ctypes.pythonapi.PyOS_BeforeFork
_after_fork_in_parent = ctypes.pythonapi.PyOS_AfterFork_Parent
_after_fork_in_child = ctypes.pythonapi.PyOS_AfterFork_Child
_prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
_syscall.argtypes = [ctypes.c_ulong] * 4
_Pair = ctypes.c_ulong * 2  # struct rlimit, and struct sock_fprog on a little-endian machine
_CAPABILITY_HEADER = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0)
_NO_CAPABILITIES = (ctypes.c_uint32 * 6)()
# The zygote looks this often, in seconds, at whether what it imported has changed.
_LOOK_EVERY = 1


def _must(step: str, result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), f"{step}: {os.strerror(ctypes.get_errno())}")


def _fork_orphan() -> bool:
    """Fork twice, and return true in the second fork.

    That is then the child of the sandbox's PID 1, as any command is, and the zygote never learns of its end.
    Unlike os.fork, this spares the first the work of setting the interpreter right.
    """
    _before_fork()
    if _fork():
        _after_fork_in_parent()
        return False
    if _fork():
        os._exit(0)
    _after_fork_in_child()
    return True


def _fork_for_each_request(standby: sable_standby.Standby) -> list[int]:
    """Return only in a fork, with its request. End when the imports are out of date, to be replaced."""
    requests = _socket.socket(fileno=3)
    on_child = _signal.signal(_signal.SIGCHLD, _signal.SIG_IGN)
    looked = time.monotonic()
    requests.send(b"ready")
    while True:
        message, rights, _, _ = requests.recvmsg(1, 256)
        if not message:
            os._exit(0)
        fds = memoryview(rights[0][2] if rights else b"").cast("i").tolist()
        # After any failure here the sandbox finds these closed.
        if len(fds) >= 10 and _setns(fds[0], _CLONE_NEWPID) == 0 and _fork_orphan():
            requests.detach()
            _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL if on_child is None else on_child)
            return fds
        for fd in fds:
            os.close(fd)
        if time.monotonic() - looked > _LOOK_EVERY:
            looked = time.monotonic()
            if standby.preload.is_old() or standby.preload.files_differ():
                os._exit(0)


def _install_filter(seccomp: bytes, flags: bytes, instructions: bytes) -> None:
    """Flags ask for a listener, through which the guest sees some of the code's calls."""
    program = bytearray.fromhex(instructions.decode())
    fprog = _Pair(len(program) // 8, ctypes.addressof(ctypes.c_char.from_buffer(program)))
    listener = _syscall(int(seccomp), _SECCOMP_SET_MODE_FILTER, int(flags), ctypes.addressof(fprog))
    _must("installing the filter", listener < 0)
    if int(flags):
        guest = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, 3)
        guest.setblocking(True)  # a preload may have set a default timeout
        guest.sendmsg([b"\0"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, bytes(ctypes.c_int(listener)))])
        guest.detach()
        os.close(listener)


def _enter(fds: list[int], standby: sable_standby.Standby) -> None:
    """Take on all that confines a command of the sandbox, and let go of all that was the zygote's."""
    for cgroup_file in fds[10:]:
        os.write(cgroup_file, b"0")
    for number, fd in enumerate(fds[6:10]):
        os.dup2(fd, number)
    for namespace in fds[1:6]:
        _must("entering a namespace", _setns(namespace, 0))
    for fd in fds:
        os.close(fd)
    uid, folder, limits, cores, rules, *environment = sable_standby.receive()
    _must("making a cgroup namespace", _unshare(_CLONE_NEWCGROUP))
    capability = 0
    while _prctl(_PR_CAPBSET_DROP, capability, 0, 0, 0) == 0:
        capability += 1
    os.setresgid(*[int(uid)] * 3)
    os.setresuid(*[int(uid)] * 3)
    _must("dropping capabilities", _capset(_CAPABILITY_HEADER, _NO_CAPABILITIES))
    _must("becoming dumpable", _prctl(_PR_SET_DUMPABLE, 1, 0, 0, 0))
    os.chdir(folder)
    os.setsid()
    for limit in limits.split():
        resource, value = map(int, limit.split(b":"))
        _must("setting a limit", _setrlimit(resource, _Pair(value, value)))
    if cores:
        os.sched_setaffinity(0, map(int, cores.split()))
    _install_filter(*rules.split())
    wanted = dict(variable.split(b"=", 1) for variable in environment)
    if wanted != standby.environment:
        for name in sorted(wanted.keys() | standby.environment.keys()):
            if wanted.get(name) != standby.environment.get(name):
                standby.set_variable(name, wanted.get(name))


def start(modules: list[str]) -> sable_exit.Expect:
    """As sable_standby.start, but it returns in each fork."""
    standby = sable_standby.Standby(modules)
    renewal = sable_twin.load(standby.preload, standby.environment)
    os.sched_setaffinity(0, os.sched_getaffinity(1))  # it was pinned only for the imports
    standby.settle()
    standby.warm_up()  # what is set up at its first use is then set up once for all forks
    fds = _fork_for_each_request(standby)
    try:
        _enter(fds, standby)
        renewal.apply()
    except BaseException as error:
        os.write(2, f"{type(error).__name__}: {error}\n".encode())
        os._exit(1)
    standby.await_call()
    return sable_exit.expect
