"""Alerts, and neighbours' evidence for them."""

from typing import Annotated

from msgspec import Meta

from p2pgrid.protocol.messages.parts import MAX_SPELLS, Counter, Tagged
from p2pgrid.protocol.results import WindowStart
from p2pgrid.protocol.spells import Spell

MAX_TESTIFIED_WINDOWS = 512
_Evidence = Annotated[dict[str, Annotated[float, Meta(ge=-1e300, le=1e300)]], Meta(max_length=32)]


class Spells(Tagged, frozen=True):
    spells: Annotated[list[Spell], Meta(max_length=MAX_SPELLS)]


class Pinned(Tagged, frozen=True):
    digest: Counter


class Stock(Tagged, frozen=True):
    marks: Annotated[list[Counter], Meta(max_length=MAX_SPELLS)]
    wants_reply: bool


class Doubt(Tagged, frozen=True):
    start_us: WindowStart


class Testimony(Tagged, frozen=True):
    """Each quantity's evidence in each window with readings, from the doubted one on."""

    start_us: WindowStart
    until_us: int
    evidence: Annotated[dict[int, _Evidence], Meta(max_length=MAX_TESTIFIED_WINDOWS)]
