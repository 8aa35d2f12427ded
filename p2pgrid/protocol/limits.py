"""Each key's share of a node's attention. An honest peer comes nowhere near any of these."""

from collections import OrderedDict
from dataclasses import dataclass

from p2pgrid.protocol.members import Members

MESSAGES_PER_S = 1000
BYTES_PER_S = 16 * 1024 * 1024
HANDSHAKES_PER_S = 2
# Each allowance can be saved up for this long and then spent at once.
BURST_S = 10
CROWDED_CONNECTIONS = 800
_CROWDED_PAUSE_S = 60
_MAX_KEYS = 4096


@dataclass(slots=True)
class _Debts:
    """When each allowance will have caught up with what was spent."""

    messages_until: float = float("-inf")
    handshakes_until: float = float("-inf")


class Limits:
    def __init__(self, members: Members) -> None:
        self._members = members
        self._debts: OrderedDict[bytes, _Debts] = OrderedDict()

    def is_member(self, link_key: bytes) -> bool:
        return link_key not in self._members.revoked and bool(self._members.with_key(link_key))

    def _debts_of(self, link_key: bytes) -> _Debts:
        # Keys cost a stranger nothing, so only the most recently seen are remembered.
        debts = self._debts[link_key] = self._debts.pop(link_key, _Debts())
        if len(self._debts) > _MAX_KEYS:
            self._debts.popitem(last=False)
        return debts

    def allows_message(self, link_key: bytes, size_bytes: int, now: float) -> bool:
        debts = self._debts_of(link_key)
        until = max(debts.messages_until, now) + max(1 / MESSAGES_PER_S, size_bytes / BYTES_PER_S)
        if until > now + BURST_S:
            return False
        debts.messages_until = until
        return True

    def allows_connection(self, link_key: bytes, open_connections: int, now: float) -> bool:
        debts = self._debts_of(link_key)
        until = max(debts.handshakes_until, now) + 1 / HANDSHAKES_PER_S
        if until > now + BURST_S or link_key in self._members.revoked:
            return False
        # A ROUTER cannot close a connection, so when there are too many it must not take more.
        is_rested = debts.handshakes_until < now - _CROWDED_PAUSE_S
        if open_connections > CROWDED_CONNECTIONS and not (is_rested and self.is_member(link_key)):
            return False
        debts.handshakes_until = until
        return True
