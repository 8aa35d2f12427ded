"""One simulated machine: it does for a `Node` what the daemon's driver and transport do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any, Self

from p2pgrid.model.nodes import DEFAULT_PORT, Address, Role
from p2pgrid.model.rows import Rows
from p2pgrid.model.settings import GridSettings
from p2pgrid.model.times import END_OF_TIME_US
from p2pgrid.protocol.agenda import Action, Connection, Dial, HangUp, Log, Send, Work
from p2pgrid.protocol.events import Closed, DataTime, Done, Event, Received, Sampled, Wake
from p2pgrid.protocol.herald import Call
from p2pgrid.protocol.identity import Identity, Signed
from p2pgrid.protocol.links import Contact
from p2pgrid.protocol.node import Node, Profile, Stores
from p2pgrid.protocol.stores import WarehouseStore
from p2pgrid.sim.network import Network
from p2pgrid.spool.store import Spool

# TCP's handshake, ZeroMQ's greeting and CURVE's two exchanges.
_HANDSHAKE_TRIPS = 8
_JOB_S = 0.001, 0.02
_WAKE = Wake()


@dataclass(slots=True)
class End:
    """Our end of a connection."""

    peer: "Host"
    peer_node: Node
    their_connection: Connection
    # When what we have sent so far will have arrived.
    busy_until: float


class Host:
    """Its spool and keys outlive each run of its daemon."""

    def __init__(
        self,
        net: Network,
        name: str,
        role: Role,
        settings: GridSettings,
        warehouse: WarehouseStore | None = None,
        station: str | None = None,
        **profile: Any,
    ) -> None:
        self.net, self.name, self.role, self.settings = net, name, role, settings
        self.warehouse = warehouse
        entropy = net.rng.randbytes(64)
        self.identity = Identity.issue(net.authority, name, station or name, role, entropy)
        number = len(net.by_address) + 1
        self.address = Address(f"10.0.{number // 256}.{number % 256}", DEFAULT_PORT)
        net.by_address[self.address] = self
        self.profile = {"has_sensors": role in ("static", "mobile"), **profile}
        self.seeds: Sequence[Host] = ()
        self.accepts = self.is_fixed
        self.bytes_per_s = float("inf")
        self.warehouse_delay_s = 0.0
        self.spool = Spool(None)
        self.call_webhook: Call | None = None
        self.revocations: list[Signed] = []
        self.stream = net.rng.randbytes(8)
        self.clock_us = -END_OF_TIME_US
        self.node: Node | None = None
        self.ends: dict[Connection, End] = {}
        self._lanes_free_at: dict[str, float] = {}
        self._alarm = float("inf")

    @property
    def is_fixed(self) -> bool:
        return self.role in ("static", "gateway")

    @property
    def contact(self) -> Contact:
        return Contact(self.address, self.identity.certificate.link_key)

    def start(self, advertised: Address | None = None, since_us: int = -END_OF_TIME_US) -> Self:
        """It looks again at the windows of its readings from `since_us` on."""
        profile = Profile(
            self.identity,
            self.settings,
            [seed.contact for seed in self.seeds],
            advertised or (self.address if self.is_fixed else None),
            revocations=self.revocations,
            check_record=self.net.check_record,
            **self.profile,
        )
        self.spool.recall_alerts()
        self.node = self._new_node(profile, Random(self.net.rng.random()))
        self.ends, self._lanes_free_at, self._alarm = {}, {}, float("inf")
        position = self.spool.latest_rows(1).last_position
        self.handle(Sampled(self.spool.times_since(since_us), position))
        self.handle(DataTime(self.clock_us))
        return self

    def _new_node(self, profile: Profile, rng: Random) -> Node:
        keep_revocations = partial(setattr, self, "revocations")
        stores = Stores(self.spool, self.warehouse, keep_revocations, self.call_webhook)
        return Node(profile, stores, self.net.now, rng)

    def crash(self) -> None:
        self.node = None

    def sample(self, rows: Rows) -> None:
        self.spool.append(self.stream, rows)
        self.handle(Sampled(rows.times_us, rows.last_position if self.role == "mobile" else None))

    def set_clock(self, clock_us: int) -> None:
        self.clock_us = clock_us
        self.handle(DataTime(clock_us))

    def later(self, time: float, call: Callable[..., None], *arguments: Any) -> None:
        """Calls unless this run has ended by then."""
        self.net.at(time, self._resume, self.node, call, arguments)

    def _resume(self, node: Node, call: Callable[..., None], arguments: tuple[Any, ...]) -> None:
        if self.node is node:
            call(*arguments)

    def handle(self, event: Event) -> None:
        if node := self.node:
            for action in node.handle(self.net.now, event):
                self.perform(action)
            if (wake_at := node.wake_at) < self._alarm:
                self._alarm = wake_at
                self.later(wake_at, self._wake, wake_at)

    def _wake(self, alarm: float) -> None:
        if alarm == self._alarm:
            self._alarm = float("inf")
            self.handle(_WAKE)

    def perform(self, action: Action) -> None:
        if isinstance(action, Send):
            self._transmit(*action)
        elif isinstance(action, Log):
            self.net.observer.logged(self, action)
        elif isinstance(action, Work):
            net, lane = self.net, action.lane
            done_at = max(net.now, self._lanes_free_at.get(lane, 0)) + net.rng.uniform(*_JOB_S)
            done_at += self.warehouse_delay_s if lane == "warehouse" else 0
            self._lanes_free_at[lane] = done_at
            self.later(done_at, self._work, action)
        elif isinstance(action, Dial):
            self._dial(action)
        elif isinstance(action, HangUp) and isinstance(action.connection, int):
            # As with a ROUTER, only the end that dialled can close a connection.
            end = self.ends.pop(action.connection, None)
            if end and self.net.reaches(self, end.peer):
                end.peer.ends.pop(end.their_connection, None)

    def _work(self, work: Work) -> None:
        outcome = self.net.compute(work.job) if work.lane == "compute" else work.job()
        self.handle(Done(work, outcome))

    def _dial(self, dial: Dial) -> None:
        net = self.net
        peer = net.by_address.get(dial.address)
        is_open = peer and peer.accepts and peer.contact == (dial.address, dial.link_key)
        if peer and is_open and self.node and peer.node and peer._admits(self):
            route, ready_at = net.rng.randbytes(5), net.now + _HANDSHAKE_TRIPS * net.delay_s()
            self.ends[dial.connection] = End(peer, peer.node, route, ready_at)
            peer.ends[route] = End(self, self.node, dial.connection, ready_at)
            net.observer.dialled(self, peer)
        else:
            net.observer.dialled(self, None)

    def _admits(self, caller: "Host") -> bool:
        net, key = self.net, caller.identity.certificate.link_key
        if not (self.node and net.reaches(self, caller) and net.reaches(caller, self)):
            return False
        return self.node.links.limits.allows_connection(key, len(self.ends), net.now)

    def _transmit(self, connection: Connection, payload: bytes) -> None:
        net, end = self.net, self.ends.get(connection)
        if end is None:
            if isinstance(connection, bytes):
                self.later(net.now, self.handle, Closed(connection))
            return
        peer, carried = end.peer, net.carry(self, end.peer, payload)
        if carried is None:
            return
        if peer.node is not end.peer_node or end.their_connection not in peer.ends:
            if net.reports_closed:
                self.later(net.now, self.handle, Closed(connection))
            return
        key = self.identity.certificate.link_key
        event = Received(end.their_connection, key, self.address.host, carried)
        end.busy_until = max(end.busy_until, net.now + net.delay_s())
        end.busy_until += len(carried) / self.bytes_per_s
        for lateness_s in net.lateness_s():
            peer.later(end.busy_until + lateness_s, peer.handle, event)
