"""Feeds the protocol its events, and carries out the actions that it returns."""

from collections import deque
from functools import partial
from typing import get_args

import structlog
import trio

from p2pgrid.agent.lanes import Lane
from p2pgrid.net.transport import Transport
from p2pgrid.protocol import agenda
from p2pgrid.protocol.agenda import Log, Work
from p2pgrid.protocol.node import Done, Event, Node, Wake


class Driver:
    def __init__(self, node: Node, transport: Transport) -> None:
        self.node = node
        self.lanes = {name: Lane(name) for name in get_args(agenda.Lane)}
        self.transport = transport
        self._events: deque[Event] = deque()
        self._alarm = trio.CancelScope()
        self._log = structlog.get_logger()
        transport.on_event = self.handle

    def handle(self, event: Event) -> None:
        # A failed send comes back as an event, which must wait until this one is dealt with.
        self._events.append(event)
        if len(self._events) > 1:
            return
        while self._events:
            for action in self.node.handle(trio.current_time(), self._events[0]):
                if isinstance(action, Work):
                    self.lanes[action.lane].submit(action.job, partial(self._finish, action))
                elif isinstance(action, Log):
                    getattr(self._log, action.level)(action.event, **action.fields)
                else:
                    self.transport.perform(action)
            self._events.popleft()
        self._alarm.deadline = self.node.wake_at

    def _finish(self, work: Work, outcome: object) -> None:
        self.handle(Done(work, outcome))

    async def keep_time(self) -> None:
        while True:
            with trio.CancelScope(deadline=self.node.wake_at) as self._alarm:
                await trio.sleep_forever()
            self.handle(Wake())
