"""Every device that an operator can know of: from the folder, the members and the warehouse.

The folder may be an older copy, so the grid can know devices, orders and revocations that it lacks.
"""

from dataclasses import dataclass
from pathlib import Path

from p2pgrid.agent import books, enrolment, keys, paths, revocations
from p2pgrid.agent.enrolment import Enrolled
from p2pgrid.fleet.operator import Session, UnreachedError
from p2pgrid.model.deployments import Timeline
from p2pgrid.model.errors import UserError
from p2pgrid.model.nodes import Position
from p2pgrid.net.control import Document
from p2pgrid.protocol.identity import Certificate
from p2pgrid.protocol.node import Peer


@dataclass
class Device:
    name: str
    link_key: bytes
    # Empty if only a deployment tells of it.
    role: str
    home: str
    enrolled: Enrolled | None = None
    # As a member, if the grid has met it since its nodes last started.
    state: str | None = None
    position: Position | None = None
    # Its entry in the warehouse's roll.
    recalled: Document | None = None
    is_revoked: bool = False

    @property
    def is_live(self) -> bool:
        return self.state in ("alive", "suspect") and not self.is_revoked

    def hidden(self, position: Position | None) -> Position | None:
        """As coarse as its host has asked, since every node holds every deployment."""
        return position and position.snapped(self.enrolled.config.snap_m if self.enrolled else 0)


class Census:
    def __init__(self, folder: Path, session: Session | UnreachedError | None = None) -> None:
        self.folder = folder
        self.session = session if isinstance(session, Session) else None
        authority_key = keys.authority_key_of(folder)
        self.book = books.read(folder, authority_key)
        self.revoked = revocations.read(folder, authority_key)
        self.devices: dict[bytes, Device] = {}
        self.has_roll = False
        for node in map(enrolment.read_node, paths.node_folders(folder)):
            device = self._certified(node.certificate)
            device.enrolled = node
            device.position = device.hidden(node.config.position)
        if self.session:
            self.session.look(self._take_from)
            for entry in self.rolls()[:1]:
                self.take_roll(entry)
        for one, _, _ in self.book.deployments():
            self._device(one.node, one.link_key, "", one.home)
        for link_key in revocations.keys_of(self.revoked) & self.devices.keys():
            self.devices[link_key].is_revoked = True

    def _device(self, name: str, link_key: bytes, role: str, home: str) -> Device:
        return self.devices.setdefault(link_key, Device(name, link_key, role, home))

    def _certified(self, node: Certificate) -> Device:
        return self._device(node.name, node.link_key, node.role, node.station)

    def _take_from(self, peer: Peer) -> None:
        self.revoked = list(peer.members.revoked.values())
        for signed in peer.orders.book.signed:
            self.book.take(signed)
        # The healthiest run of a device comes last, and stands.
        for member in sorted(
            peer.members.by_run.values(), key=lambda m: (-min(m.state, 2), m.since)
        ):
            if member.role != "operator":
                device = self._certified(member.certificate)
                device.state = member.state.name.lower()
                device.position = device.position or member.record.position

    def rolls(self) -> list[Document]:
        """From each live gateway whose warehouse answers."""
        gateways = [d.name for d in self.nodes if d.role == "gateway" and d.is_live]
        return list(self.session.ask_each(gateways, "roll").values()) if self.session else []

    def take_roll(self, roll: Document) -> None:
        self.has_roll = True
        for entry in roll["entries"]:
            link_key = bytes.fromhex(entry["link_key"])
            self._device(entry["name"], link_key, entry["role"], entry["home"]).recalled = entry

    @property
    def nodes(self) -> list[Device]:
        found = (device for device in self.devices.values() if device.role != "operator")
        return sorted(found, key=lambda device: (device.name, device.is_revoked))

    @property
    def in_service(self) -> list[Device]:
        return [device for device in self.nodes if not device.is_revoked]

    def named(self, name: str) -> Device:
        """Of those that have had the name, the one that is not revoked. A key will do too."""
        devices = self.devices.values()
        found = [device for device in devices if device.name == name] or [
            device
            for device in devices
            if len(name) >= 8 and device.link_key.hex().startswith(name)
        ]
        if not found:
            unasked = "" if self.session else ", and the grid did not answer"
            raise UserError(f"{self.folder} has no node named {name}{unasked}")
        serving = [device for device in found if not device.is_revoked]
        if len(serving) > 1:
            starts = " or ".join(device.link_key.hex()[:8] for device in serving)
            raise UserError(f"{len(serving)} devices are named {name}: give one's key, {starts}")
        return (serving or found)[0]

    def node_named(self, name: str) -> Device:
        if (device := self.named(name)).role == "operator":
            raise UserError(f"{name} is an operator, which has no station")
        return device

    def position_of(self, station: str) -> Position | None:
        dated = sorted(self.book.deployments(), key=lambda one: one.stamp_us, reverse=True)
        given = [d.position for d, _, _ in dated if d.station == station and not d.is_cancelled]
        homes = [node.position for node in self.nodes if node.home == station]
        return next(filter(None, [*given, *homes]), None)

    def state_of(self, device: Device, *, has_answered: bool, is_foreign: bool) -> str:
        if device.is_revoked:
            return "revoked"
        if has_answered:
            return "alive"
        if is_foreign:
            return "other protocol"
        if device.state:
            return "no answer" if device.is_live else device.state
        if device.recalled:
            return "away"
        return "never seen" if self.has_roll else "unknown"

    def timeline(self, device: Device) -> Timeline:
        return self.book.timeline(device.link_key, device.home)
