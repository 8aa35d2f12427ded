"""Running the real command, and waiting on real processes."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from p2pgrid.net import control

COMMAND = [sys.executable, "-m", "p2pgrid"]


def p2pgrid(*arguments, cwd=None):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=150, cwd=cwd)


def output(*arguments, cwd=None):
    finished = p2pgrid(*arguments, cwd=cwd)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def document(*arguments):
    return json.loads(output(*arguments, "--json"))


def error_line(*arguments):
    finished = p2pgrid(*arguments)
    assert (finished.returncode, finished.stdout) == (1, "")
    (line,) = finished.stderr.splitlines()
    return line


@contextmanager
def started(*arguments, stderr=subprocess.DEVNULL):
    command = [*COMMAND, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def eventually(check, within_s=40):
    deadline = time.monotonic() + within_s
    while not (outcome := check()):
        assert time.monotonic() < deadline, f"still not so after {within_s} s"
        time.sleep(0.05)
    return outcome


def ask(folder, command="status"):
    """An empty document if the node is not there to answer."""
    try:
        return control.ask(Path(folder), command)
    except control.NotAnsweringError:
        return {}


def states(folder):
    return {peer["name"]: peer["state"] for peer in ask(folder).get("peers", [])}


def is_running(pid):
    listing = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return listing.stdout.strip()[:1] not in ("", "Z")
