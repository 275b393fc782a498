"""An MCP server on the official Python SDK, to be wrapped in a sandbox."""

import os
import signal
import time
from pathlib import Path

from mcp.server import MCPServer

server = MCPServer("wrapped")


@server.tool(structured_output=False)
def double(text: str) -> str:
    return text * 2


def clean_up(*_: object) -> None:
    time.sleep(0.25)  # longer than a plain cancel waits
    Path("cleaned-up").touch()
    os._exit(0)


signal.signal(signal.SIGTERM, clean_up)
server.run()
