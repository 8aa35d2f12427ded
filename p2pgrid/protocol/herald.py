"""Telling the webhook of each episode once, by whichever node can.

Nodes take turns. One claims the next turn on the board, waits to hear of a rival claim, and then
calls. If no word of success follows, the next in line claims. So a call is tried again from other
nodes, and by one at a time.
"""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from p2pgrid.model.times import DAY_US
from p2pgrid.protocol.agenda import Agenda
from p2pgrid.protocol.board import Board
from p2pgrid.protocol.episodes import Alert, Episode
from p2pgrid.protocol.members import Members
from p2pgrid.protocol.sentry import by_seniority

CALL_TIMEOUT_S = 10
UNANSWERED = "it took the alert, and gave no answer in time"
# Such a call has most likely arrived, so it is not made again for ever.
_UNANSWERED_TURNS = 3
# These count probe intervals. Spells of one window take a moment to gather.
_SETTLE, _CLAIM = 3, 2
_IN_LINE = 3
_LONGEST_TURN_S = 600
# History is not news, as when a webhook is first set.
_STALE_US = DAY_US

# Returns what went wrong, if anything.
Call = Callable[[Alert], str | None]


class Herald:
    def __init__(
        self, agenda: Agenda, members: Members, board: Board, call: Call, interval_s: float
    ) -> None:
        self._agenda = agenda
        self._members = members
        self._board = board
        self._call = call
        self._interval_s = interval_s
        # For each untold episode, its turn and since when we have known of that.
        self._turns: dict[str, tuple[tuple[int, str], float]] = {}
        self._tried: dict[str, tuple[int, str]] = {}
        self._reviewed_digest = 0
        self._is_calling = False
        self.problem: str | None = None

    def review(self, now_us: int) -> None:
        """`now_us` is 0 in a replay, where no alert is too old."""
        if not self._turns and self._board.digest == self._reviewed_digest:
            return
        self._reviewed_digest, episodes = self._board.digest, self._board.episodes
        known, self._turns = self._turns, {}
        for episode in episodes:
            lead = episode.lead
            is_stale = not episode.is_open and episode.until_us < now_us - _STALE_US
            is_moot = is_stale or (lead.is_dismissed and not episode.is_breach)
            if not (is_moot or any(s.is_told for s in episode.spells)):
                turn = max(spell.turn for spell in episode.spells)
                was, since = known.get(lead.key, (None, 0.0))
                self._turns[lead.key] = turn, since if was == turn else self._agenda.now
                self._take_turn(episode, *self._turns[lead.key])
        self._tried = {key: turn for key, turn in self._tried.items() if key in self._turns}
        if not self._turns:
            self.problem = None

    def _line(self, episode: Episode) -> list[str]:
        live = by_seniority(self._members)
        heads = {spell.head for spell in episode.spells}
        groups = (
            [m for m in live if m.role == "gateway"],
            [m for m in live if m.name in heads],
            [m for m in live if m.role == "static"],
        )
        return list(dict.fromkeys(m.name for group in groups for m in group[:_IN_LINE]))

    def _take_turn(self, episode: Episode, turn: tuple[int, str], since: float) -> None:
        (number, holder), me, lead = turn, self._members.me.name, episode.lead
        waited_s, claim_s = self._agenda.now - since, _CLAIM * self._interval_s
        too_late_s = claim_s + max(CALL_TIMEOUT_S / 2, 2 * self._interval_s)
        if self._is_calling:
            return
        if holder == me and self._tried.get(lead.key) != turn:
            # A turn that we came to late may have passed to another, so it is let go.
            if claim_s <= waited_s < too_late_s:
                self._tried[lead.key], self._is_calling = turn, True
                job = partial(self._call, episode.alert())
                self._agenda.work("webhook", job, partial(self._called, episode, number))
            if waited_s < too_late_s:
                return
        if me not in (line := self._line(episode)):
            return
        after = line.index(holder) + 1 if holder in line else 0
        ahead = (line.index(me) - after) % len(line)
        least_s = too_late_s + 1.5 * CALL_TIMEOUT_S + claim_s
        turn_s = max(least_s, min(least_s * 2 ** min(number // len(line), 16) / 2, _LONGEST_TURN_S))
        if waited_s >= (turn_s if number else _SETTLE * self._interval_s) + ahead * least_s:
            self._board.pin(replace(lead, turn=(number + 1, me)))

    def _called(self, episode: Episode, turn: int, problem: str | None) -> None:
        self._is_calling, self.problem = False, problem
        if problem:
            self._agenda.warning("the webhook failed", problem=problem)
        if not problem or (problem == UNANSWERED and turn >= _UNANSWERED_TURNS):
            self._board.pin(replace(episode.lead, is_told=True))
