"""Opening links, finding routes and keeping the table of members."""

from typing import Annotated

from msgspec import Meta

from p2pgrid.model.nodes import Position
from p2pgrid.model.times import EARLIEST_US, LATEST_US
from p2pgrid.protocol.identity import Signed
from p2pgrid.protocol.messages.parts import (
    MAX_ACCUSERS,
    MAX_HOPS,
    PAGES,
    Counter,
    Part,
    Run,
    State,
    Tagged,
    Token,
    Trust,
)


class WarehouseId(Part, frozen=True, order=True):
    """Older warehouses sort first. A copy in another place has another token."""

    created_us: int
    token: Token


class Load(Part, frozen=True):
    """What a gateway says of its work."""

    warehouse: WarehouseId
    # Counts its connections to the warehouse, each of which may find it put back to an older copy.
    epoch: Counter
    capacity: Annotated[float, Meta(gt=0, le=1e9)]
    rows_per_s: Annotated[float, Meta(ge=0, le=1e18)]
    streams: Counter
    # Its rate is about to change, so no gateway should balance against it yet.
    is_settling: bool
    is_stalled: bool


class Record(Tagged, frozen=True):
    """What a run says of itself. It signs this, because others pass it on."""

    certificate: Signed
    run: Run
    incarnation: Counter
    left: bool
    address: Annotated[str, Meta(max_length=260)] | None
    position: Position | None
    basis: Token
    has_sensors: bool
    is_metered: bool = False
    load: Load | None = None
    # From a mobile node in a replay: static nodes have all its points from before this time.
    handed_until_us: int | None = None


class Hello(Tagged, frozen=True):
    record: Signed
    # Lets a node that listens on all interfaces find out how peers reach it.
    your_host: Annotated[str, Meta(max_length=260)]


class Bye(Tagged, frozen=True):
    pass


class Revocations(Tagged, frozen=True):
    signed: list[Signed]


# Routes

Trail = Annotated[list[Run], Meta(min_length=1, max_length=MAX_HOPS)]


class Seek(Tagged, frozen=True):
    token: Token
    target: Run
    trail: Trail
    # Asks only whether the sender's neighbours are linked to the target.
    is_local: bool = False


class Found(Tagged, frozen=True):
    pass


class Sealed(Tagged, frozen=True):
    """What an origin signs. Naming the target stops a relay from showing it to another."""

    target: Run
    payload: bytes


class Relayed(Tagged, frozen=True):
    target: Run
    # The origin and each relay so far; then the relays still to come.
    trail: Trail
    ahead: Annotated[list[Run], Meta(max_length=MAX_HOPS)]
    sealed: Signed


class Broken(Tagged, frozen=True):
    target: Run
    trail: Trail


# Membership


class Rumour(Part, frozen=True):
    run: Run
    incarnation: Counter
    state: State
    accusers: Annotated[tuple[Run, ...], Meta(max_length=MAX_ACCUSERS)]
    # Left out where the listener should have it already: an accusation is then a tenth the size.
    record: Signed | None


class Gossip(Tagged, frozen=True):
    rumours: list[Rumour]


class Digests(Tagged, frozen=True):
    pages: Annotated[list[Counter], Meta(min_length=PAGES, max_length=PAGES)]


class Roster(Tagged, frozen=True):
    pages: Annotated[list[Annotated[int, Meta(ge=0, lt=PAGES)]], Meta(max_length=PAGES)]
    versions: dict[Run, tuple[Counter, State]]
    wants_reply: bool


class Ping(Tagged, frozen=True):
    probe: Counter


class PingRequest(Tagged, frozen=True):
    probe: Counter
    target: Run


class Ack(Tagged, frozen=True):
    probe: Counter
    roster_digest: Counter | None
    time_us: Annotated[int, Meta(ge=EARLIEST_US, le=LATEST_US)] = 0
    trust: Trust = Trust.NONE
    # Links between the sender and a synchronised node, if it follows one.
    stratum: Annotated[int, Meta(ge=0, le=255)] = 0


class Nack(Tagged, frozen=True):
    probe: Counter
