"""The default method: nodes gather summaries by gossip, zone by zone, and each fits them itself.

- A node gathers the parts of its smallest zone and merges them, then those of the zone above, and
  so on to the root, whose parts it fits. A grid of a few dozen is one zone.
- After each fit, all cut their summaries again along the new boundaries: the next wave. A later
  wave replaces an earlier one, so loss and repeats cannot bias the fit.
- Results are gossiped too, and every node keeps the greatest by rank.
- A node settles on a final result once it sees that it is counted. One that was left out disputes
  the result, which opens the window again wherever that spreads.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from p2pgrid.protocol import fitting, zones
from p2pgrid.protocol.agenda import Lane
from p2pgrid.protocol.exchanges import Gossiped, check, holdings_for
from p2pgrid.protocol.gathering import Gathering
from p2pgrid.protocol.members import Member
from p2pgrid.protocol.messages import CloudMessage, Exchange, Holding, Summary
from p2pgrid.protocol.partners import Partners
from p2pgrid.protocol.results import RECENT_WINDOWS, Result, Tally
from p2pgrid.protocol.windows import Clustering, Surroundings

_STUCK_PROBES = 10
# Between two polls, over the whole grid. Nodes choose at random, so 1 would miss many windows.
_FITS_PER_WINDOW = 2
# For one node, between two polls: it may be the only one that can fit a window.
_LEAST_FITS = 1
_NOTHING = Tally(0, 0, 0)


@dataclass(eq=False, kw_only=True)
class _Window(Gossiped):
    # A part that was never heard of holds up the waves until then, and not each of them anew.
    first_deadline: float
    # The level that we are gathering, if we know where the gap is, and the parts that we lack.
    level: int | None = 0
    lacking: tuple[str, ...] = ()
    # The rank of a result that we could not better, because it covers nodes now gone.
    unbeatable: bytes | None = None
    forget_at: float = math.inf


def _is_preferred(member: Member) -> bool:
    return member.clusters and not member.record.is_metered


class Waves(Clustering[_Window]):
    def __init__(self, around: Surroundings) -> None:
        super().__init__(around)
        self._router = around.router
        self._partners = Partners(around, self._census)
        self._ready: dict[int, _Window] = {}
        self._is_fitting = False
        self._fits_left = 0
        self._moved_at = self._agenda.now

    def _new_window(self, start_us: int, kept: Result | None) -> _Window:
        held, deadline = Gathering(self._me.name), self._new_deadline()
        held.deepen(kept.depth if kept else 0)
        return _Window(start_us, deadline, kept and kept.public, held=held, first_deadline=deadline)

    def _advance(self, window: _Window) -> None:
        self._ready.pop(window.start_us, None)
        if window.has_job:
            return
        result, held = window.result, window.held
        is_over = result and result.final and not window.is_disputed
        is_given_up = window.rank == window.unbeatable
        if result and is_over and (is_given_up or self._is_counted(window, result)):
            self._finish(window, result)
            return
        if self._reopen(window):
            window.first_deadline, window.forget_at = window.deadline, math.inf
        held.deepen(self._census.depth)
        own = held.own(held.depth)
        if self._members.is_feeding and (not own or (own.wave < window.wave and not is_over)):
            job = partial(self._cut, window.start_us, window.wave, result)
            self._start(window, "spool", job)
        elif not result or not is_over:
            self._gather(window)
        elif self._is_left_out(window, result):
            self._dispute(window)
            self._advance(window)
        else:
            window.level, window.lacking = None, ()

    def _dispute(self, window: _Window) -> None:
        window.disputed = window.rank
        window.deadline = window.first_deadline = self._new_deadline()

    def _is_counted(self, window: _Window, result: Result) -> bool:
        held, name = window.held, self._me.name
        own, is_feeding = held.own(held.depth), self._members.is_feeding
        if is_feeding and not own and window.was_premature:
            return False
        if not result.depth:
            # Nodes that have left cannot speak for themselves, so we do it for any that we hold.
            return (own is not None or not is_feeding or name in result.covers) and all(
                part.tally.points <= result.covers.get(part.key, _NOTHING).points
                for part in held.parts(held.depth)
            )
        if not is_feeding or (own and not own.tally.points) or window.rank == window.kept_rank:
            return True
        # A result names no nodes, so we compare its digest with two sets that we know we are in.
        top = zones.zone_of(name, 1)
        cover, ours = result.covers.get(top, _NOTHING), held.tally_of_top_zone()
        if own and cover.digest == ours.digest:
            return ours.points <= cover.points or not window.was_premature
        return cover.digest == self._census.digest_of(top) and not window.was_premature

    def _is_left_out(self, window: _Window, result: Result) -> bool:
        """While we hold less of our zone than the result does, we cannot tell, and ask for more."""
        cover = result.covers.get(zones.zone_of(self._me.name, 1))
        if cover is None or self._agenda.now >= window.deadline:
            return True
        held = window.held.tally_of_top_zone()
        return (held.points, held.nodes) >= (cover.points, cover.nodes)

    def _finish(self, window: _Window, result: Result) -> None:
        # Peers may still need our summaries to see whether they are counted, or to try their fit.
        is_needed = window.held.depth or window.unbeatable
        window.forget_at = self._agenda.now + 2 * self._settings.clouds.deadline_s * bool(is_needed)
        self._settle(window, result)
        self._forget_summaries()

    def _census_changed(self, name: str) -> None:
        super()._census_changed(name)
        if name in self._census and zones.shared_levels(name, self._me.name):
            # If we were left out and our fit fell short, it may be that it lacked this node.
            for window in [self._settled[start_us] for start_us in self._recent_starts()]:
                if window.rank == window.unbeatable and window.held.depth:
                    window.unbeatable, window.kept_rank = None, b""
                    self._advance(window)

    def _forget_summaries(self) -> None:
        for older in list(self._settled.values())[:-RECENT_WINDOWS]:
            if older.forget_at <= self._agenda.now:
                older.held.clear()
                older.forget_at, older.unbeatable = math.inf, None

    def _cut(self, start_us: int, wave: int, result: Result | None) -> Summary:
        return fitting.cut(self.basis, self._me.name, wave, self._points(start_us), result)

    def _start(self, window: _Window, lane: Lane, job: Callable[[], Summary]) -> None:
        window.has_job = True
        self._agenda.work(lane, job, partial(self._have_summary, window))

    def _have_summary(self, window: _Window, summary: Summary) -> None:
        window.has_job = False
        window.held.keep_own(summary)
        self._moved(window)

    def _moved(self, window: _Window) -> None:
        self._moved_at = self._agenda.now
        self._advance(window)
        self._hurry()

    def _gather(self, window: _Window) -> None:
        held, wave = window.held, window.wave
        for level in range(held.depth, -1, -1):
            if not self._has_parts(window, level):
                return
            if level and (parts := held.parts(level)):
                merged, tally = held.own(level - 1), Tally.total(part.tally for part in parts)
                if not merged or merged.wave < wave or merged.tally != tally:
                    zone = held.own_key(level - 1)
                    job = partial(fitting.merge_zone, self.basis, zone, wave, parts, window.result)
                    self._start(window, "compute", job)
                    return
        self._ready[window.start_us] = window
        self._fit_next()

    def _has_parts(self, window: _Window, level: int) -> bool:
        held, is_replay = window.held, self._settings.replay is not None
        # A zone that waited to its deadline needs time to be heard, so each level waits longer.
        now = self._agenda.now - (held.depth - level) * self._settings.clouds.deadline_s / 2
        unheard = is_replay or now < window.first_deadline
        lacking = held.lacking(level, window.wave, self._census, unheard=unheard)
        window.level, window.lacking = level, tuple(lacking)
        if now >= window.deadline:
            return not (lacking and is_replay)
        if lacking or not self._gossiper.has_joined:
            return False
        if level or not window.result:
            return True
        # Summaries of nodes now gone are still somewhere, and a fit without them would rank lower.
        window.level = None
        return sum(part.tally.points for part in held.parts(0)) >= window.result.points

    def _fit_next(self) -> None:
        """One at a time and in random order: peers then fit different windows, and share them.

        After its share of a backlog, a node polls before it fits more, since peers have done those.
        """
        has_done_share = self._fits_left <= 0 and len(self._active) > 1
        if self._is_fitting or not self._ready or has_done_share:
            return
        self._fits_left -= 1
        window = self._ready.pop(self._agenda.rng.choice(list(self._ready)))
        self._is_fitting = window.has_job = True
        what = window.start_us, window.wave, window.held.depth, window.held.parts(0), window.result
        job = partial(fitting.fit_wave, self.basis, *what)
        self._agenda.work("compute", job, partial(self._have_fitted, window, window.rank))

    def _have_fitted(self, window: _Window, rank_before: bytes, result: Result) -> None:
        self._is_fitting = window.has_job = False
        old = window.result
        # Adopting it would only start the same dispute again.
        is_vain = old and old.final and (result.points, result.nodes) <= (old.points, old.nodes)
        if (is_vain or not self._adopt(window, result)) and old and old.rank == rank_before:
            window.result = replace(old, final=True)
            window.unbeatable, window.disputed = window.rank, None
        self._moved(window)
        self._fit_next()

    def _adopt(self, window: _Window, result: Result) -> bool:
        if result.rank <= window.rank:
            return False
        window.result, window.deadline = result.public, self._new_deadline()
        return True

    def _poll(self) -> list[Member]:
        if self._settings.replay and not self._me.clusters:
            # Only a poll tells a gateway with no sensors of a window, and a replay waits for it.
            self._gap_s = min(self._gap_s, self._settings.gossip.probe_interval_s / 4)
        self._forget_summaries()
        if self._active:
            share = _FITS_PER_WINDOW * len(self._active) / max(len(self._census), 1)
            self._fits_left = int(max(share, _LEAST_FITS) + self._agenda.rng.random())
        self._fit_next()
        if self._active and all(window.has_job for window in self._active.values()):
            return []  # The answers could only wait, and would slow the jobs.
        peers = self._zone_peers() or self._linked_peers()
        iens = self._agenda.rng.sample(peers, min(self._settings.clouds.iens, len(peers)))
        for peer in iens:
            self._router.send(peer, Exchange(self.basis.digest, 0, self._holdings(peer, {}, 0)))
        return iens

    def _linked_peers(self) -> list[Member]:
        peers = [m for m in self._links.neighbours if m.is_fixed and self._shares_basis(m)]
        # Nearly every node is linked to a gateway, which would otherwise take most of the polls.
        # But a link between two such nodes may be the only one between two parts of the grid.
        if not _is_preferred(self._me) and self._agenda.rng.random() < 0.5:
            return peers
        return list(filter(_is_preferred, peers)) or peers

    def _zone_peers(self) -> list[Member]:
        """Those in the zone that one of our windows waits for, unless that is the root."""
        rng, now = self._agenda.rng, self._agenda.now
        if not self._active:
            return []
        window = rng.choice(self._oldest_active())
        level = rng.randint(0, window.held.depth) if window.level is None else window.level
        if not level:
            return []
        is_stuck = now - self._moved_at > _STUCK_PROBES * self._settings.gossip.probe_interval_s
        if is_stuck and window.lacking:
            self._moved_at = now
            self._partners.turn_to(level, rng.choice(window.lacking))
        return self._partners.within(level)

    def _recent_starts(self) -> list[int]:
        return sorted(self._settled)[-RECENT_WINDOWS:]

    def _would_be_recent(self, start_us: int) -> bool:
        recent = self._recent_starts()
        return len(recent) < RECENT_WINDOWS or start_us > recent[0]

    def _holdings(self, peer: Member, theirs: dict[int, Holding], turn: int) -> list[Holding]:
        starts = list(theirs)
        if turn < 2:
            starts += [window.start_us for window in self._oldest_active()]
            # Naming the last few lets the sides of a partition merge what they settled apart.
            starts += self._recent_starts()
        windows = filter(None, map(self._window, dict.fromkeys(starts)))
        return holdings_for(peer.name, windows, self._active, theirs, is_last_turn=turn == 2)

    def receive(self, sender: Member, message: CloudMessage) -> None:
        if not isinstance(message, Exchange) or message.basis != self.basis.digest:
            return
        check(message, self.basis)
        for holding in message.holdings:
            self._take(holding)
        if message.turn < 2:
            theirs, turn = {held.start_us: held for held in message.holdings}, message.turn + 1
            holdings = self._holdings(sender, theirs, turn)
            if holdings or turn == 1:
                self._router.send(sender, Exchange(self.basis.digest, turn, holdings))
        if message.turn == 1:
            self._answered(sender)

    def _take(self, holding: Holding) -> None:
        window = self._window(holding.start_us)
        if window is None:
            if holding.versions is not None or self._would_be_recent(holding.start_us):
                self._asked_about(holding.start_us)
            return
        has_news = holding.depth > window.held.depth and window.held.deepen(holding.depth)
        if not (has_news or holding.summaries or holding.result or holding.is_disputed):
            return
        if holding.result and holding.rank != window.rank:  # Several peers give the same one.
            has_news |= self._adopt(window, holding.result)
        is_new_dispute = holding.rank == window.rank not in (window.unbeatable, window.disputed)
        if holding.is_disputed and is_new_dispute:
            self._dispute(window)
            has_news = True
        for summary in holding.summaries:
            has_news |= self._may_exist(summary.key) and window.held.take(summary)
        if has_news:
            self._moved(window)

    def _may_exist(self, key: str) -> bool:
        """Only a certificate makes a name, and so the table of members bounds what we hold."""
        owner = self._members.by_name.get(key)
        return zones.is_zone(key) or bool(owner and not self._members.is_revoked(owner))
