"""The wire: one version byte, then one message as a tagged msgpack array.

Fields added to the end of a message are ignored by nodes that do not know them.
"""

from enum import IntEnum
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from p2pgrid.model.errors import MalformedError
from p2pgrid.model.nodes import Position
from p2pgrid.protocol.identity import Name, Signed
from p2pgrid.protocol.results import Result, WindowStart

PROTOCOL_VERSION = 1
MAX_MESSAGE_BYTES = 2 * 1024 * 1024
MAX_WINDOWS_PER_MESSAGE = 128

Token = Annotated[bytes, Meta(min_length=8, max_length=8)]
# Drawn at random when a daemon starts. A restarted node is a new run under the same name.
Run = Token
Counter = Annotated[int, Meta(ge=0, le=2**62)]
Rank = Annotated[bytes, Meta(max_length=32)]


class State(IntEnum):
    """At equal incarnations, the later state here wins."""

    ALIVE = 0
    SUSPECT = 1
    FAILED = 2
    LEFT = 3


class Part(Struct, frozen=True, array_like=True):
    pass


class Tagged(Part, frozen=True, tag=str.lower):
    pass


# Links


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


class Hello(Tagged, frozen=True):
    record: Signed
    # Lets a node that listens on all interfaces find out how peers reach it.
    your_host: Annotated[str, Meta(max_length=260)]


class Bye(Tagged, frozen=True):
    pass


# Membership


class Rumour(Part, frozen=True):
    run: Run
    incarnation: Counter
    state: State
    accuser: Run | None
    record: Signed


class Gossip(Tagged, frozen=True):
    rumours: list[Rumour]


class Roster(Tagged, frozen=True):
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


class Nack(Tagged, frozen=True):
    probe: Counter


# Clouds


class Summary(Part, frozen=True):
    owner: Name
    wave: Annotated[int, Meta(ge=0, le=255)]
    pieces: bytes


class Holding(Part, frozen=True):
    """What the sender has for a window, and what it gives. `waves` is None once it has settled."""

    start_us: WindowStart
    rank: Rank
    waves: dict[Name, int] | None
    summaries: list[Summary]
    result: Result | None


class Exchange(Tagged, frozen=True):
    """A poll (turn 0), its answer (1) and the poller's gifts in return (2)."""

    basis: Token
    turn: Annotated[int, Meta(ge=0, le=2)]
    holdings: Annotated[list[Holding], Meta(max_length=MAX_WINDOWS_PER_MESSAGE)]


class Poll(Tagged, frozen=True):
    """The paper's polling message."""

    basis: Token
    starts_us: Annotated[list[WindowStart], Meta(max_length=MAX_WINDOWS_PER_MESSAGE)]


class Descriptions(Tagged, frozen=True):
    """The paper's data exchange message: the sender's own clusters in each window."""

    basis: Token
    pieces: Annotated[dict[WindowStart, bytes], Meta(max_length=MAX_WINDOWS_PER_MESSAGE)]


# Delivery


class Batch(Part, frozen=True):
    """Readings `first` up to but not including `end` of one stream, packed."""

    stream: Token
    first: Counter
    end: Counter
    rows: bytes


class Offer(Part, frozen=True):
    """Names a result. Every node has the same ones, so only the first to ask need send it."""

    basis: Token
    start_us: WindowStart
    rank: Rank


class Delivery(Tagged, frozen=True):
    number: Counter
    batches: Annotated[list[Batch], Meta(max_length=2)]
    offers: Annotated[list[Offer], Meta(max_length=MAX_WINDOWS_PER_MESSAGE)]
    results: Annotated[list[Result], Meta(max_length=MAX_WINDOWS_PER_MESSAGE)]


class Receipt(Tagged, frozen=True):
    number: Counter
    wanted: list[Offer]
    # For each batch, why it was not stored, or None if it was.
    refusals: list[str | None]


Ranges = list[tuple[Counter, Counter]]


class Audit(Tagged, frozen=True):
    number: Counter


class Ledger(Tagged, frozen=True):
    number: Counter
    streams: dict[Token, Ranges]


# The air at a place, now


class Question(Tagged, frozen=True):
    token: Token
    near: Position
    within_m: float
    span_us: Annotated[int, Meta(ge=1, le=2**53)]


class Statistics(Part, frozen=True):
    count: Annotated[int, Meta(ge=1)]
    mean: float
    least: float
    most: float
    latest: float


class Finding(Tagged, frozen=True):
    token: Token
    latest_us: WindowStart | None
    quantities: dict[str, Statistics]


class Answer(Tagged, frozen=True):
    token: Token
    run: Run
    finding: Signed


MembershipMessage = Gossip | Roster | Ping | PingRequest | Ack | Nack
CloudMessage = Exchange | Poll | Descriptions
Message = (Hello | Bye | MembershipMessage | CloudMessage | Delivery | Receipt | Audit | Ledger) | (
    Question | Answer
)

_PREFIX = bytes([PROTOCOL_VERSION])
_encoder = msgspec.msgpack.Encoder()
_decoder: msgspec.msgpack.Decoder[Message] = msgspec.msgpack.Decoder(Message)


class WrongVersionError(MalformedError):
    pass


def encode(message: Message) -> bytes:
    return _PREFIX + _encoder.encode(message)


def decode(payload: bytes) -> Message:
    if payload[:1] != _PREFIX:
        raise WrongVersionError(f"not protocol version {PROTOCOL_VERSION}")
    try:
        return _decoder.decode(memoryview(payload)[1:])
    except (ValueError, RecursionError) as error:
        raise MalformedError(str(error)) from error
