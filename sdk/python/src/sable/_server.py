"""Which server a sandbox lives on, and the connections to it."""

from __future__ import annotations

import os
import ssl
import threading
from collections.abc import Mapping
from typing import Any

import httpx

from ._errors import AuthenticationError, InvalidRequestError, SableError, SandboxLostError, UnavailableError
from ._private import PrivateServer

# The server keeps each call's deadline, so no answer is too late.
_TIMEOUT = httpx.Timeout(None, connect=10)
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=32)
# A server's connections close a moment before its process is seen to end.
_DYING_SECONDS = 2


class Server:
    def __init__(self, url: str, private: PrivateServer | None = None) -> None:
        self.private = private
        self._socket = url.removeprefix("unix:").removeprefix("//") if url.startswith("unix:") else None
        try:
            self._base = httpx.URL("http://localhost" if self._socket else url)
        except httpx.InvalidURL:
            self._base = httpx.URL()
        if self._base.scheme not in ("http", "https") or not self._base.host or self._base.userinfo:
            raise InvalidRequestError(
                "SABLE_URL or url is not a server's address; "
                "write http://HOST:PORT, https://HOST or unix:///PATH, and put the key in SABLE_API_KEY"
            )
        self.url = url
        # Loading the certificates is slow, so it is done once, and only where they are needed.
        secure = self._base.scheme == "https"
        self._tls = httpx.create_ssl_context() if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._client: tuple[int, httpx.Client] | None = None

    def client(self) -> httpx.Client:
        """Returns the client that all threads share. A forked child gets its own connections."""
        with _lock:
            if self._client is None or self._client[0] != os.getpid():
                self._client = os.getpid(), httpx.Client(**self._settings(httpx.HTTPTransport))
            return self._client[1]

    def async_client(self) -> httpx.AsyncClient:
        """Returns a new client, since one belongs to a single event loop."""
        return httpx.AsyncClient(**self._settings(httpx.AsyncHTTPTransport))

    def _settings(self, transport: Any) -> dict[str, Any]:
        settings = {"base_url": self._base, "timeout": _TIMEOUT, "limits": _LIMITS, "verify": self._tls}
        if self._base.host in ("localhost", "127.0.0.1", "::1"):
            # With a transport of its own, httpx ignores the proxy variables, which must not get the key.
            settings["transport"] = transport(verify=self._tls, limits=_LIMITS, uds=self._socket)
        return settings

    def check(self) -> None:
        """Refuses a private server that has ended, whose port may be another program's by now."""
        if self.private and self.private.ended():
            raise SandboxLostError("the private server has ended, and its sandboxes with it; make a new one")

    def failure(self, error: Exception) -> SableError:
        """Explains a failure of the connection."""
        cause = str(error) or type(error).__name__
        refused = isinstance(error, httpx.ConnectError)
        if self.private and (refused or self.private.ended(wait=_DYING_SECONDS)):
            return SandboxLostError(f"the private server has ended ({cause}); make a new sandbox")
        if self.private:
            return UnavailableError(
                f"the connection to the private server broke: {cause}; the call may have run in part"
            )
        if isinstance(error, (httpx.ConnectError, httpx.ConnectTimeout)):
            return UnavailableError(
                f"cannot reach {self.url}: {cause}; check SABLE_URL, and that the server runs"
            )
        return UnavailableError(f"the connection to {self.url} broke: {cause}; the call may have run in part")


_lock = threading.Lock()
_servers: dict[str, Server] = {}  # the private one is under ""


def choose(options: Mapping[str, Any]) -> tuple[Server, str]:
    """Returns the server and the key for ServerOptions. It starts the private server if need be."""
    url = options.get("url", os.environ.get("SABLE_URL", "")).strip()
    key = options.get("api_key", os.environ.get("SABLE_API_KEY", "")).strip()
    with _lock:
        server = _servers.get(url)
        if server is None or (server.private and server.private.ended()):
            private = None if url else PrivateServer()
            server = _servers[url] = Server(private.url if private else url, private)
    if server.private:
        return server, server.private.key
    if not (key and key.isascii() and key.isprintable()):
        raise AuthenticationError(
            f"{url} needs a key; set SABLE_API_KEY or api_key to one from `sable key create --tenant NAME`"
        )
    return server, key


_inherited: list[Server] = []  # kept, so that the parent's subprocess is not reported as leaked


def _after_fork() -> None:
    """The child can use the sandboxes that it inherits, and makes new ones on a server of its own."""
    global _lock
    _lock = threading.Lock()
    server = _servers.pop("", None)
    if server and server.private:
        server.private.let_go()
        _inherited.append(server)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
