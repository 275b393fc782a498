"""Run code that a model wrote in a throwaway sandbox.

    from sable import Sandbox

    with Sandbox(memory="256m") as box:
        box.files.write("data.txt", "hello")
        print(box.run_code("print(open('data.txt').read())").stdout)

With SABLE_URL set, sandboxes live on that server. Without it, they live on a private server that
ends with this process.
"""

from ._async import AsyncFiles, AsyncProcess, AsyncSandbox, run_async
from ._errors import (
    AuthenticationError,
    ForbiddenError,
    InvalidRequestError,
    NotFoundError,
    RateLimitError,
    SableError,
    SandboxLostError,
    UnavailableError,
)
from ._info import Change, Entry, ProcessInfo, SandboxInfo, SandboxUsage
from ._result import Display, Earlier, Result
from ._sync import Files, Process, Sandbox, run
from ._tools import ToolOutput

__all__ = [
    "AsyncFiles",
    "AsyncProcess",
    "AsyncSandbox",
    "AuthenticationError",
    "Change",
    "Display",
    "Earlier",
    "Entry",
    "Files",
    "ForbiddenError",
    "InvalidRequestError",
    "NotFoundError",
    "Process",
    "ProcessInfo",
    "RateLimitError",
    "Result",
    "SableError",
    "Sandbox",
    "SandboxInfo",
    "SandboxLostError",
    "SandboxUsage",
    "ToolOutput",
    "UnavailableError",
    "run",
    "run_async",
]
