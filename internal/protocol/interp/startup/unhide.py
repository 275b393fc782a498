# Ends each of Sable's sitecustomize.py files, and runs the one that it hides. Python 2 compiles it too.
import sys

this = sys.modules.pop(__name__)
try:
    __import__(__name__)
except ImportError as error:
    if getattr(error, "name", __name__) != __name__:
        raise
finally:
    sys.modules.setdefault(__name__, this)
