"""An operator's computer, joined to the grid for as long as a command runs."""

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from random import Random
from typing import TypeVar

import trio

from p2pgrid.agent import books, enrolment, keys, paths, revocations
from p2pgrid.agent.config import NodeConfig, Seed
from p2pgrid.agent.driver import Driver
from p2pgrid.files import toml
from p2pgrid.model.errors import UserError
from p2pgrid.model.settings import GridSettings
from p2pgrid.net import control
from p2pgrid.net.control import Document, NotAnsweringError
from p2pgrid.net.knock import knock
from p2pgrid.net.transport import Transport
from p2pgrid.protocol.events import Enquire, Issue, Leave
from p2pgrid.protocol.identity import Identity, Signed
from p2pgrid.protocol.links import Foreign
from p2pgrid.protocol.messages import PROTOCOL_VERSION
from p2pgrid.protocol.node import Peer, Profile

T = TypeVar("T")
_JOIN_PROBES = 6
_LEAST_JOIN_S = 2
# As many as a session dials before it gives up.
_DOORS_TRIED = 4 * _JOIN_PROBES


class UnreachedError(NotAnsweringError):
    def __init__(self, folder: Path, foreign: dict[bytes, Foreign]) -> None:
        others = "".join(
            f". {peer.address} speaks protocol {peer.version}, and this p2pgrid {PROTOCOL_VERSION}"
            for peer in list(foreign.values())[:1]
        )
        super().__init__(f"no node of the grid in {folder} answered{others}")
        self.foreign = foreign


def ways_in(nodes: list[enrolment.Enrolled]) -> list[Seed]:
    """The likeliest first. Most nodes may listen behind NAT, where nobody can dial them."""
    dialable = [node for node in nodes if node.is_dialable]
    gateways = [node.seed for node in dialable if node.certificate.role == "gateway"]
    # These still lead to a gateway whose own address has just been edited.
    used = Counter(seed for node in nodes for seed in node.config.seeds)
    ranked = [*gateways, *(seed for seed, _ in used.most_common()), *(n.seed for n in dialable)]
    return list(dict.fromkeys(ranked))


def _visitor(grid: Path) -> Identity:
    """A pass that the authority signs for the occasion."""
    return Identity.issue(keys.read_authority(grid), "(operator)", "", "operator", os.urandom(64))


def fault_of(grid: Path, seeds: list[Seed]) -> str | None:
    """None if any of them answers. Unlike a session, this does not wait for one that is stopped."""
    try_door = partial(knock, _visitor(grid))
    doors = [seed.contact for seed in seeds[:_DOORS_TRIED]]
    fault = try_door(doors[0]) if doors else "no node of the grid accepts connections"
    with ThreadPoolExecutor(_DOORS_TRIED) as pool:
        return fault if fault and all(pool.map(try_door, doors[1:])) else None


def _profile(folder: Path) -> Profile:
    """From an operator's folder or a grid's."""
    if (folder / paths.AUTHORITY).exists():
        identity, seeds = _visitor(folder), ways_in(enrolment.enrolled(folder))
    else:
        identity = keys.read_identity(paths.check_node_folder(folder))
        seeds = toml.load(folder / paths.NODE_CONFIG, NodeConfig).seeds
        if identity.certificate.role != "operator":
            raise UserError(f"this needs a grid's folder or an operator's, and {folder} is neither")
    return Profile(
        identity,
        toml.load(folder / paths.GRID_SETTINGS, GridSettings),
        [seed.contact for seed in seeds],
        revocations=revocations.read(folder, identity.authority_key),
        book=books.read(folder, identity.authority_key),
    )


class Session:
    """The grid runs on a thread of its own, so that commands can stay ordinary functions."""

    def __init__(self, driver: Driver[Peer], token: trio.lowlevel.TrioToken) -> None:
        self._driver = driver
        self._token = token

    def look(self, at: Callable[[Peer], T]) -> T:
        return trio.from_thread.run_sync(at, self._driver.node, trio_token=self._token)

    def names(self) -> dict[str, bool]:
        """Each node that the grid knows and has not shut out, and whether it is live."""
        return self.look(
            lambda peer: {
                name: member.is_live
                for name, member in sorted(peer.members.by_name.items())
                if member.role != "operator" and not peer.members.is_revoked(member)
            }
        )

    def live(self) -> list[str]:
        return [name for name, is_live in self.names().items() if is_live]

    def issue(self, orders: list[Signed], revoked: Iterable[Signed] = ()) -> None:
        self.look(lambda _: self._driver.handle(Issue(orders, list(revoked))))

    def revocations(self) -> list[Signed]:
        """Our own, and those that the grid has told us of."""
        return self.look(lambda peer: list(peer.members.revoked.values()))

    def submit(self, name: str, command: str, **arguments: object) -> "Future[bytes | None]":
        reply: Future[bytes | None] = Future()
        enquiry = Enquire(name, control.request(command, arguments), reply.set_result)
        self._token.run_sync_soon(self._driver.handle, enquiry)
        return reply

    def ask(self, name: str, command: str, **arguments: object) -> Document:
        if name not in self.names():
            raise UserError(f"the grid knows no node named {name}")
        reply = self.submit(name, command, **arguments).result()
        if reply is None:
            raise NotAnsweringError(f"{name} did not answer: it is down, or cut off from the grid")
        return control.understand(reply)

    def ask_each(self, names: Iterable[str], command: str) -> dict[str, Document]:
        """All at once. Those that give no answer, or an error, are left out."""
        answers = {}
        for name, reply in {name: self.submit(name, command) for name in names}.items():
            with suppress(UserError, ValueError, TypeError):
                answers[name] = control.understand(reply.result() or b"")
        return answers


def _learn(folder: Path, peer: Peer) -> None:
    """A folder that was put back to an older copy must not forget these for good.

    Settings are left to `config pull`, since the folder's files must change along with them.
    """
    book = peer.orders.book
    known = revocations.read(folder, book.authority_key)
    with suppress(OSError):  # Looking needs no right to write.
        if news := peer.members.revoked.keys() - revocations.keys_of(known):
            revocations.write(folder, [*known, *(peer.members.revoked[key] for key in news)])
        deployments = [book.held[dated.deployment.subject].signed for dated in book.deployments()]
        books.add(folder, book.authority_key, deployments)


@contextmanager
def session(folder: Path) -> Iterator[Session]:
    profile = _profile(folder)
    joined: Future[Session] = Future()
    finished = threading.Event()
    patience_s = max(_JOIN_PROBES * profile.settings.gossip.probe_interval_s, _LEAST_JOIN_S)

    async def attend() -> None:
        with closing(Transport(profile.identity, None)) as transport:
            peer = Peer(profile, trio.current_time(), Random())
            driver = Driver(peer, transport, is_quiet=True)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(transport.serve)
                nursery.start_soon(driver.run)
                with trio.move_on_after(patience_s):
                    while not (peer.gossiper.has_joined and peer.orders.compared_with):
                        await trio.sleep(0.005)
                    _learn(folder, peer)
                    joined.set_result(Session(driver, trio.lowlevel.current_trio_token()))
                if joined.done():
                    await trio.to_thread.run_sync(finished.wait)
                else:
                    joined.set_exception(UnreachedError(folder, peer.links.foreign))
                driver.handle(Leave())
                nursery.cancel_scope.cancel()

    def run() -> None:
        try:
            trio.run(attend)
        finally:
            if not joined.done():
                joined.set_exception(UnreachedError(folder, {}))

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield joined.result()
    finally:
        finished.set()
        thread.join(2)


@contextmanager
def learning_revocations(grid: Path) -> Iterator[Session | None]:
    """Joins if any node answers, and on leaving gives every folder the revocations of the grid."""
    with ExitStack() as stack:
        joined = None
        with suppress(UserError):  # Nobody answered after all, or a node's settings are unreadable.
            if not fault_of(grid, ways_in(enrolment.enrolled(grid))):
                joined = stack.enter_context(session(grid))
        yield joined
        if joined:
            revocations.add_to_all(grid, joined.revocations())


@contextmanager
def attempt(folder: Path) -> Iterator[Session | UnreachedError]:
    """For what is worth doing even with the grid out of reach."""
    with ExitStack() as stack:
        outcome: Session | UnreachedError
        try:
            outcome = stack.enter_context(session(folder))
        except UnreachedError as error:
            outcome = error
        yield outcome
