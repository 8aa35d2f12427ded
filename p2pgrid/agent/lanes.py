"""Slow jobs, off the event loop: in order within a lane, and side by side across lanes."""

import sqlite3
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

import structlog
import trio

T = TypeVar("T")
_JOBS_PER_THREAD_HOP = 16
_MAX_PAUSE_S = 30


class Lane:
    """A job that meets a full disk or a locked database is tried until it works. So nothing is
    skipped, and no receipt goes out for what is not stored."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._jobs: deque[tuple[Callable[[], Any], Callable[[Any], None]]] = deque()
        self._has_jobs = trio.Event()
        self.problem: str | None = None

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
            outcomes, self.problem = await trio.to_thread.run_sync(_run_until_failure, jobs)
            for outcome in outcomes:
                self._jobs.popleft()[1](outcome)
            pause_s = min(2 * pause_s, _MAX_PAUSE_S) if self.problem else 0.25
            if self.problem:
                log = structlog.get_logger()
                log.error(f"the {self._name} failed", problem=self.problem, retry_in_s=pause_s)
                await trio.sleep(pause_s)


def _run_until_failure(jobs: list[Callable[[], Any]]) -> tuple[list[Any], str | None]:
    outcomes = []
    try:
        for job in jobs:
            outcomes.append(job())
    except sqlite3.DatabaseError as error:
        return outcomes, str(error)
    return outcomes, None
