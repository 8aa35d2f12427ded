"""What messages are made of, and their limits."""

from enum import IntEnum
from typing import Annotated

from msgspec import Meta, Struct

MAX_MESSAGE_BYTES = 2 * 1024 * 1024
MAX_WINDOWS_PER_MESSAGE = 128
MAX_HOPS = 32
# A suspect that this many have accused is as good as failed.
MAX_ACCUSERS = 4
MAX_SPELLS = 5000
# The member table is compared in this many parts, so that a difference costs a part of it.
PAGES = 32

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


class Trust(IntEnum):
    """How far a node's time of day can be relied on."""

    NONE = 0
    # From clocks that nothing has set since the machines started.
    UNAIDED = 1
    # From peers that are synchronised, or that follow one that is.
    FOLLOWING = 2
    SYNCHRONISED = 3


class Part(Struct, frozen=True, array_like=True):
    pass


class Tagged(Part, frozen=True, tag=str.lower):
    pass
