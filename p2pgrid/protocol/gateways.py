"""Which gateways may take a grid's readings, and which of them a node prefers."""

import math

from nacl.bindings import crypto_hash_sha256

from p2pgrid.protocol.members import Member, Members
from p2pgrid.protocol.messages import State, WarehouseId


def grid_warehouse(members: Members) -> WarehouseId | None:
    """The oldest that any gateway writes to, even one that is down.

    Every node picks the same one, and gateways that write elsewhere get nothing. So a wrong URL
    holds readings in the spools, and cannot split them between two databases.
    """
    loads = (m.record.load for m in members.known("gateway") if not members.is_revoked(m))
    return min((load.warehouse for load in loads if load), default=None)


def usable(members: Members) -> list[Member]:
    warehouse = grid_warehouse(members)
    gateways = members.current("gateway")
    return [m for m in gateways if m.record.load and m.record.load.warehouse == warehouse]


def astray(members: Members) -> list[Member]:
    warehouse = grid_warehouse(members)
    gateways = members.current("gateway")
    return [m for m in gateways if m.record.load and m.record.load.warehouse != warehouse]


def is_healthy(gateway: Member) -> bool:
    load = gateway.record.load
    return gateway.state is State.ALIVE and load is not None and not load.is_stalled


def by_preference(members: Members) -> list[Member]:
    """Weighted rendezvous hashing: nodes spread over the gateways in step with their capacity."""
    me = members.me

    def order(gateway: Member) -> tuple[bool, bool, float]:
        digest = crypto_hash_sha256(f"{me.name}/{gateway.name}".encode())
        draw = -math.log((int.from_bytes(digest[:6]) + 1) / 2**48)
        capacity = gateway.record.load.capacity if gateway.record.load else 1
        return not is_healthy(gateway), gateway is not me, draw / capacity

    return sorted(usable(members), key=order)
