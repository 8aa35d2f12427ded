"""The time of day, for a node whose own clock may be wrong.

A Pi has no clock that runs while it is off. So a node's time is an offset from its monotonic clock,
taken from the best source that there is: its own NTP or GPS, then the median of synchronised peers,
then the median of unaided clocks. Once it has one, it never falls back to a worse.
"""

import statistics
from typing import NamedTuple

from p2pgrid.model.times import EARLIEST_US, LATEST_US, SECOND_US
from p2pgrid.protocol.agenda import Agenda
from p2pgrid.protocol.members import Member
from p2pgrid.protocol.messages import Trust

_VOTES_LAST_S = 600
_NO_SOURCE = 255
# Peers' times arrive late by the link's delay. Within this, the clock that we have is kept.
_TOLERANCE_US = 2 * SECOND_US


class _Vote(NamedTuple):
    offset_us: int
    # Followers confirm each other, so the nearer to a source, the more a vote weighs.
    weight: tuple[Trust, int]
    heard_at: float


class PeerClock:
    def __init__(self, agenda: Agenda, needs_a_peer: bool) -> None:
        self._agenda = agenda
        self._needs_a_peer = needs_a_peer
        self._votes: dict[str, _Vote] = {}
        self._offset_us = 0
        self.trust = Trust.NONE
        self.stratum = 0

    def _vote(self, time_us: int, trust: Trust, stratum: int) -> _Vote:
        now = self._agenda.now
        return _Vote(time_us - round(now * SECOND_US), (trust, -stratum), now)

    def read(self) -> tuple[int, Trust]:
        time_us = round(self._agenda.now * SECOND_US) + self._offset_us
        return min(max(time_us, EARLIEST_US), LATEST_US), self.trust

    def hear(self, peer: Member, time_us: int, trust: Trust, stratum: int) -> None:
        self._needs_a_peer = False
        if trust:
            self._votes[peer.name] = self._vote(time_us, trust, stratum)

    def set_own(self, time_us: int, trust: Trust) -> None:
        """What this machine says. Called every second or so, which is when votes are counted."""
        own = self._vote(time_us, trust, 0)
        if trust is Trust.SYNCHRONISED:
            self._offset_us, self.trust, self.stratum = own.offset_us, trust, 0
            return
        if self.trust >= Trust.FOLLOWING:
            self.trust, self.stratum = Trust.FOLLOWING, _NO_SOURCE
        since = self._agenda.now - _VOTES_LAST_S
        self._votes = {name: vote for name, vote in self._votes.items() if vote.heard_at > since}
        votes = [*self._votes.values(), own]
        best_trust, nearness = best = max(vote.weight for vote in votes)
        if best_trust < max(self.trust, Trust.UNAIDED) or self._needs_a_peer:
            return
        # A clock that was off runs behind, so of two that disagree the later is the likelier.
        median_us = statistics.median_high(vote.offset_us for vote in votes if vote.weight == best)
        known = [self._offset_us] if self.trust else []
        close = (us for us in (own.offset_us, *known) if abs(us - median_us) <= _TOLERANCE_US)
        self._offset_us, self.trust = next(close, median_us), min(best_trust, Trust.FOLLOWING)
        self.stratum = min(1 - nearness, _NO_SOURCE) if self.trust is Trust.FOLLOWING else 0
