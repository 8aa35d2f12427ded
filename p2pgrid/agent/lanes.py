"""Slow jobs, off the event loop: in order within a lane, and side by side across lanes."""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import structlog
import trio

from p2pgrid.model.errors import StorageError, UserError
from p2pgrid.spool.salvage import SYMPTOMS

T = TypeVar("T")
_JOBS_PER_THREAD_HOP = 16
_MAX_PAUSE_S = 4
_FAILURES = (OSError, StorageError, *SYMPTOMS)


class Lane:
    """A job that meets a full disk or a locked database is tried until it works. So nothing is
    skipped, and no receipt goes out for what is not stored."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._jobs: deque[tuple[Callable[[], Any], Callable[[Any], None]]] = deque()
        self._has_jobs = trio.Event()
        self._working = threading.Lock()
        self.problem: str | None = None
        # Given a job's error, returns whether it has put the cause right.
        self.recover: Callable[[Exception], bool] = lambda error: False

    def close_after_job(self, close: Callable[[], None]) -> None:
        """A job that hangs on a frozen database must not stop the daemon from ending."""
        if self._working.acquire(timeout=_MAX_PAUSE_S):
            close()

    def submit(self, job: Callable[[], T], then: Callable[[T], None]) -> None:
        self._jobs.append((job, then))
        self._has_jobs.set()

    async def call(self, job: Callable[[], T]) -> T:
        send, receive = trio.open_memory_channel[T](1)
        self.submit(job, send.send_nowait)
        return await receive.receive()

    async def run(self) -> None:
        pause_s = 0.25
        while True:
            if not self._jobs:
                self._has_jobs = trio.Event()
                await self._has_jobs.wait()
            jobs = [self._jobs[i][0] for i in range(min(len(self._jobs), _JOBS_PER_THREAD_HOP))]
            earlier_problem = self.problem
            outcomes, self.problem = await trio.to_thread.run_sync(
                self._run_until_failure, jobs, abandon_on_cancel=True
            )
            for outcome in outcomes:
                self._jobs.popleft()[1](outcome)
            pause_s = min(2 * pause_s, _MAX_PAUSE_S) if self.problem else 0.25
            if self.problem:
                if self.problem != earlier_problem:
                    structlog.get_logger().error(f"the {self._name} failed", problem=self.problem)
                await trio.sleep(pause_s)

    def _run_until_failure(self, jobs: list[Callable[[], Any]]) -> tuple[list[Any], str | None]:
        outcomes: list[Any] = []
        with self._working:
            try:
                for job in jobs:
                    outcomes.append(job())
            except _FAILURES as error:
                with suppress(*_FAILURES, UserError):
                    if self.recover(error):
                        return outcomes, f"it was damaged, and has been rebuilt: {error}"
                return outcomes, str(error)
        return outcomes, None
