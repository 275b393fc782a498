"""For each line on stdin, runs it in ipykernel and prints its value and the nanoseconds that took."""

import sys
import time

from jupyter_client.manager import start_new_kernel

manager, client = start_new_kernel()
try:
    for line in sys.stdin:
        messages: list[dict] = []
        start = time.perf_counter_ns()
        client.execute_interactive(line, output_hook=messages.append, allow_stdin=False, timeout=60)
        took = time.perf_counter_ns() - start
        [value] = [m["content"]["data"]["text/plain"] for m in messages if m["msg_type"] == "execute_result"]
        print(value, took, flush=True)
finally:
    client.stop_channels()
    manager.shutdown_kernel(now=True)
