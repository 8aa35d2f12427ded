"""An operator's computer, joined to the grid for as long as a command runs."""

import json
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from pathlib import Path
from random import Random

import structlog
import trio

from p2pgrid.agent import enrolment, keys, paths, revocations
from p2pgrid.agent.config import NodeConfig
from p2pgrid.agent.driver import Driver
from p2pgrid.files import toml
from p2pgrid.model.errors import UserError
from p2pgrid.model.settings import GridSettings
from p2pgrid.net import control
from p2pgrid.net.control import Document, NotAnsweringError
from p2pgrid.net.transport import Transport
from p2pgrid.protocol.events import Enquire, Leave
from p2pgrid.protocol.identity import Identity, Revocation, sign, signing_key_of
from p2pgrid.protocol.node import Peer, Profile

_JOIN_PROBES = 6


def _profile(folder: Path) -> Profile:
    """From an operator's folder, or a grid's, whose authority signs a pass for the occasion."""
    if (folder / paths.AUTHORITY).exists():
        authority = keys.read_authority(folder)
        identity = Identity.issue(authority, "(operator)", "", "operator", os.urandom(64))
        seeds = [node.seed for node in enrolment.enrolled(folder) if node.is_dialable]
    else:
        identity = keys.read_identity(paths.check_node_folder(folder))
        seeds = toml.load(folder / paths.NODE_CONFIG, NodeConfig).seeds
        if identity.certificate.role != "operator":
            raise UserError(
                f"--node needs a grid's folder or an operator's, and {folder} is neither"
            )
    settings = toml.load(folder / paths.GRID_SETTINGS, GridSettings)
    revoked = revocations.read(folder, identity.authority_key)
    return Profile(identity, settings, [seed.contact for seed in seeds], revocations=revoked)


class Session:
    """The grid runs on a thread of its own, so that commands can stay ordinary functions."""

    def __init__(self, driver: Driver[Peer], token: trio.lowlevel.TrioToken) -> None:
        self._driver = driver
        self._token = token

    def names(self) -> dict[str, bool]:
        """Each node that the grid knows and has not shut out, and whether it is live."""
        members = self._driver.node.members
        return trio.from_thread.run_sync(
            lambda: {
                name: member.is_live
                for name, member in sorted(members.by_name.items())
                if member.role != "operator" and not members.is_revoked(member)
            },
            trio_token=self._token,
        )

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


@contextmanager
def session(folder: Path) -> Iterator[Session]:
    profile = _profile(folder)
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    joined: Future[Session] = Future()
    finished = threading.Event()

    async def attend() -> None:
        with closing(Transport(profile.identity, None)) as transport:
            driver = Driver(Peer(profile, trio.current_time(), Random()), transport)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(transport.serve)
                nursery.start_soon(driver.run)
                with trio.move_on_after(_JOIN_PROBES * profile.settings.gossip.probe_interval_s):
                    while not (driver.node.gossiper.has_joined and driver.node.links.neighbours):
                        await trio.sleep(0.005)
                    joined.set_result(Session(driver, trio.lowlevel.current_trio_token()))
                if joined.done():
                    await trio.to_thread.run_sync(finished.wait)
                driver.handle(Leave())
                nursery.cancel_scope.cancel()

    def run() -> None:
        try:
            trio.run(attend)
        finally:
            if not joined.done():
                joined.set_exception(NotAnsweringError(f"no node of the grid in {folder} answered"))

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield joined.result()
    finally:
        finished.set()
        thread.join(2)


def revoke(grid: Path, name: str) -> Document:
    """Records the revocation, pushes it, and reports which nodes have it on their disks."""
    authority = keys.read_authority(grid)
    folder = next((f for f in paths.node_folders(grid) if f.name == name), None)
    if folder is None:
        raise UserError(f"{grid} has no node named {name}: its folder in {paths.NODES} is needed")
    link_key = keys.read_identity(folder).certificate.link_key
    revoked = revocations.read(grid, signing_key_of(authority))
    if link_key not in revocations.keys_of(revoked):
        revoked.append(sign(Revocation(name, link_key), authority))
    for place in (grid, *paths.node_folders(grid)):
        revocations.write(place, revoked)
    others = {node.certificate.name for node in enrolment.enrolled(grid) if node.is_a_node}
    confirmed: set[str] = set()
    try:
        with session(grid) as operator:
            for pause_s in (0.1, 1, 2):
                if asking := [
                    n for n, is_live in operator.names().items() if is_live and n not in confirmed
                ]:
                    time.sleep(pause_s)
                    replies = {node: operator.submit(node, "revoked") for node in asking}
                    for node, reply in replies.items():
                        if link_key.hex() in json.loads(reply.result() or "{}").get("keys", []):
                            confirmed.add(node)
    except NotAnsweringError:
        pass
    return {"name": name, "confirmed": sorted(confirmed), "unconfirmed": sorted(others - confirmed)}
