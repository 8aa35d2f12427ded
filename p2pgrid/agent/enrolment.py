"""Making a grid's folder, and a folder for each of its nodes."""

import os
import random
import shutil
import socket
import unicodedata
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from p2pgrid.agent import keys, paths, revocations
from p2pgrid.agent.config import NOWHERE, NodeConfig, Seed
from p2pgrid.agent.sites import Site
from p2pgrid.files import toml
from p2pgrid.files.atomic import replacing, write_durably
from p2pgrid.model.errors import UserError
from p2pgrid.model.nodes import MAX_NAME_CHARS, Address, Role, folder_safe
from p2pgrid.model.settings import CloudSettings, GridSettings
from p2pgrid.protocol.identity import Certificate, Identity, signing_key_of
from p2pgrid.sensors.config import Nmea, Particles
from p2pgrid.warehouse.location import locate, public_name

DEFAULT_SETTINGS = GridSettings(clouds=CloudSettings(features=["no2", "pm25", "pm10"]))
SHARED_WAREHOUSE = f"../../{paths.WAREHOUSE}"
_MAX_SEEDS = 8
# Below the ports that the system hands to outgoing connections.
_PORTS = range(20_000, 32_000)


class Enrolled(NamedTuple):
    folder: Path
    certificate: Certificate
    config: NodeConfig

    @property
    def is_a_node(self) -> bool:
        return self.certificate.role != "operator"

    @property
    def is_dialable(self) -> bool:
        return self.config.listen_address is not None

    @property
    def stays_on_loopback(self) -> bool:
        """Whether it could meet no other device."""
        addresses = [self.config.listen_address, *(s.contact.address for s in self.config.seeds)]
        return all(address is None or address.is_loopback for address in addresses)

    @property
    def address(self) -> Address:
        listen = Address.parse(self.config.advertise or self.config.listen)
        return listen._replace(host="127.0.0.1") if listen.is_wildcard else listen

    @property
    def seed(self) -> Seed:
        return Seed(address=str(self.address), key=self.certificate.link_key.hex())


def create_grid(grid: Path) -> None:
    if grid.exists() and (not grid.is_dir() or any(grid.iterdir())):
        is_grid = (grid / paths.AUTHORITY).exists()
        raise UserError(f"{grid} {'is already a grid' if is_grid else 'is not an empty folder'}")
    (grid / paths.NODES).mkdir(parents=True)
    (grid / paths.GRID_SETTINGS).write_text(toml.render(DEFAULT_SETTINGS), encoding="utf-8")
    keys.create_authority(grid)


def write_node(grid: Path, name: str, station: str, role: Role, config: NodeConfig) -> Enrolled:
    """Gives the node its keys if it has none yet, its config, and the grid's settings."""
    folder = grid / paths.NODES / name
    if folder.exists():
        _write_settings(grid, folder, config)
        return Enrolled(folder, keys.read_identity(folder).certificate, config)
    identity = Identity.issue(keys.read_authority(grid), name, station, role, os.urandom(64))
    _create_folder(grid, folder, identity, config)
    return Enrolled(folder, identity.certificate, config)


def _create_folder(grid: Path, folder: Path, identity: Identity, config: NodeConfig) -> None:
    with replacing(folder) as draft:
        draft.mkdir(mode=0o700)
        keys.write_identity(draft, identity)
        _write_settings(grid, draft, config)


def _write_settings(grid: Path, folder: Path, config: NodeConfig) -> None:
    (folder / paths.NODE_CONFIG).write_text(toml.render(config), encoding="utf-8")
    for shared in (paths.GRID_SETTINGS, paths.REVOKED):
        if (grid / shared).exists():
            shutil.copyfile(grid / shared, folder / shared)


def copy_settings(grid: Path, folders: Iterable[Path]) -> list[Path]:
    """To those in which no node has run, which it returns. One that has run takes only a push."""
    toml.load(grid / paths.GRID_SETTINGS, GridSettings)
    text = (grid / paths.GRID_SETTINGS).read_bytes()
    unused = [folder for folder in folders if not (folder / paths.SPOOL).exists()]
    for path in (folder / paths.GRID_SETTINGS for folder in unused):
        if not path.exists() or path.read_bytes() != text:
            write_durably(path, text)
    return unused


def read_node(folder: Path) -> Enrolled:
    certificate = keys.read_identity(folder).certificate
    return Enrolled(folder, certificate, toml.load(folder / paths.NODE_CONFIG, NodeConfig))


def enrolled(grid: Path) -> list[Enrolled]:
    """Those that have not been revoked."""
    revoked = revocations.keys_of(revocations.read(grid, signing_key_of(keys.read_authority(grid))))
    nodes = map(read_node, paths.node_folders(grid))
    return [node for node in nodes if node.certificate.link_key not in revoked]


def enrol(grid: Path, name: str, *details: Any, **more: Any) -> Enrolled:
    """Takes the fields of a `Site`."""
    return enrol_all(grid, [Site(name, *details, **more)])[0]


def enrol_all(
    grid: Path, sites: Sequence[Site], then: Callable[[Enrolled, ExitStack], None] | None = None
) -> list[Enrolled]:
    """All of them or none. Those that others will dial are enrolled first, whatever the order.

    `then` is called on each new folder, and adds to the stack what would undo its own work.
    """
    others = _Others(enrolled(grid))
    toml.load(grid / paths.GRID_SETTINGS, GridSettings)
    authority, planned = keys.read_authority(grid), []
    taken = {spelling(entry.name) for entry in (grid / paths.NODES).iterdir()}
    for site in sorted(sites, key=lambda s: (not s.address, s.role != "gateway", s.only_dials)):
        with site.blamed():
            check_name(site.name, taken)
            config = _configure(site, others)
        taken.add(spelling(site.name))
        station = site.station or site.name
        identity = Identity.issue(authority, site.name, station, site.role, os.urandom(64))
        node = Enrolled(grid / paths.NODES / site.name, identity.certificate, config)
        planned.append((node, identity))
        others.add(node)
    with ExitStack() as undo:
        for node, identity in planned:
            _create_folder(grid, node.folder, identity, node.config)
            undo.callback(shutil.rmtree, node.folder)
            if then:
                then(node, undo)
        undo.pop_all()
    return [node for node, _ in planned]


def check_name(name: str, taken: Container[str]) -> None:
    """`taken` has the `spelling` of each name in use."""
    if name != folder_safe(name):
        raise UserError(
            f"{name[:80]!r} cannot name a node: use up to {MAX_NAME_CHARS} printable "
            "characters, with no slash, and no dot or space at either end"
        )
    if spelling(name) in taken:
        raise UserError(f"the grid already has a node named {name}")


def spelling(name: str) -> str:
    """Equal for names that some file systems would take for one folder."""
    return unicodedata.normalize("NFC", name).casefold()


def not_yet_enrolled(grid: Path, sites: Sequence[Site]) -> list[Site]:
    """So that a list can grow. A name that is used again for another place is refused."""
    folders = {folder.name: folder for folder in paths.node_folders(grid)}
    for site in (site for site in sites if site.name in folders):
        node = read_node(folders[site.name])
        if site.role != node.certificate.role or site.position not in (None, node.config.position):
            with site.blamed():
                raise UserError(
                    f"{grid} already has a node named {site.name}, in another role or position"
                )
    return [site for site in sites if site.name not in folders]


class _Others:
    """What a new node's config depends on, kept up as a list of thousands is enrolled."""

    def __init__(self, nodes: Iterable[Enrolled]) -> None:
        self.first_gateway: Enrolled | None = None
        self.by_name: dict[str, Enrolled] = {}
        self.by_address: dict[Address, Enrolled] = {}
        self.ports: set[int] = set()
        # The usual seeds, gateways first: of all that listen, and of those beyond loopback.
        self.seeds: list[Enrolled] = []
        self.network_seeds: list[Enrolled] = []
        for node in nodes:
            self.add(node)

    def add(self, node: Enrolled) -> None:
        if node.certificate.role == "gateway":
            self.first_gateway = self.first_gateway or node
        if listen := node.config.listen_address:
            self.by_name[node.certificate.name] = self.by_address[node.address] = node
            self.ports.add(listen.port)
            self.seeds = _best([*self.seeds, node])
            if not node.address.is_loopback:
                self.network_seeds = _best([*self.network_seeds, node])


def _best(seeds: list[Enrolled]) -> list[Enrolled]:
    return sorted(seeds, key=lambda node: node.certificate.role != "gateway")[:_MAX_SEEDS]


def _configure(site: Site, others: _Others) -> NodeConfig:
    role, address, sensors, warehouse = site.role, site.address, site.sensors, site.warehouse
    if address and (address.is_wildcard or not address.port):
        raise UserError(f"peers cannot dial {address}: give the device's own name or address")
    # A grid stays on loopback, closed to the network, until a node is given an address on it.
    is_local = address.is_loopback if address else not others.network_seeds
    if site.only_dials and (address or not others.seeds):
        kind = {"operator": "an operator", "mobile": "a mobile node"}.get(role, "a node behind NAT")
        raise UserError(
            f"{kind} only dials out: it takes no address, and needs a static node or a gateway "
            "that listens to be enrolled first"
        )
    if address and (twin := others.by_address.get(address)):
        raise UserError(f"{twin.certificate.name} already has the address {address}")
    if sensors and role == "operator":
        raise UserError("an operator takes no --sensor")
    ports = [sensor.port for sensor in sensors if isinstance(sensor, Particles | Nmea)]
    if shared := next((port for port in ports if ports.count(port) > 1), None):
        raise UserError(f"two sensors would share {shared}: give each its own, as DRIVER:PORT")
    if warehouse and role != "gateway":
        raise UserError("only a gateway takes --warehouse")
    listen = None
    if address is None and not site.only_dials:
        listen = Address("127.0.0.1" if is_local else "0.0.0.0", _port_outside(others.ports))
    elif address:
        every_host = "::" if address.is_ipv6 else "0.0.0.0"
        listen = address if is_local else address._replace(host=every_host)
    if unknown := [name for name in site.seed_names or () if name not in others.by_name]:
        raise UserError(f"the seed {unknown[0]} is not a static node or a gateway of this grid")
    usual_seeds = others.seeds if is_local else others.network_seeds
    seeds = [others.by_name[name] for name in site.seed_names or ()] or usual_seeds
    if role == "gateway":
        warehouse = _warehouse(others.first_gateway, warehouse, is_local)
    return NodeConfig(
        listen=str(listen or NOWHERE),
        advertise=str(address) if address and not is_local else None,
        position=site.position,
        warehouse=warehouse or paths.WAREHOUSE,
        metered=site.is_metered,
        minute_means=site.sends_minute_means,
        sensors=list(sensors),
        seeds=[node.seed for node in seeds],
    )


def _warehouse(first: Enrolled | None, given: str | None, is_local: bool) -> str:
    """A later gateway gets the first one's, if it can share that."""
    wanted = locate(given, Path.cwd()) if given else None
    if first is None:
        return str(wanted or (SHARED_WAREHOUSE if is_local else paths.WAREHOUSE))
    theirs = locate(first.config.warehouse, first.folder)
    if isinstance(theirs, str) and not isinstance(wanted, Path):
        return wanted or theirs  # Another URL may name the same server. If not, `status` says so.
    if (
        is_local
        and first.stays_on_loopback
        and public_name(wanted or theirs) == public_name(theirs)
    ):
        is_shared = first.config.warehouse == SHARED_WAREHOUSE
        return SHARED_WAREHOUSE if is_shared else public_name(theirs)
    raise UserError(
        f"{first.certificate.name} already writes to {public_name(theirs)}, and a second warehouse "
        "would split the readings. Gateways on several machines need one postgresql:// URL"
    )


def free_port(others: list[Enrolled]) -> int:
    return _port_outside(_Others(others).ports)


def _port_outside(taken: set[int]) -> int:
    for port in (random.choice(_PORTS) for _ in _PORTS):
        with socket.socket() as trial:
            try:
                trial.bind(("127.0.0.1", port))
            except OSError:
                continue
        if port not in taken:
            return port
    raise UserError("found no free port: give one with --address")
