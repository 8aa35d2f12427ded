"""The air at a place right now, from the nodes that are there (section 4.1.2 of the paper).

A question floods the links, and each node in range sends a signed finding back the way that the
question came. So it needs no warehouse, and reaches nodes that accept no connections.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from p2pgrid.model import flags, sums
from p2pgrid.model.nodes import Position
from p2pgrid.model.rows import UNDATED
from p2pgrid.protocol.agenda import Agenda
from p2pgrid.protocol.identity import Signed, sign, verify
from p2pgrid.protocol.links import Links
from p2pgrid.protocol.members import Member, Members
from p2pgrid.protocol.messages import Answer, Finding, Question, Statistics
from p2pgrid.protocol.stores import SpoolStore

_PATIENCE_PROBES = 3
_REMEMBER_PROBES = 30
_MAX_QUESTIONS = 256

# Each node in range, with None if it did not answer.
Findings = dict[Member, Finding | None]


@dataclass
class _Enquiry:
    then: Callable[[Findings], None]
    findings: Findings = field(default_factory=dict)


class Nearby:
    def __init__(
        self,
        agenda: Agenda,
        members: Members,
        links: Links,
        spool: SpoolStore,
        signing_secret: bytes,
        interval_s: float,
    ) -> None:
        self._agenda = agenda
        self._members = members
        self._links = links
        self._spool = spool
        self._signing_secret = signing_secret
        self._interval_s = interval_s
        self._came_from: dict[bytes, Member] = {}
        self._enquiries: dict[bytes, _Enquiry] = {}

    def ask(
        self, near: Position, within_m: float, span_us: int, then: Callable[[Findings], None]
    ) -> None:
        question = Question(self._agenda.rng.randbytes(8), near, within_m, span_us)
        in_range = [m for m in self._members.by_name.values() if _is_in_range(m, question)]
        self._enquiries[question.token] = _Enquiry(then, dict.fromkeys(in_range))
        is_worth_asking = any(member.is_live for member in in_range)
        patience_s = _PATIENCE_PROBES * self._interval_s if is_worth_asking else 0
        self._agenda.after(patience_s, partial(self._conclude, question.token))
        if is_worth_asking:
            self.receive(self._members.me, question)

    def receive(self, sender: Member, message: Question | Answer) -> None:
        if isinstance(message, Question):
            self._pass_on(sender, message)
        elif enquiry := self._enquiries.get(message.token):
            self._note(enquiry, message)
        elif (asker := self._came_from.get(message.token)) and asker is not self._members.me:
            self._links.send(asker, message)

    def _pass_on(self, sender: Member, question: Question) -> None:
        token = question.token
        if token in self._came_from or len(self._came_from) >= _MAX_QUESTIONS:
            return
        self._came_from[token] = sender
        self._agenda.after(_REMEMBER_PROBES * self._interval_s, partial(self._forget, token))
        for neighbour in self._links.neighbours:
            if neighbour is not sender and (neighbour.is_fixed or neighbour.role == "mobile"):
                self._links.send(neighbour, question)
        me = self._members.me
        if _is_in_range(me, question):
            self._agenda.work(
                "spool",
                partial(self._find, question),
                lambda finding: self._links.send(sender, Answer(token, me.run, finding)),
            )

    def _forget(self, token: bytes) -> None:
        del self._came_from[token]

    def _find(self, question: Question) -> Signed:
        rows = self._spool.latest_rows(question.span_us)
        rows = rows[rows.numbers(UNDATED) != 1]
        rows = rows[np.argsort(rows.times_us, kind="stable")]
        position = None
        if self._members.me.role == "mobile":
            places = map(Position, rows.numbers("lat").tolist(), rows.numbers("lon").tolist())
            rows = rows[np.array([_covers(question, place) for place in places], bool)]
            position = rows.last_position
        quantities = {}
        for name in sums.measured(rows):
            values = flags.countable(rows, name)
            if len(values := values[~np.isnan(values)]):
                figures = values.mean(), values.min(), values.max(), values[-1]
                quantities[name] = Statistics(len(values), *map(float, figures))
        latest_us = int(rows.times_us[-1]) if len(rows) else None
        return sign(Finding(question.token, latest_us, quantities, position), self._signing_secret)

    def _note(self, enquiry: _Enquiry, answer: Answer) -> None:
        member = self._members.by_run.get(answer.run)
        if member is None or member not in enquiry.findings:
            return
        finding = verify(answer.finding, member.certificate.signing_key, Finding)
        if finding.token == answer.token:
            enquiry.findings[member] = finding
        if all(found or not asked.is_live for asked, found in enquiry.findings.items()):
            self._conclude(answer.token)

    def _conclude(self, token: bytes) -> None:
        if enquiry := self._enquiries.pop(token, None):
            # A mobile node is of interest only if it has been there.
            enquiry.then(
                {
                    member: finding
                    for member, finding in enquiry.findings.items()
                    if member.role != "mobile" or (finding and finding.position)
                }
            )


def _covers(question: Question, place: Position | None) -> bool:
    if place is None or not (place.is_on_earth and question.near.is_on_earth):
        return False
    return place.metres_to(question.near) <= question.within_m


def _is_in_range(member: Member, question: Question) -> bool:
    """Only a mobile node itself knows where it has been, so all of them are asked."""
    is_near = member.role == "mobile" or _covers(question, member.record.position)
    return member.record.has_sensors and is_near
