"""One node's whole protocol: events in, actions out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import NamedTuple

from p2pgrid.model.errors import MalformedError
from p2pgrid.model.nodes import Address, Position
from p2pgrid.model.settings import GridSettings
from p2pgrid.protocol import events
from p2pgrid.protocol import messages as wire
from p2pgrid.protocol.agenda import Action, Agenda, Report
from p2pgrid.protocol.alerts import Alerts
from p2pgrid.protocol.clock import PeerClock
from p2pgrid.protocol.courier import Courier
from p2pgrid.protocol.editions import Editions
from p2pgrid.protocol.gossip import Gossiper
from p2pgrid.protocol.herald import Call
from p2pgrid.protocol.identity import Identity, Signed
from p2pgrid.protocol.intake import Intake
from p2pgrid.protocol.links import Contact, Links
from p2pgrid.protocol.members import METERED_SLOWDOWN, Member, Members, RecordCheck, check_record
from p2pgrid.protocol.mobile import Guest, Host, upload_interval_s
from p2pgrid.protocol.nearby import Nearby
from p2pgrid.protocol.operator import Enquirer
from p2pgrid.protocol.orders import Book, Orders
from p2pgrid.protocol.overlay import Overlay
from p2pgrid.protocol.paper import Paper
from p2pgrid.protocol.probes import Prober
from p2pgrid.protocol.reach import Prover
from p2pgrid.protocol.results import Basis
from p2pgrid.protocol.routes import Router
from p2pgrid.protocol.stores import SpoolStore, WarehouseStore
from p2pgrid.protocol.uplink import Uplink
from p2pgrid.protocol.waves import Waves
from p2pgrid.protocol.windows import Surroundings

# Less than this is a GPS wandering, which not every node need hear of.
_MOVED_M = 150
_DIALLED_LINKS = 4
_DIALLED_LINKS_IF_METERED = 2


@dataclass(frozen=True)
class Profile:
    identity: Identity
    settings: GridSettings
    seeds: Sequence[Contact]
    # Where peers can dial us, if anywhere. A wildcard host is replaced by the one that they see.
    address: Address | None = None
    position: Position | None = None
    has_sensors: bool = False
    is_metered: bool = False
    capacity: float = 1.0
    revocations: Sequence[Signed] = ()
    book: Book | None = None
    # A simulation shares one memoised check among all its nodes.
    check_record: RecordCheck = check_record


class Stores(NamedTuple):
    spool: SpoolStore
    warehouse: WarehouseStore | None
    keep_revocations: Callable[[list[Signed]], None]
    call_webhook: Call | None = None


class Peer:
    """A member of the grid that can reach any other. An operator's computer is only this."""

    def __init__(self, profile: Profile, now: float, rng: Random) -> None:
        settings, identity, address = profile.settings, profile.identity, profile.address
        self._interval_s = interval_s = settings.gossip.probe_interval_s
        record = wire.Record(
            identity.signed_certificate,
            run=rng.randbytes(8),
            incarnation=0,
            left=False,
            address=str(address) if address and not address.is_wildcard else None,
            position=profile.position,
            basis=Basis.of(settings).digest,
            has_sensors=profile.has_sensors,
            is_metered=profile.is_metered,
        )
        self._agenda = agenda = Agenda(now, rng)
        self.members = members = Members(agenda, identity, record, interval_s, profile.check_record)
        port_to_publish = address.port if address and address.is_wildcard else None
        self.links = links = Links(agenda, members, interval_s, port_to_publish)
        seeds = [seed for seed in profile.seeds if seed.link_key != identity.certificate.link_key]
        wanted = _DIALLED_LINKS_IF_METERED if profile.is_metered else _DIALLED_LINKS
        wanted = max(wanted, settings.clouds.iens) if members.me.is_fixed else 0
        self._overlay = Overlay(agenda, members, links, seeds, wanted, interval_s)
        self.gossiper = Gossiper(agenda, members, links, interval_s, bool(seeds))
        self.gossiper.on_joined = self._overlay.top_up
        self.gossiper.take_revocations(list(profile.revocations))
        self.orders = Orders(members, links, profile.book or Book(identity.authority_key))
        self.gossiper.on_differing = self.orders.offer
        if members.me.role == "operator":
            # It waits for a comparison of orders, so one that was lost must be asked for again.
            self.gossiper.is_unsure = lambda: not self.orders.compared_with
        self.clock = PeerClock(agenda, needs_a_peer=bool(seeds))
        self.prober = Prober(agenda, members, links, self.gossiper, self.clock, interval_s)
        self.router = Router(agenda, members, links, identity.signing_secret, interval_s)
        self._enquirer = Enquirer(agenda, members, self.router, interval_s)
        links.on_message = self.router.on_message = self._dispatch

    @property
    def wake_at(self) -> float:
        """When the driver should send `Wake`. It can change with every event."""
        return self._agenda.wake_at

    def handle(self, now: float, event: events.Event) -> list[Action]:
        self._agenda.now = now
        self._react(event)
        return self._agenda.take_actions()

    def _react(self, event: events.Event) -> None:
        match event:
            case events.Received():
                self.links.receive(*event)
            case events.Wake():
                self._agenda.fire_timers()
            case events.Done(work, outcome):
                work.then(outcome)
            case events.Refused():
                self.links.refused(*event)
            case events.Closed(connection):
                self.links.closed(connection)
            case events.OwnTime():
                self.clock.set_own(*event)
            case events.Enquire():
                self._enquirer.ask(*event)
            case events.Issue(orders, revocations):
                self.gossiper.take_revocations(revocations)
                self.orders.take(orders)
            case events.Leave():
                self.gossiper.leave()

    def _dispatch(self, sender: Member, message: wire.Message) -> None:
        match message:
            case wire.Ping() | wire.Ack() | wire.PingRequest() | wire.Nack():
                self.prober.receive(sender, message)
            case wire.Gossip() | wire.Digests() | wire.Roster():
                self.gossiper.receive(sender, message)
            case wire.Revocations(revocations):
                self.gossiper.take_revocations(revocations)
            case wire.OrdersHeld() | wire.Inventory() | wire.OrdersSent():
                self.orders.receive(sender, message)
            case wire.Seek() | wire.Relayed() | wire.Broken():
                self.router.receive(sender, message)
            case wire.Found():
                pass
            case wire.Inspected():
                self._enquirer.receive(sender, message)
            case _:
                raise MalformedError(f"a {type(message).__name__} has no place here")


class Node(Peer):
    """A static, mobile or gateway node."""

    def __init__(self, profile: Profile, stores: Stores, now: float, rng: Random) -> None:
        super().__init__(profile, now, rng)
        agenda, members, links, router = self._agenda, self.members, self.links, self.router
        settings, spool, interval_s = profile.settings, stores.spool, self._interval_s
        is_mobile = members.me.role == "mobile"
        gather_s = settings.gossip.delivery_interval_s
        if is_mobile:
            gather_s = upload_interval_s(settings, profile.is_metered)
        elif profile.is_metered:
            gather_s = max(gather_s, METERED_SLOWDOWN * interval_s)
        self.courier = Courier(agenda, members, router, self._overlay, spool, gather_s, interval_s)
        self.prover = Prover(agenda, links, self.courier, profile.seeds)
        self._answering: set[tuple[Member, int]] = set()
        self.intake = None
        if stores.warehouse:
            capacity = profile.capacity
            self.intake = Intake(
                agenda, members, router, stores.warehouse, spool, self.orders, capacity, interval_s
            )
        self._uplink = None
        self.clouds: Guest | Paper | Waves
        if is_mobile:
            self._uplink = Uplink(
                agenda, members, links, self._overlay, router, self.courier, interval_s
            )
            self.clouds = Guest(agenda, members, router, self._uplink, spool, settings)
        else:
            basics = agenda, members, links, self.gossiper, spool, settings
            around = Surroundings(*basics, self.courier.nudge, self._overlay, router)
            self.clouds = Paper(around) if settings.clouds.method == "paper" else Waves(around)
        clouds = self.clouds
        self._host = Host(
            agenda, router, spool, clouds.basis, clouds.sampled, lambda: clouds.latest
        )
        self.editions = Editions(agenda, members, links, profile.identity, clouds.basis, interval_s)
        secret = profile.identity.signing_secret
        self._nearby = Nearby(agenda, members, links, spool, secret, interval_s)
        self.alerts = None
        if settings.alerts.enabled:
            doors = spool, stores.warehouse, stores.call_webhook
            self.alerts = Alerts(agenda, members, links, router, *doors, settings)
            if self.alerts.watch:
                self.alerts.watch.on_digest = self.courier.nudge
        self.kept_revocations = list(members.revoked.values())
        self.gossiper.on_revoked = partial(self._keep_revocations, stores.keep_revocations)

    def _keep_revocations(self, keep: Callable[[list[Signed]], None]) -> None:
        revocations = list(self.members.revoked.values())
        self._agenda.warning("a node is revoked", revoked=len(revocations))

        def kept(_: None) -> None:
            self.kept_revocations = revocations

        self._agenda.work("spool", partial(keep, revocations), kept)

    def _react(self, event: events.Event) -> None:
        match event:
            case events.Sampled(times_us, position):
                self.clouds.sampled(times_us)
                self.courier.nudge()
                if self._uplink and position:
                    self._uplink.position = position
            case events.Located(position):
                known = self.members.me.record.position
                if not self._uplink and (not known or known.metres_to(position) > _MOVED_M):
                    self.members.announce(position=position)
            case events.Moved(position):
                if not self._uplink and position != self.members.me.record.position:
                    self.members.announce(position=position)
            case events.Prove():
                self.prover.prove(*event)
            case events.VitalsChanged():
                self.courier.audit_soon()
            case events.DataTime(clock_us):
                self.clouds.set_clock(clock_us)
                if self.alerts and self.alerts.watch:
                    self.alerts.watch.set_clock(clock_us)
            case events.Checked() if self.alerts:
                self.alerts.checked(*event)
            case events.Verdict() if self.alerts:
                self.alerts.judge(*event)
            case events.Mute() if self.alerts:
                self.alerts.mute(*event)
            case events.Mined(catalogue):
                self.editions.publish(catalogue)
            case events.Recalled(signed):
                self.editions.take(signed)
            case events.Ask():
                self._nearby.ask(*event)
            case _:
                super()._react(event)

    def _dispatch(self, sender: Member, message: wire.Message) -> None:
        """Each case also says which roles may send the message."""
        clouds, is_operator = self.clouds, sender.role == "operator"
        match message:
            case wire.Exchange() | wire.Poll() | wire.Descriptions() if (
                sender.is_fixed and not isinstance(clouds, Guest)
            ):
                clouds.receive(sender, message)
            case wire.Receipt() | wire.Ledger():
                self.courier.receive(sender, message)
            case wire.Delivery() | wire.Audit() if self.intake and not is_operator:
                self.intake.receive(sender, message)
            case wire.Handoff() if sender.role == "mobile" and self.members.me.clusters:
                self._host.receive(sender, message)
            case wire.Taken() if isinstance(clouds, Guest):
                clouds.receive(sender, message)
            case wire.EditionHeld() | wire.EditionSent() if not is_operator:
                self.editions.receive(sender, message)
            case wire.Question() | wire.Answer():
                self._nearby.receive(sender, message)
            case wire.Spells() | wire.Pinned() | wire.Stock() | wire.Doubt() | wire.Testimony():
                if self.alerts and not is_operator:
                    self.alerts.receive(sender, message)
            case wire.Inspect(number, request) if is_operator:
                # The operator asks again while a slow answer, such as the doctor's, is on its way.
                if (sender, number) not in self._answering:
                    self._answering.add((sender, number))
                    self._agenda.emit(Report(request, partial(self._answer, sender, number)))
            case _:
                super()._dispatch(sender, message)

    def _answer(self, operator: Member, number: int, reply: bytes) -> None:
        """An empty reply is none: the daemon was too busy."""
        self._answering.discard((operator, number))
        if reply:
            self.router.send(operator, wire.Inspected(number, reply))
