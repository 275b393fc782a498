"""For each line on stdin, runs code in llm-sandbox and prints its output and the nanoseconds that took.

A line is "new" or "reused", for the container, and then the code.
The argument is an image that the daemon has.
"""

import os
import sys
import tempfile
import time

from llm_sandbox.docker import SandboxDockerSession

import docker

client = docker.from_env()
image = client.images.get(sys.argv[1]).id  # fails where llm-sandbox would pull


def new_session(programs: str) -> SandboxDockerSession:
    """Gives it its quickest set-up, with no venv and no upgrade of pip."""
    return SandboxDockerSession(
        client=client,
        image=image,
        keep_template=True,
        skip_environment_setup=True,
        runtime_configs={
            "command": ["sleep", "infinity"],
            "stop_signal": "SIGKILL",
            "network_mode": "none",
            "mem_limit": "512m",
            "nano_cpus": 10**9,
            "pids_limit": 512,
            "volumes": [f"{programs}:/usr/local/sbin:ro"],
        },
    )


def run(session: SandboxDockerSession, code: str) -> str:
    result = session.run(code)
    if result.exit_code != 0:
        raise RuntimeError(result)
    return result.stdout.strip()


with tempfile.TemporaryDirectory() as programs:
    os.symlink("/usr/bin/python3", f"{programs}/python")  # the name that it runs, which Debian lacks
    with new_session(programs) as reused:
        for line in sys.stdin:
            container, code = line.split(maxsplit=1)
            start = time.perf_counter_ns()
            if container == "reused":
                output, took = run(reused, code), time.perf_counter_ns() - start
            else:
                with new_session(programs) as session:  # its removal is left out of the time
                    output, took = run(session, code), time.perf_counter_ns() - start
            print(output, took, flush=True)
