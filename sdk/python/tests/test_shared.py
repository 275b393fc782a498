"""What only a shared server does."""

import socket
import threading

import pytest
from conftest import Shared

import sable
from sable import Sandbox


def test_a_request_can_only_narrow_its_template(remote):
    with Sandbox(template="small") as box:
        assert (box.info().template, box.info().limits["memory"]) == ("small", "64m")
    for wider in (
        {"memory": "1g"},
        {"allow_host": "example.com"},
        {"workspace": "."},
        {"secret": "A@b.example"},
    ):
        with pytest.raises(sable.ForbiddenError):
            Sandbox(template="small", **wider)
    with pytest.raises(sable.NotFoundError, match="template"):
        Sandbox(template="missing")


def test_keys(remote, monkeypatch):
    with Sandbox() as box, pytest.raises(sable.NotFoundError):
        Sandbox.connect(box.id, api_key=remote.key("other"))
    with pytest.raises(sable.AuthenticationError):
        Sandbox(api_key="wrong")
    monkeypatch.delenv("SABLE_API_KEY")
    with pytest.raises(sable.AuthenticationError, match="SABLE_API_KEY"):
        Sandbox()


def test_a_full_quota_is_retried(remote, monkeypatch):
    key = remote.key("single")
    with Sandbox(api_key=key) as first:
        with pytest.raises(sable.RateLimitError) as full:
            Sandbox(api_key=key, max_retries=0)
        assert (full.value.code, full.value.status) == ("quota_exceeded", 429) and full.value.retry_after >= 1
        monkeypatch.setattr("sable._link.time.sleep", lambda _: first.close())
        assert sable.run("", api_key=key).ok


def test_a_unix_socket(tmp_path_factory):
    folder = tmp_path_factory.mktemp("u")
    with Shared(folder, "--listen", f"unix://{folder}/s") as server:
        assert sable.run("print(4)", url=f"unix://{folder}/s", api_key=server.key("main")).stdout == "4\n"


def test_a_server_that_is_not_there_is_never_replaced_by_a_private_one():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(sable.UnavailableError, match="cannot reach"):
            Sandbox(url=f"http://127.0.0.1:{unused.getsockname()[1]}", api_key="k")
    for url in ("localhost:7411", "ftp://localhost", "http://", "http://key@localhost"):
        with pytest.raises(sable.InvalidRequestError, match="SABLE_URL"):
            Sandbox(url=url, api_key="k")


@pytest.mark.parametrize(
    ("status", "body", "words"),
    [
        ("502 Bad Gateway", b"<html>", "not a Sable server"),
        ("200 OK", b'event: stdout\r\ndata: {"text": "a"}\r\n\r\nevent: new\ndata: 1\n\n', "no result"),
    ],
)
def test_a_proxy_that_fails(status, body, words):
    def answer():
        with listener.accept()[0] as connection:
            connection.sendall(f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\n".encode())
            connection.sendall(b"Connection: close\r\n\r\n" + body)
            while connection.recv(1 << 16):
                pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=answer, daemon=True)
        thread.start()
        with pytest.raises(sable.UnavailableError, match=words):
            sable.run("", url=f"http://127.0.0.1:{listener.getsockname()[1]}", api_key="k", on_stdout=len)
        thread.join()
