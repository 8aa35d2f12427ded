"""The few facts about a node that `fleet` lists, and what a gateway's warehouse recalls of them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import msgspec
import trio

from p2pgrid import __version__
from p2pgrid.agent import problems
from p2pgrid.agent.driver import Driver
from p2pgrid.agent.lanes import Lane
from p2pgrid.agent.sampling import Sampler
from p2pgrid.agent.steward import Steward
from p2pgrid.model.errors import UserError
from p2pgrid.net.control import Document
from p2pgrid.protocol.events import VitalsChanged
from p2pgrid.protocol.messages import PROTOCOL_VERSION
from p2pgrid.protocol.node import Node
from p2pgrid.spool.store import Spool

if TYPE_CHECKING:
    from p2pgrid.warehouse.writer import Warehouse

T = TypeVar("T")
_PATIENCE_S = 2
_CLOCK_WATCH_S = 5
_PROBLEMS_TOLD = 20


class Vitals:
    def __init__(
        self,
        driver: Driver[Node],
        spool: Spool,
        warehouse: "Warehouse | None",
        sampler: Sampler,
        steward: Steward,
    ) -> None:
        self._driver, self._node = driver, driver.node
        self._spool, self._warehouse = spool, warehouse
        self._sampler, self._steward = sampler, steward
        self._told_clock: str | None = None
        driver.node.courier.vitals = self._for_the_warehouse

    @property
    def _clock(self) -> str:
        return self._node.clock.trust.name.lower() if self._sampler.is_live else "replay"

    def brief(self) -> Document:
        return {
            "version": __version__,
            "protocol": PROTOCOL_VERSION,
            "clock": self._clock,
            "sampled": self._spool.sampled,
            "backlog": self._spool.backlog + self._spool.undated,
            "lost": sum(self._spool.losses.values()) + self._sampler.unspooled,
            "settings": self._steward.describe(),
        }

    def _for_the_warehouse(self) -> bytes:
        self._told_clock = self._clock
        return msgspec.json.encode(self.brief())

    async def watch_clock(self) -> None:
        """A node often meets its gateway a moment before it trusts the time."""
        while True:
            await trio.sleep(_CLOCK_WATCH_S)
            if self._told_clock not in (None, self._clock):
                self._told_clock = None
                self._driver.handle(VitalsChanged())

    def problems(self) -> list[str]:
        found = list(problems.all_problems(self._driver, self._spool, self._sampler))
        return [*problems.with_settings(self._steward.describe()), *found]

    async def full(self) -> Document:
        spool, now = self._spool, trio.current_time()
        times_us = await _if_prompt(
            self._driver.lanes["spool"], lambda: (spool.latest_us(), spool.waiting_since_us())
        )
        latest_us, waiting_us = times_us or (0, 0)
        return self.brief() | {
            "key": self._node.members.me.certificate.link_key.hex(),
            "time_us": self._sampler.now_us,
            "last_reading_us": latest_us or None,
            "waiting_since_us": waiting_us or None,
            "problems": self.problems()[:_PROBLEMS_TOLD],
            "foreign": {
                key.hex(): {"protocol": peer.version, "age_s": now - peer.heard_at}
                for key, peer in self._node.links.foreign.items()
            },
        }

    async def roll(self) -> Document:
        if self._warehouse is None:
            raise UserError("only a gateway has the warehouse's roll")
        roll = await _if_prompt(self._driver.lanes["warehouse"], self._warehouse.read_roll)
        if roll is None:
            raise UserError("the warehouse is busy or down")
        return {
            "entries": [
                entry._asdict()
                | {
                    "link_key": entry.link_key.hex(),
                    "vitals": entry.vitals.decode(errors="replace"),
                }
                for entry in roll.entries
            ],
            "deployed": [rank.hex() for rank in roll.deployed],
        }


async def _if_prompt(lane: Lane, job: Callable[[], T]) -> T | None:
    """A node whose disk or database fails is the one that an operator most needs to hear from."""
    with trio.move_on_after(_PATIENCE_S):
        return None if lane.problem else await lane.call(job)
    return None
