"""Getting each of a mobile node's points into the clouds once.

- A mobile node does not cluster. On a timer it hands its new points to a static node, which does.
- Which node a span of points is for is on disk before they are sent, and never changes. They follow
  that node through the grid until it answers or fails, so they cannot count in two places.
"""

import itertools
from collections.abc import Callable
from functools import partial

from p2pgrid.mining.clouds import step_means
from p2pgrid.model.errors import MalformedError
from p2pgrid.model.rows import BATCH_ROWS, Ints, Rows
from p2pgrid.model.settings import GridSettings
from p2pgrid.model.times import END_OF_TIME_US, SECOND_US
from p2pgrid.protocol.agenda import Agenda, Timer
from p2pgrid.protocol.members import METERED_SLOWDOWN, Member, Members
from p2pgrid.protocol.messages import Handoff, State, Taken
from p2pgrid.protocol.results import Basis, Result
from p2pgrid.protocol.routes import Router
from p2pgrid.protocol.stores import Parcel, SpoolStore, offer_of
from p2pgrid.protocol.uplink import Uplink


def upload_interval_s(settings: GridSettings, is_metered: bool) -> float:
    gossip = settings.gossip
    slowest_s = METERED_SLOWDOWN * gossip.probe_interval_s if is_metered else 0
    return max(gossip.upload_interval_s, slowest_s)


def closing_time_us(own_clock_us: int, members: Members, settings: GridSettings) -> int:
    """How far a static node's windows may close, given the points that may be on their way.

    In a replay none closes until all of its nodes have been seen: it would be polled for in vain,
    and judged as if the neighbours were not there.
    """
    mobiles = [mobile.record for mobile in members.current("mobile") if mobile.record.has_sensors]
    if settings.replay is None:
        waits_s = (2 * upload_interval_s(settings, record.is_metered) for record in mobiles)
        return own_clock_us - round(max(waits_s, default=0) * SECOND_US)
    if not all(
        name in members.by_name for name in (*settings.replay.nodes, *settings.replay.mobiles)
    ):
        return -END_OF_TIME_US
    handed = [record.handed_until_us for record in mobiles]
    return min([own_clock_us, *(-END_OF_TIME_US if us is None else us for us in handed)])


class Guest:
    """Stands in for clustering on a mobile node: it hands points over, and is told the clouds."""

    open_windows = 0
    next_close_us = None

    def __init__(
        self,
        agenda: Agenda,
        members: Members,
        router: Router,
        uplink: Uplink,
        spool: SpoolStore,
        settings: GridSettings,
    ) -> None:
        self._agenda = agenda
        self._members = members
        self._router = router
        self._uplink = uplink
        self._spool = spool
        self._is_replay = settings.replay is not None
        self._every_s = upload_interval_s(settings, members.me.record.is_metered)
        self._patience_s = max(self._every_s, 2 * settings.gossip.probe_interval_s)
        self.basis = Basis.of(settings)
        self.clock_us = -END_OF_TIME_US
        self.latest: Result | None = None
        self._numbers = itertools.count()
        self._number = -1
        # How far the last parcel was meant to reach. If it fell short, the next follows at once.
        self._packed_up_to_us = -END_OF_TIME_US
        self._parcel = Parcel("", -END_OF_TIME_US, -END_OF_TIME_US, None)
        self._timer: Timer | None = None
        agenda.work("spool", partial(spool.parcel, self.basis.digest), self._resume)

    @property
    def is_idle(self) -> bool:
        return self._parcel.points is None and self._parcel.until_us == self._ready_until_us

    @property
    def _ready_until_us(self) -> int:
        """Only whole steps make points."""
        is_open = self.basis.step_us and abs(self.clock_us) < END_OF_TIME_US
        return self.clock_us - (self.clock_us % self.basis.step_us if is_open else 0)

    def sampled(self, times_us: Ints) -> None:
        """The spool and the clock say all that is needed."""

    def set_clock(self, clock_us: int) -> None:
        self.clock_us = clock_us

    def _resume(self, parcel: Parcel | None) -> None:
        self._parcel = parcel or self._parcel
        self._upload()

    def _wait(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._agenda.after(seconds, self._upload)

    def _nearest_host(self) -> Member | None:
        uplink = self._router.uplink
        if uplink is None or self._can_host(uplink):
            return uplink
        hosts = filter(self._can_host, self._members.by_name.values())
        return min(hosts, key=self._uplink.metres_to, default=None)

    def _can_host(self, member: Member) -> bool:
        is_well = member.state is State.ALIVE and self._members.by_name[member.name] is member
        return is_well and member.clusters and member.record.basis == self.basis.digest

    def _upload(self) -> None:
        self._timer = None
        promised = self._members.by_name.get(self._parcel.host)
        host = self._nearest_host()
        # Points whose node has failed are given up, not sent elsewhere: it may have counted them.
        is_awaited = promised.is_live if promised else self._is_replay or host is None
        if self._parcel.points is not None and is_awaited:
            self._send(promised)
            return
        if host is None:
            self._wait(self._every_s)
            return
        from_us = self._parcel.until_us
        if not self._is_replay and abs(self.clock_us) < END_OF_TIME_US:
            now_us, span_us = self._ready_until_us, self.basis.recent_span_us
            # Older points would be too late. A cursor far ahead was left by a wrong clock.
            from_us = now_us if from_us > now_us + span_us else max(from_us, now_us - span_us)
        self._packed_up_to_us = self._ready_until_us
        job = partial(self._pack, host.name, from_us, self._ready_until_us)
        self._agenda.work("spool", job, partial(self._packed, host))

    def _pack(self, host: str, from_us: int, ready_until_us: int) -> Parcel:
        basis = self.basis
        enough_us = self._spool.time_after(from_us, BATCH_ROWS)
        enough_us += basis.step_us - enough_us % basis.step_us if basis.step_us else 1
        until_us = max(from_us, min(ready_until_us, enough_us))
        rows = self._spool.rows_between(from_us, until_us)
        means = step_means(rows, basis.features, basis.scale, basis.step_us)
        parcel = Parcel(host, from_us, until_us, means.pack() if len(means) else None)
        if parcel.points:
            self._spool.keep_parcel(basis.digest, parcel)
        return parcel

    def _packed(self, host: Member, parcel: Parcel) -> None:
        self._parcel = parcel
        self._send(host)

    def _send(self, host: Member | None) -> None:
        self._wait(self._patience_s)
        if host:
            self._number, (_, from_us, _, points) = next(self._numbers), self._parcel
            latest = offer_of(self.latest) if self.latest else None
            self._router.send(
                host, Handoff(self._number, self.basis.digest, from_us, points, latest)
            )

    def receive(self, sender: Member, taken: Taken) -> None:
        if taken.number != self._number or sender.name != self._parcel.host or not self._timer:
            return
        if taken.latest and taken.latest.basis == self.basis:
            self.latest = taken.latest
        self._number, self._parcel = -1, self._parcel._replace(points=None)
        until_us, told_us = self._parcel.until_us, self._members.me.record.handed_until_us
        if self._is_replay and (told_us is None or self._ends_a_window(told_us, until_us)):
            self._members.announce(handed_until_us=until_us)
        self._wait(0 if until_us < self._packed_up_to_us else self._every_s)

    def _ends_a_window(self, after_us: int, until_us: int) -> bool:
        first_end_us = self.basis.origin_us + self.basis.length_us
        before, after = ((us - first_end_us) // self.basis.every_us for us in (after_us, until_us))
        return after > before


class Host:
    """A static node's side: it keeps its guests' points beside its own readings."""

    def __init__(
        self,
        agenda: Agenda,
        router: Router,
        spool: SpoolStore,
        basis: Basis,
        on_points: Callable[[Ints], None],
        latest: Callable[[], Result | None],
    ) -> None:
        self._agenda = agenda
        self._router = router
        self._spool = spool
        self._basis = basis
        self._on_points = on_points
        self._latest = latest

    def receive(self, guest: Member, handoff: Handoff) -> None:
        if handoff.basis != self._basis.digest:
            raise MalformedError("points were made under other settings")
        points = Rows.unpack(handoff.points) if handoff.points else Rows.join([])
        if len(points):
            job = partial(
                self._spool.keep_guest, guest.name, handoff.basis, handoff.from_us, points
            )
            self._agenda.work("spool", job, lambda _: self._answer(guest, handoff, points))
        else:
            self._answer(guest, handoff, points)

    def _answer(self, guest: Member, handoff: Handoff, points: Rows) -> None:
        self._on_points(points.times_us)
        latest = self._latest()
        is_news = latest and offer_of(latest) != handoff.latest
        self._router.send(
            guest, Taken(handoff.number, latest.public if latest and is_news else None)
        )
