"""The errors. Each class tells the caller what to do next; the message has the cause and the remedy."""

from __future__ import annotations

import json

from ._escape import escape


class SableError(Exception):
    """Sable failed or refused. A program that fails in a sandbox is a `Result`, never this."""

    code: str = "internal"
    """The HTTP API's stable code."""
    status: int | None = None
    """The HTTP status, if a server answered."""
    option: str | None = None
    """The option that the error is about, as the HTTP API names it, such as "limits.memory"."""


class InvalidRequestError(SableError, ValueError):
    """The request must be changed."""

    code = "invalid_request"


class AuthenticationError(SableError):
    """The key is missing, wrong or revoked."""

    code = "unauthorized"


class ForbiddenError(SableError):
    """The request asks for more than the template or the key allows."""

    code = "forbidden"


class NotFoundError(SableError):
    """There is no such sandbox, process, template or file, or it is another tenant's."""

    code = "not_found"


class SandboxLostError(SableError):
    """The sandbox died, expired or was closed, so a new one is needed."""

    code = "sandbox_lost"


class RateLimitError(SableError):
    """The tenant or the machine is at its limit. Nothing ran."""

    code = "rate_limited"
    retry_after: float = 1.0
    """The seconds to wait before trying again."""


class UnavailableError(SableError):
    """The server cannot be reached, is shutting down, or needs its operator."""

    code = "unavailable"


class _FileNotFoundError(NotFoundError, FileNotFoundError):
    """Can be caught as Python's own error too."""


class _FilePermissionError(ForbiddenError, PermissionError):
    """Can be caught as Python's own error too."""


class _IsADirectoryError(InvalidRequestError, IsADirectoryError):
    """Can be caught as Python's own error too."""


class _NotADirectoryError(InvalidRequestError, NotADirectoryError):
    """Can be caught as Python's own error too."""


_BY_CODE: dict[str, type[SableError]] = {
    "is_a_directory": _IsADirectoryError,
    "not_a_directory": _NotADirectoryError,
    "file_not_found": _FileNotFoundError,
    "permission_denied": _FilePermissionError,
}
_BY_STATUS: dict[int, type[SableError]] = {
    401: AuthenticationError,
    403: ForbiddenError,
    404: NotFoundError,
    410: SandboxLostError,
    429: RateLimitError,
    503: UnavailableError,
}


def refusal(body: bytes, status: int | None = None) -> SableError:
    """Returns the error for a problem document."""
    try:
        problem = json.loads(body)
        code, status, detail = str(problem["code"]), int(problem["status"]), str(problem["detail"])
    except (ValueError, KeyError, TypeError):
        return not_sable(body, status)
    other = InvalidRequestError if 400 <= status < 500 else SableError
    error = (_BY_CODE.get(code) or _BY_STATUS.get(status, other))(escape(detail))
    error.code, error.status, error.option = code, status, problem.get("option")
    if isinstance(error, RateLimitError):
        error.retry_after = float(problem.get("retry_after", 1))
    return error


def not_sable(body: bytes, status: int | None = None) -> SableError:
    """Returns the error for an answer that no Sable server gives."""
    answer = f"{status or ''} {body[:200].decode(errors='replace')!r}".strip()
    error = UnavailableError(
        f"the answer is not a Sable server's: {answer}; check SABLE_URL, and any proxy in between"
    )
    error.status = status
    return error
