"""Child processes that cannot outlive the swarm.

Forking from a parent that has imported everything lets agents share its memory and start at once.
Each child watches a pipe that only the parent holds open, and exits when that closes, which the
kernel sees to even after kill -9.
"""

import gc
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import closing
from typing import NoReturn, TypeVar

from p2pgrid.model.errors import UserError, describe

T = TypeVar("T")
STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
_GRACE_S = 10


class Forks:
    def __init__(self) -> None:
        self._lifeline, self._held_end = os.pipe()
        self._children: set[int] = set()

    def start(self, main: Callable[[], None]) -> int:
        sys.stdout.flush()
        sys.stderr.flush()
        gc.freeze()  # Or each child's collector would touch, and so copy, the shared pages.
        # A signal must not land between the fork and our note of the child.
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            pid = os.fork()
            if pid == 0:
                self._be_child(main)
            self._children.add(pid)
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        return pid

    def _be_child(self, main: Callable[[], None]) -> NoReturn:
        status = 1
        try:
            os.close(self._held_end)
            # Its own group keeps Ctrl-C for the parent, and if it is frozen when the parent dies,
            # the kernel sends it SIGHUP as an orphan.
            os.setpgid(0, 0)
            for number in STOP_SIGNALS:
                signal.signal(number, signal.SIG_DFL)
            signal.signal(signal.SIGTTOU, signal.SIG_IGN)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
            threading.Thread(target=self._exit_with_parent, daemon=True).start()
            main()
            status = 0
        except (UserError, OSError) as error:
            print(describe(error), file=sys.stderr)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)

    def _exit_with_parent(self) -> None:
        os.read(self._lifeline, 1)
        os._exit(1)

    def wait(self, pid: int) -> int:
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        self._children.remove(pid)
        return status

    def reap(self) -> dict[int, int]:
        """The children that have ended, each with its exit status or minus its signal."""
        ended = {}
        for child in list(self._children):
            pid, status = os.waitpid(child, os.WNOHANG)
            if pid:
                self._children.remove(pid)
                ended[pid] = os.waitstatus_to_exitcode(status)
        return ended

    def close(self) -> None:
        for pid in self._children:
            os.kill(pid, signal.SIGTERM)
            os.kill(pid, signal.SIGCONT)
        deadline = time.monotonic() + _GRACE_S
        while self._children:
            time.sleep(0.01)
            if time.monotonic() > deadline:
                for pid in self._children:
                    os.kill(pid, signal.SIGKILL)
            self.reap()
        os.close(self._held_end)
        os.close(self._lifeline)


def apart(doing: str, job: Callable[[], T]) -> T:
    """Runs `job` in a child, so that what it imports and allocates never reaches the agents."""
    read_end, write_end = os.pipe()

    def main() -> None:
        with os.fdopen(write_end, "wb") as pipe:
            try:
                pickle.dump(job(), pipe)
            except (UserError, OSError) as error:
                pickle.dump(UserError(describe(error)), pipe)

    with closing(Forks()) as forks, os.fdopen(read_end, "rb") as pipe:
        pid = forks.start(main)
        os.close(write_end)
        pickled = pipe.read()
        if status := forks.wait(pid):
            raise UserError(f"{doing} stopped with status {status}")
    outcome: T | UserError = pickle.loads(pickled)
    if isinstance(outcome, UserError):
        raise outcome
    return outcome
