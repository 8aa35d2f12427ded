"""An operator's questions to any node, which may be several hops away."""

import itertools
from collections.abc import Callable
from functools import partial

from p2pgrid.protocol.agenda import Agenda
from p2pgrid.protocol.members import Member, Members
from p2pgrid.protocol.messages import Inspect, Inspected
from p2pgrid.protocol.routes import Router

_TRIES = 5


class Enquirer:
    def __init__(self, agenda: Agenda, members: Members, router: Router, interval_s: float) -> None:
        self._agenda = agenda
        self._members = members
        self._router = router
        self._interval_s = interval_s
        self._numbers = itertools.count()
        self._open: dict[int, tuple[str, Callable[[bytes | None], None]]] = {}

    def ask(self, name: str, request: bytes, then: Callable[[bytes | None], None]) -> None:
        """`then` gets the node's reply, or None if none came."""
        question = Inspect(next(self._numbers), request)
        self._open[question.number] = name, then
        self._try(question, 1)

    def _try(self, question: Inspect, attempt: int) -> None:
        if question.number not in self._open:
            return
        member = self._members.by_name.get(self._open[question.number][0])
        if attempt > _TRIES or member is None or not member.is_live:
            self._open.pop(question.number)[1](None)
            return
        if attempt > 1:
            self._router.forget(member)
        self._router.send(member, question)
        self._agenda.after(attempt * self._interval_s, partial(self._try, question, attempt + 1))

    def receive(self, sender: Member, answer: Inspected) -> None:
        if answer.number in self._open and self._open[answer.number][0] == sender.name:
            self._open.pop(answer.number)[1](answer.reply)
