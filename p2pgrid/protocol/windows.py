"""What both clustering methods share: which windows are open, and when to poll.

- A window opens once our own data time has passed its end, and either we have readings in it or a
  peer asks about it. So a peer's clock never advances ours, and empty windows cost nothing.
- Points are read from the spool when needed and results are kept there, so memory stays flat and
  a restarted node carries on.
- The oldest windows go first. All nodes therefore work on the oldest one that any of them has.
"""

import heapq
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from p2pgrid.mining.clouds import to_points
from p2pgrid.mining.kmeans import nearest
from p2pgrid.model.rows import Floats, Ints
from p2pgrid.model.settings import GridSettings
from p2pgrid.model.times import END_OF_TIME_US, iso
from p2pgrid.protocol.agenda import Agenda, Timer
from p2pgrid.protocol.gossip import Gossiper
from p2pgrid.protocol.links import Links
from p2pgrid.protocol.members import METERED_SLOWDOWN, Member, Members
from p2pgrid.protocol.messages import CloudMessage
from p2pgrid.protocol.mobile import closing_time_us
from p2pgrid.protocol.overlay import Overlay
from p2pgrid.protocol.results import Basis, Result
from p2pgrid.protocol.routes import Router
from p2pgrid.protocol.stores import SpoolStore, offer_of
from p2pgrid.protocol.zones import Census, shared_levels

WINDOWS_AT_ONCE = 48
# Enough to answer peers that are a full set of windows behind without going to the spool.
_SETTLED_IN_MEMORY = 2 * WINDOWS_AT_ONCE
_MAX_GAP_POLLS = 16
# Polling this much less often halves a window's bytes, and adds a second or two.
_METERED_POLLS = 8
_IDLE_GAP_PROBES = 20


class Surroundings(NamedTuple):
    agenda: Agenda
    members: Members
    links: Links
    gossiper: Gossiper
    spool: SpoolStore
    settings: GridSettings
    on_result_kept: Callable[[], None]
    overlay: Overlay
    router: Router


@dataclass(eq=False)
class Window:
    start_us: int
    deadline: float
    result: Result | None
    kept_rank: bytes = b""
    has_job: bool = False
    # Our clock once closed it too soon, so peers may hold a summary that lacks our later points.
    was_premature: bool = False


W = TypeVar("W", bound=Window)


def window_points(spool: SpoolStore, basis: Basis, name: str, start_us: int) -> dict[str, Floats]:
    """A node's own, and then each mobile guest's. It reads the spool, so it belongs in a job."""
    end_us = start_us + basis.length_us
    rows = spool.rows_between(start_us, end_us)
    return {name: to_points(rows, basis.features, basis.scale, basis.step_us)} | {
        guest: points
        for guest, means in spool.guests_between(basis.digest, start_us, end_us).items()
        if len(points := to_points(means, basis.features, basis.scale, 0))
    }


class Clustering(ABC, Generic[W]):
    def __init__(self, around: Surroundings) -> None:
        self._agenda, self._members, self._links = around.agenda, around.members, around.links
        self._gossiper, self._spool, self._settings = around.gossiper, around.spool, around.settings
        self._on_result_kept = around.on_result_kept
        self._me = self._members.me
        self.basis = Basis.of(self._settings)
        self.clock_us = self._own_clock_us = -END_OF_TIME_US
        self.latest: Result | None = None
        self._due: list[int] = []
        self._due_or_opening: set[int] = set()
        self._active: dict[int, W] = {}
        self._settled: dict[int, W] = {}
        self._premature: set[int] = set()
        self._jobs_on_spool = 0
        self._census = Census()
        self._census.mark(self._me.name, self._me.clusters)
        self._awaited: set[Member] = set()
        slowdown = _METERED_POLLS if self._me.record.is_metered else 1
        self._gap_s = self._least_gap_s = slowdown * self._settings.gossip.poll_interval_s
        self._polled_at = self._agenda.now
        self._timer: Timer = self._agenda.after(self._gap_s, self._round)
        self._members.listeners.append(self._member_changed)

    @abstractmethod
    def receive(self, sender: Member, message: CloudMessage) -> None: ...

    @abstractmethod
    def _new_window(self, start_us: int, kept: Result | None) -> W: ...

    @abstractmethod
    def _advance(self, window: W) -> None:
        """Take whatever step the window is ready for."""

    @abstractmethod
    def _poll(self) -> list[Member]:
        """Send one round of polls, and return who should answer."""

    @property
    def open_windows(self) -> int:
        return len(self._active) + len(self._due_or_opening)

    @property
    def is_busy(self) -> bool:
        """With a window that has closed."""
        return self.open_windows > len(self._due) or bool(self._jobs_on_spool)

    @property
    def is_idle(self) -> bool:
        return not self.is_busy and not self._due

    @property
    def next_close_us(self) -> int | None:
        return self._due[0] + self.basis.length_us if self._due else None

    def sampled(self, times_us: Ints) -> None:
        for start_us in self.basis.starts_covering(times_us):
            if not self._is_closed(start_us):  # Late points reach only the warehouse.
                self._make_due(start_us)

    def set_clock(self, clock_us: int) -> None:
        """Every reading from before this time is in the spool."""
        has_stepped_back, self._own_clock_us = clock_us < self._own_clock_us, clock_us
        self.clock_us = closing_time_us(clock_us, self._members, self._settings)
        for start_us in list(self._settled) if has_stepped_back else ():
            self._put_back_if_premature(start_us)
        self._open_due()

    def _put_back_if_premature(self, start_us: int) -> bool:
        if start_us + self.basis.length_us <= self._own_clock_us:
            return False
        del self._settled[start_us]
        self._premature.add(start_us)
        self._make_due(start_us)
        if self.latest and self.latest.start_us == start_us:
            self.latest = None
        return True

    def _is_closed(self, start_us: int) -> bool:
        return start_us + self.basis.length_us <= self.clock_us

    def _window(self, start_us: int) -> W | None:
        return self._active.get(start_us) or self._settled.get(start_us)

    def _asked_about(self, start_us: int) -> None:
        if self.basis.is_start(start_us) and self._is_closed(start_us):
            self._make_due(start_us)
            self._open_due()

    def _make_due(self, start_us: int) -> None:
        if start_us not in self._due_or_opening and not self._window(start_us):
            self._due_or_opening.add(start_us)
            heapq.heappush(self._due, start_us)

    def _open_due(self) -> None:
        while self._due and self._is_closed(self._due[0]):
            opening = len(self._due_or_opening) - len(self._due)
            is_full = len(self._active) + opening >= WINDOWS_AT_ONCE
            if is_full and self._due[0] > max(self._active, default=-END_OF_TIME_US):
                return
            start_us = heapq.heappop(self._due)
            job = partial(self._spool.result, self.basis.digest, start_us)
            self._agenda.work("spool", job, partial(self._opened, start_us))

    def _opened(self, start_us: int, kept: Result | None) -> None:
        self._due_or_opening.remove(start_us)
        was_premature = start_us in self._premature
        self._premature.discard(start_us)
        kept = None if was_premature else kept
        window = self._active[start_us] = self._new_window(start_us, kept)
        window.was_premature = was_premature
        window.kept_rank = kept.rank if kept else b""
        self._advance(window)
        if kept:
            self._show_kept(kept)
        self._hurry()
        self._open_due()

    def _oldest_active(self) -> list[W]:
        return [self._active[start_us] for start_us in sorted(self._active)[:WINDOWS_AT_ONCE]]

    def _points(self, start_us: int) -> dict[str, Floats]:
        return window_points(self._spool, self.basis, self._me.name, start_us)

    def _new_deadline(self) -> float:
        return self._agenda.now + self._settings.clouds.deadline_s

    def _reopen(self, window: W) -> bool:
        if not self._settled.pop(window.start_us, None):
            return False
        self._active[window.start_us] = window
        window.deadline = self._new_deadline()
        return True

    def _settle(self, window: W, result: Result) -> None:
        self._active.pop(window.start_us, None)
        self._settled[window.start_us] = window
        if self._put_back_if_premature(window.start_us):
            return
        latest = self.latest or result
        if result.start_us >= latest.start_us and offer_of(result) != offer_of(latest):
            latest = result
        self.latest = latest
        if result.rank != window.kept_rank:
            window.kept_rank = result.rank
            self._jobs_on_spool += 1
            self._agenda.work("spool", partial(self._keep, result), self._kept)
            self._agenda.info(
                "clouds found",
                window=iso(result.start_us),
                points=result.points,
                nodes=result.nodes,
                waves=result.wave + 1,
            )
        if len(self._settled) > _SETTLED_IN_MEMORY:
            del self._settled[next(s for s in self._settled if s != latest.start_us)]
        self._open_due()

    def _keep(self, result: Result) -> Result:
        if result.depth and result.centres and self._members.is_feeding:
            centres = result.centre_array
            shares = {
                name: np.bincount(nearest(points, centres), minlength=len(centres)).tolist()
                for name, points in self._points(result.start_us).items()
            }
            result = replace(result, shares=shares)
        self._spool.keep_result(result)
        return result

    def _kept(self, result: Result) -> None:
        self._show_kept(result)
        self._jobs_on_spool -= 1
        self._on_result_kept()

    def _show_kept(self, result: Result) -> None:
        """The copy in the spool also says where our own points lie."""
        if self.latest and offer_of(self.latest) == offer_of(result):
            self.latest = result

    def _member_changed(self, member: Member) -> None:
        best = self._members.by_name[member.name]
        is_owner = best.is_live and best.clusters and self._shares_basis(best)
        if self._census.mark(best.name, is_owner):
            self._census_changed(best.name)
        if member.role == "mobile" or self.clock_us == -END_OF_TIME_US:
            self.set_clock(self._own_clock_us)

    def _census_changed(self, name: str) -> None:
        # In a large grid someone is always coming or going, so only our own zone hurries us.
        if self._active and shared_levels(name, self._me.name) >= self._census.depth:
            self._hurry()

    def _shares_basis(self, member: Member) -> bool:
        return member.record.basis == self.basis.digest

    def _advance_all(self) -> None:
        for window in list(self._active.values()):
            if self._active.get(window.start_us) is window:
                self._advance(window)

    def _round(self) -> None:
        self._advance_all()
        gossip = self._settings.gossip
        longest_s = _MAX_GAP_POLLS * self._least_gap_s
        if not self._active:
            slowdown = METERED_SLOWDOWN if self._me.record.is_metered else 1
            longest_s = max(longest_s, _IDLE_GAP_PROBES * slowdown * gossip.probe_interval_s)
        self._gap_s = min(2 * self._gap_s, longest_s)
        self._polled_at = self._agenda.now
        self._awaited = set(self._poll())
        self._set_timer()

    def _set_timer(self) -> None:
        """The next round waits for the answers to this one, so a busy grid is polled less."""
        gap_s = self._gap_s
        if self._awaited:
            gap_s = max(gap_s, self._settings.gossip.probe_interval_s / 2)
        self._timer.cancel()
        self._timer = self._agenda.after(self._polled_at + gap_s - self._agenda.now, self._round)

    def _hurry(self) -> None:
        if self._gap_s != self._least_gap_s:
            self._gap_s = self._least_gap_s
            self._set_timer()

    def _answered(self, peer: Member) -> None:
        if peer in self._awaited:
            self._awaited.remove(peer)
            self._set_timer()
