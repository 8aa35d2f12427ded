"""One node's whole protocol: events in, actions out."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

from p2pgrid.model.errors import MalformedError
from p2pgrid.model.nodes import Address, Position
from p2pgrid.model.rows import Ints
from p2pgrid.model.settings import GridSettings
from p2pgrid.protocol import messages as wire
from p2pgrid.protocol.agenda import Action, Agenda, Connection, Work
from p2pgrid.protocol.delivery import Courier, Intake
from p2pgrid.protocol.gossip import Gossiper
from p2pgrid.protocol.identity import Identity
from p2pgrid.protocol.links import Contact, Links
from p2pgrid.protocol.members import Member, Members
from p2pgrid.protocol.nearby import Findings, Nearby
from p2pgrid.protocol.paper import Paper
from p2pgrid.protocol.probes import Prober
from p2pgrid.protocol.results import Basis
from p2pgrid.protocol.stores import SpoolStore, WarehouseStore
from p2pgrid.protocol.waves import Waves
from p2pgrid.protocol.windows import Surroundings

_DIALLED_LINKS = 4


class Received(NamedTuple):
    connection: Connection
    link_key: bytes
    host: str
    payload: bytes


class Refused(NamedTuple):
    """The transport threw something away before it became a message."""

    reason: str
    host: str
    detail: str


class Closed(NamedTuple):
    connection: Connection


class Done(NamedTuple):
    work: Work
    outcome: Any


class Sampled(NamedTuple):
    """Readings with these times are now in the spool."""

    times_us: Ints


class DataTime(NamedTuple):
    """Every reading from before this time has been reported as `Sampled`."""

    clock_us: int


class Ask(NamedTuple):
    near: Position
    within_m: float
    span_us: int
    then: Callable[[Findings], None]


class Wake:
    pass


class Leave:
    pass


Event = Received | Refused | Closed | Done | Sampled | DataTime | Ask | Wake | Leave


@dataclass(frozen=True)
class Profile:
    identity: Identity
    settings: GridSettings
    # Where peers can dial us. A wildcard host is replaced by the one that they see.
    address: Address | None
    position: Position | None
    has_sensors: bool
    seeds: list[Contact]


class Node:
    def __init__(
        self,
        profile: Profile,
        spool: SpoolStore,
        warehouse: WarehouseStore | None,
        now: float,
        rng: Random,
    ) -> None:
        settings, identity, address = profile.settings, profile.identity, profile.address
        interval_s = settings.gossip.probe_interval_s
        port_to_publish = address.port if address and address.is_wildcard else None
        record = wire.Record(
            identity.signed_certificate,
            run=rng.randbytes(8),
            incarnation=0,
            left=False,
            address=str(address) if address and not address.is_wildcard else None,
            position=profile.position,
            basis=Basis.of(settings).digest,
            has_sensors=profile.has_sensors,
        )
        self._agenda = agenda = Agenda(now, rng)
        self.members = members = Members(agenda, identity, record, interval_s)
        wanted = max(_DIALLED_LINKS, settings.clouds.iens)
        self.links = links = Links(
            agenda, members, profile.seeds, wanted, interval_s, port_to_publish
        )
        links.on_message = self._dispatch
        self._gossiper = Gossiper(agenda, members, links, interval_s)
        self.prober = Prober(agenda, members, links, self._gossiper, interval_s)
        gather_s = settings.gossip.delivery_interval_s
        self.courier = Courier(agenda, members, links, spool, gather_s, interval_s)
        self._intake = Intake(agenda, links, warehouse) if warehouse else None
        around = Surroundings(
            agenda, members, links, self._gossiper, spool, settings, self.courier.nudge
        )
        self.clouds = Paper(around) if settings.clouds.method == "paper" else Waves(around)
        self._nearby = Nearby(agenda, members, links, spool, identity.signing_secret, interval_s)

    @property
    def wake_at(self) -> float:
        """When the driver should send `Wake`. It can change with every event."""
        return self._agenda.wake_at

    def handle(self, now: float, event: Event) -> list[Action]:
        self._agenda.now = now
        match event:
            case Received():
                self.links.receive(*event)
            case Refused():
                self.links.drop(*event)
            case Closed(connection):
                self.links.closed(connection)
            case Done(work, outcome):
                work.then(outcome)
            case Sampled(times_us):
                self.clouds.sampled(times_us)
                self.courier.nudge()
            case DataTime(clock_us):
                self.clouds.set_clock(clock_us)
            case Ask():
                self._nearby.ask(*event)
            case Wake():
                self._agenda.fire_timers()
            case Leave():
                self._gossiper.leave()
        return self._agenda.take_actions()

    def _dispatch(self, sender: Member, message: wire.Message) -> None:
        match message:
            case wire.Exchange() | wire.Poll() | wire.Descriptions():
                self.clouds.receive(sender, message)
            case wire.Ping() | wire.Ack() | wire.PingRequest() | wire.Nack():
                self.prober.receive(sender, message)
            case wire.Gossip() | wire.Roster():
                self._gossiper.receive(sender, message)
            case wire.Receipt() | wire.Ledger():
                self.courier.receive(sender, message)
            case wire.Delivery() | wire.Audit() if self._intake:
                self._intake.receive(sender, message)
            case wire.Question() | wire.Answer():
                self._nearby.receive(sender, message)
            case _:
                raise MalformedError(f"a {type(message).__name__} has no place here")
