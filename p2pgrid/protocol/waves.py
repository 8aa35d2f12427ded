"""The default method: every node gathers every node's summary by gossip, and fits them itself.

- Summaries are keyed by window and owner, and a later wave replaces an earlier one, so loss and
  repeats cannot bias the fit.
- After each fit, owners cut their summaries again along the new boundaries: the next wave.
- Results are gossiped too, and every node keeps the greatest by rank.
- A window is settled while its result is final and covers every summary that we hold. A node that
  was left out offers its summary, which opens the window again wherever that spreads.
"""

from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from p2pgrid.mining.kmeans import Pieces
from p2pgrid.mining.summaries import condense
from p2pgrid.model.errors import MalformedError
from p2pgrid.model.nodes import MAX_NAME_CHARS
from p2pgrid.protocol import pieces as wire
from p2pgrid.protocol.fitting import EXACT, fit_wave
from p2pgrid.protocol.members import Member
from p2pgrid.protocol.messages import (
    MAX_WINDOWS_PER_MESSAGE,
    CloudMessage,
    Exchange,
    Holding,
    Summary,
)
from p2pgrid.protocol.results import LAST_WAVE, RECENT_WINDOWS, Result
from p2pgrid.protocol.windows import Clustering, Surroundings, Window

_PIECES = 50
_PIECES_PER_CLOUD = 12
_GIFT_BYTES = 512 * 1024


@dataclass(eq=False)
class _Window(Window):
    summaries: dict[str, Summary] = field(default_factory=dict)
    # The rank of a result that we could not better, because it covers nodes now gone.
    unbeatable: bytes | None = None

    @property
    def rank(self) -> bytes:
        return self.result.rank if self.result else b""

    @property
    def wave(self) -> int:
        return min(self.result.wave + 1, LAST_WAVE) if self.result else 0

    def wave_of(self, owner: str) -> int:
        summary = self.summaries.get(owner)
        return summary.wave if summary else -1

    def left_out(self) -> list[Summary]:
        if not self.result or not self.result.final or self.rank == self.unbeatable:
            return []
        covered = self.result.nodes
        return [s for owner, s in self.summaries.items() if s.pieces and owner not in covered]


class Waves(Clustering[_Window]):
    def __init__(self, around: Surroundings) -> None:
        super().__init__(around)
        self._size = max(_PIECES, _PIECES_PER_CLOUD * self.basis.k)
        self._ready: dict[int, _Window] = {}
        self._is_fitting = False

    def _new_window(self, start_us: int, kept: Result | None) -> _Window:
        return _Window(start_us, self._new_deadline(), kept)

    def _advance(self, window: _Window) -> None:
        self._ready.pop(window.start_us, None)
        if window.has_job:
            return
        result, name = window.result, self._me.name
        needs_cut = self._members.is_feeding and window.wave_of(name) < window.wave
        is_counted = not needs_cut or name in window.summaries or (result and name in result.nodes)
        if result and result.final and is_counted and not window.left_out():
            self._settle(window, result)
            for older in list(self._settled.values())[:-RECENT_WINDOWS]:
                older.summaries.clear()
            return
        self._reopen(window)
        if needs_cut:
            window.has_job = True
            job = partial(self._cut, window.start_us, window.wave, result)
            self._agenda.work("spool", job, partial(self._have_cut, window))
        elif self._can_fit(window):
            self._ready[window.start_us] = window
            self._fit_next()

    def _cut(self, start_us: int, wave: int, result: Result | None) -> Summary:
        points, contenders = self._points(start_us), result.contenders if result else ()
        parts = {name: condense(Pieces.of(p), self._size, contenders) for name, p in points.items()}
        sizes = [(name, len(part.counts)) for name, part in parts.items()]
        is_exact = all(size == len(points[name]) for name, size in sizes)
        pieces = wire.pack(Pieces.join(list(parts.values())))
        return Summary(self._me.name, EXACT if is_exact else wave, pieces, sizes[1:])

    def _have_cut(self, window: _Window, summary: Summary) -> None:
        window.has_job = False
        window.summaries[summary.owner] = summary
        self._advance(window)
        self._hurry()

    def _can_fit(self, window: _Window) -> bool:
        is_replay, is_late = self._settings.replay, self._agenda.now >= window.deadline
        if is_late and not is_replay:
            return True
        covered = window.result.nodes if window.result else None
        # A node that missed the first wave's deadline does not hold up each later one as well.
        awaited = self.owners if is_replay or covered is None else self.owners.intersection(covered)
        wave = window.wave
        return all(window.wave_of(owner) >= wave for owner in awaited) and (
            is_late
            or (
                self._gossiper.has_joined
                and all(name in window.summaries for name in covered or ())
            )
        )

    def _fit_next(self) -> None:
        """One at a time and in random order: peers then fit different windows, and share them."""
        if self._is_fitting or not self._ready:
            return
        window = self._ready.pop(self._agenda.rng.choice(list(self._ready)))
        self._is_fitting = window.has_job = True
        summaries = [window.summaries[owner] for owner in sorted(window.summaries)]
        job = partial(fit_wave, self.basis, window.start_us, window.wave, summaries, window.result)
        self._agenda.work("compute", job, partial(self._have_fitted, window, window.rank))

    def _have_fitted(self, window: _Window, rank_before: bytes, result: Result) -> None:
        self._is_fitting = window.has_job = False
        if not self._adopt(window, result) and window.result and window.rank == rank_before:
            window.result = replace(window.result, final=True)
            window.unbeatable = window.rank
        self._advance(window)
        self._fit_next()
        self._hurry()

    def _adopt(self, window: _Window, result: Result) -> bool:
        if result.rank <= window.rank:
            return False
        window.result, window.deadline = result, self._new_deadline()
        return True

    def _poll(self) -> list[Member]:
        peers = [m for m in self._links.neighbours if m.is_fixed and self._shares_basis(m)]
        # Nearly every node is linked to a gateway, which would otherwise take most of the polls.
        peers = [
            member for member in peers if member.clusters and not member.record.is_metered
        ] or peers
        iens = self._agenda.rng.sample(peers, min(self._settings.clouds.iens, len(peers)))
        if iens:
            poll = Exchange(self.basis.digest, 0, self._holdings({}, turn=0))
            for peer in iens:
                self._links.send(peer, poll)
        return iens

    def _recent_starts(self) -> list[int]:
        return sorted(self._settled)[-RECENT_WINDOWS:]

    def _would_be_recent(self, start_us: int) -> bool:
        recent = self._recent_starts()
        return len(recent) < RECENT_WINDOWS or start_us > recent[0]

    def _holdings(self, theirs: dict[int, Holding], turn: int) -> list[Holding]:
        starts = list(theirs)
        if turn < 2:
            starts += [window.start_us for window in self._oldest_active()]
            # Naming the last few lets the sides of a partition merge what they settled apart.
            starts += self._recent_starts()
        holdings, room = [], _GIFT_BYTES
        for start_us in list(dict.fromkeys(starts))[:MAX_WINDOWS_PER_MESSAGE]:
            if window := self._window(start_us):
                summaries, result, room = _gifts(window, theirs.get(start_us), room)
                if turn < 2 or summaries or result:
                    is_asking = turn < 2 and start_us in self._active
                    waves = {o: s.wave for o, s in window.summaries.items()} if is_asking else None
                    holdings.append(Holding(start_us, window.rank, waves, summaries, result))
        return holdings

    def receive(self, sender: Member, message: CloudMessage) -> None:
        if not isinstance(message, Exchange) or message.basis != self.basis.digest:
            return
        self._check(message)
        for holding in message.holdings:
            self._take(holding)
        if message.turn < 2:
            turn = message.turn + 1
            holdings = self._holdings(
                {theirs.start_us: theirs for theirs in message.holdings}, turn
            )
            if holdings or turn == 1:
                self._links.send(sender, Exchange(self.basis.digest, turn, holdings))
        if message.turn == 1:
            self._answered(sender)

    def _check(self, exchange: Exchange) -> None:
        packed = [summary.pieces for held in exchange.holdings for summary in held.summaries]
        wire.check(packed, len(self.basis.features))
        size = wire.layout(len(self.basis.features)).itemsize
        for held in exchange.holdings:
            if any(
                sum(n for _, n in s.guests) * size > len(s.pieces)
                for s in held.summaries
                if s.guests
            ):
                raise MalformedError("a summary has fewer pieces than its guests have")
            result = held.result
            if result and (result.basis, result.start_us) != (self.basis, held.start_us):
                raise MalformedError("a result is for another window")

    def _take(self, holding: Holding) -> None:
        window = self._window(holding.start_us)
        if window is None:
            if holding.waves is not None or self._would_be_recent(holding.start_us):
                self._asked_about(holding.start_us)
            return
        has_news = bool(holding.result and self._adopt(window, holding.result))
        for summary in holding.summaries:
            # Only a certificate makes a name, and so the table of members bounds what we hold.
            owner = self._members.by_name.get(summary.owner)
            is_member = owner and not self._members.is_revoked(owner)
            if is_member and summary.wave > window.wave_of(summary.owner):
                window.summaries[summary.owner] = summary
                has_news = True
        if has_news:
            self._advance(window)
            self._hurry()


def _gifts(
    window: _Window, theirs: Holding | None, room: int
) -> tuple[list[Summary], Result | None, int]:
    """What a peer lacks, as far as there is room for it, and the room left."""
    if room <= 0:
        return [], None, room
    result = window.result if theirs and window.rank > theirs.rank else None
    room -= len(result.nodes) * (MAX_NAME_CHARS + 5 * len(result.centres)) if result else 0
    if theirs is None or theirs.waves is None:
        wanted = window.left_out()
    elif result and result.final and not window.left_out():
        wanted = []
    else:
        wanted = [
            s for owner, s in window.summaries.items() if s.wave > theirs.waves.get(owner, -1)
        ]
    summaries = []
    for summary in wanted:
        if room > 0:
            summaries.append(summary)
            room -= len(summary.pieces) + len(summary.owner)
    return summaries, result, room
