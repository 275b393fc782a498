# Runs a script as `python3 script.py` would: sable_script.py in-place|copied SCRIPT [ARG...]
# This file is compiled at every start. Keep it small, and import only what a bare start has loaded.
import builtins
import os
import sys

os.set_inheritable(3, False)
CHANNEL = os.getpid(), os.fstat(3).st_ino
PATH = [os.path.dirname(__file__), *sys.path]


def load(name: str) -> "type(sys)":  # type: ignore[valid-type]
    path, sys.path = sys.path, PATH
    try:
        __import__("sable_report").attach(*CHANNEL)
        return __import__(name)
    finally:
        sys.path = path


mode = sys.argv[1]
del sys.argv[:2]
file = os.path.join(os.getcwd(), sys.argv[0])
if not getattr(sys.flags, "safe_path", False):
    sys.path[0] = "" if mode == "copied" else os.path.dirname(os.path.realpath(file))
scope = vars(sys.modules.setdefault("__sable__", type(sys)("__main__")))
scope.update(
    __file__=file,
    __cached__=None,
    __builtins__=builtins,
    __loader__=type(globals()["__loader__"])("__main__", file),
)
if "__annotations__" in globals():
    scope["__annotations__"] = {}
sys.modules["__main__"] = sys.modules.pop("__sable__")
vars(builtins)["display"] = lambda *values, **_: print(*values, sep="\n")
try:
    with open(file, "rb") as stream:
        source = stream.read()
    if os.environ.pop("SABLE_RESULTS", "") == "1":
        load("sable_notebook").run_script(source, file, scope)
    else:
        exec(compile(source, file, "exec"), scope)
except SystemExit:
    raise
except BaseException:
    try:
        load("sable_error").take_uncaught()
    except Exception:  # out of memory or descriptors: the interpreter still prints the script's error
        pass
    raise
finally:
    del scope  # so that the script's objects are finalised while its globals are whole
