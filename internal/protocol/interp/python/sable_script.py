# Runs a script as `python3 script.py` would: sable_script.py in-place|copied SCRIPT [ARG...]
# This file is compiled at every start. Keep it small, and import only what a bare start has loaded.
import _imp
import _warnings
import builtins
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A pool starts this with `ahead MODULE [PRELOAD...]`, so that a script has the same frames beneath it there.
expect = __import__(sys.argv[2]).start(sys.argv[3:]) if sys.argv[1] == "ahead" else None
if sys.argv[0] != __file__:
    __import__("sable_cell").serve()
    sys.exit()
if os.environ.pop("SABLE_SETS_HASH_SEED", ""):
    del os.environ["PYTHONHASHSEED"]
os.set_inheritable(3, False)
CHANNEL = os.getpid(), os.fstat(3).st_ino
PATH = [os.path.dirname(__file__), *sys.path]


def load(name: str) -> "Any":
    path, sys.path = sys.path, PATH
    try:
        __import__("sable_report").attach(*CHANNEL)
        return __import__(name)
    finally:
        sys.path = path


class Finder:
    # Has the libraries that can show a picture report it, once a plain script imports them.
    packages = ("matplotlib", "PIL", "IPython", "plotly", "altair", "bokeh")

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> "Any":
        shows = name.partition(".")[0] in Finder.packages
        return load("sable_adapt").find_spec(name, path, Finder) if shows else None


def capture(frame: "Any", *_: object) -> None:
    if frame.f_code.co_name == "<module>" and "__name__" not in frame.f_globals:  # not a codec being loaded
        raise StopIteration(frame.f_code)


def quick_compile() -> "Any":
    # The first call of compile() builds all of ast's classes, a tenth of Python's start. exec() does not,
    # so its code is captured before it runs. Its warnings and errors cannot name the file: those give None.
    filters: Any = _warnings.filters
    filters.insert(0, ("error", None, Warning, None, 0))
    trace = sys.gettrace()
    try:
        sys.settrace(capture)
        exec(source, {})
    except StopIteration as captured:
        vars(_imp)["_fix_co_filename"](captured.value, file)
        return captured.value
    except Exception:
        return None
    finally:
        sys.settrace(trace)
        del filters[0]


mode = sys.argv[1]
del sys.argv[:2]
file = os.path.join(os.getcwd(), sys.argv[0])
if not getattr(sys.flags, "safe_path", False):
    sys.path[0] = "" if mode == "copied" else os.path.dirname(os.path.realpath(file))
sys.modules["__main__"] = type(sys)("__main__")
scope = vars(sys.modules["__main__"])
scope.update(__file__=file, __cached__=None, __builtins__=builtins)
scope["__loader__"] = type(globals()["__loader__"])("__main__", file)
if "__annotations__" in globals():
    scope["__annotations__"] = {}
vars(builtins)["display"] = lambda *values, **options: load("sable_notebook").display(*values, **options)
try:
    with open(file, "rb") as stream:
        source = stream.read()
    code = quick_compile()
    if not code:
        load("sable_error").check_syntax(source, file)
    if os.environ.pop("SABLE_RESULTS", "") == "1":
        load("sable_notebook").run_script(source, file, scope)
    else:
        sys.meta_path.insert(0, Finder)
        if any(name in sys.modules for name in Finder.packages):
            load("sable_adapt").adapt_loaded()
        exec(code or compile(source, file, "exec"), scope)
except SystemExit:
    raise
except BaseException:
    try:
        load("sable_error").take_uncaught()
    except Exception:  # out of memory or descriptors: the interpreter still prints the script's error
        pass
    raise
finally:
    if expect:
        expect(sys.exc_info()[1])
    del scope  # so that the script's objects are finalised while its globals are whole
