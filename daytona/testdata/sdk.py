"""Drives the stand-in with Daytona's own SDK, over every route that the back end uses."""

import sys
from datetime import datetime, timedelta, timezone

from daytona import CreateSandboxFromSnapshotParams, Daytona, DaytonaConfig, DaytonaError
from daytona_toolbox_api_client import PtyCreateRequest

url, key, low_tier_key, full_key = sys.argv[1:]


def account(key):
    return Daytona(DaytonaConfig(api_key=key, api_url=url, target="us", use_deprecated_polling=True))


def refused(call, status, words):
    try:
        call()
    except DaytonaError as error:
        assert error.status_code == status and words in str(error), (error.status_code, error)
    else:
        raise AssertionError(f"no {status} for {words}")


def time_left(sandbox):
    return datetime.fromisoformat(sandbox.auto_destroy_at) - datetime.now(timezone.utc)


daytona = account(key)
order = CreateSandboxFromSnapshotParams(
    name="by-sdk", network_block_all=True, ttl_minutes=10, auto_stop_interval=0, auto_delete_interval=0
)
sandbox = daytona.create(order, timeout=200)
assert sandbox.state == "started" and sandbox.network_block_all, sandbox
assert timedelta(0) < time_left(sandbox) <= timedelta(minutes=10)
assert daytona.get("by-sdk").id == sandbox.id
refused(lambda: daytona.create(order), 409, "already exists")

sandbox.set_ttl(60)
sandbox.refresh_data()
assert time_left(sandbox) > timedelta(minutes=50)
sandbox.update_network_settings(network_block_all=True)

sandbox.fs.upload_file(b"print(6 * 7)\nraise SystemExit(3)\n", "/tmp/new/answer.py")
result = sandbox.process.exec("echo $(whoami) $DAYTONA_TOKEN; python3 answer.py", cwd="/tmp/new")
assert (result.result, result.exit_code) == ("daytona canary-of-the-vendor\n42\n", 3), result

# The SDK's shortcut makes a terminal and connects at once. Its generated client takes Sable's two steps.
made = sandbox.process._api_client.create_pty_session(
    PtyCreateRequest(id="t", cols=90, rows=30, envs={"A": "b"})
)
terminal, seen = sandbox.process.connect_pty_session(made.session_id), bytearray()
terminal.send_input('echo "<$A $(stty size)>"; exit 5\n')
assert terminal.wait(on_data=seen.extend).exit_code == 5 and b"<b 30 90>" in seen, seen
terminal.disconnect()

refused(lambda: account("dtn_wrong").create(), 401, "Invalid credentials")
refused(lambda: account(full_key).create(), 400, "limit exceeded")
refused(
    lambda: account(low_tier_key).get("by-sdk").update_network_settings(network_block_all=True),
    400,
    "restricted",
)

sandbox.delete()
refused(lambda: daytona.get("by-sdk"), 404, "not found")
print("done")
