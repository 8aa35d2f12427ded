"""Backing up a grid: all that its folder holds, and the warehouse from wherever it is live."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

from p2pgrid.agent import enrolment, keys, paths, snapshots
from p2pgrid.agent.enrolment import Enrolled
from p2pgrid.files import archive, toml
from p2pgrid.fleet import folders, operator
from p2pgrid.model.errors import UserError
from p2pgrid.model.settings import GridSettings
from p2pgrid.net.control import Document
from p2pgrid.protocol.identity import signing_key_of
from p2pgrid.spool.salvage import is_damage
from p2pgrid.warehouse.location import locate, public_name

Tell = Callable[[str], None]
Progress = Callable[[str, float], None]


class _Warehouse(NamedTuple):
    # Where the gateways' settings would put it on this computer.
    path: Path
    gateways: list[Enrolled]
    # The gateway to fetch it from, unless `path` is the live one.
    remote: Enrolled | None


def back_up(
    grid: Path, out: Path, is_offline: bool, may_overwrite: bool, tell: Tell, progress: Progress
) -> Document:
    authority = keys.read_authority(grid)
    if out.resolve().is_relative_to(grid.resolve()):
        raise UserError(f"{out} is inside {grid}, and would be lost with it: write it elsewhere")
    if out.exists() and not (may_overwrite and out.is_file()):
        raise UserError(f"{out} exists: give another name, or --overwrite to replace a file")
    warehouses = list(_warehouses(grid, is_offline, tell))
    made = datetime.now(UTC).replace(microsecond=0)
    manifest = archive.Manifest(1, made, signing_key_of(authority), {})
    sources = []
    with archive.writing(out, manifest) as writer, ExitStack() as stack:
        session = None if is_offline else stack.enter_context(operator.learning_revocations(grid))
        for warehouse in warehouses:
            name = _name_in_backup(grid, warehouse)
            if gateway := warehouse.remote:
                writer.add(name, _fetch(grid, session, gateway, progress))
            else:
                progress("Copying the warehouse", 0)
                _add_warehouse(writer, name, warehouse.path)
            manifest.warehouses |= {each.folder.name: name for each in warehouse.gateways}
            source = f"{gateway.folder.name} at {gateway.address}" if gateway else warehouse.path
            sources.append({"name": name, "from": str(source)})
        stack.close()
        contents = list(folders.contents(grid, tell))
        for number, path in enumerate(contents):
            progress("Copying the folder", number / len(contents))
            if (name := path.relative_to(grid).as_posix()) not in manifest.warehouses.values():
                _add(writer, name, path, tell)
    files = sum(not name.endswith("/") for name in manifest.names)
    return {"out": str(out), "files": files, "bytes": out.stat().st_size, "warehouses": sources}


def _warehouses(grid: Path, is_offline: bool, tell: Tell) -> Iterator[_Warehouse]:
    """A file beside a copy of a gateway's folder may be an old one, so the gateway comes first."""
    by_place: dict[Path | str, list[Enrolled]] = {}
    nodes = _nodes(grid, is_offline, tell)
    for node in nodes:
        if node.certificate.role == "gateway":
            place = locate(node.config.warehouse, node.folder.absolute())
            key = public_name(place) if isinstance(place, str) else Path(os.path.normpath(place))
            by_place.setdefault(key, []).append(node)
    for place, gateways in by_place.items():
        name = gateways[0].folder.name
        if isinstance(place, str):
            tell(f"the warehouse {place} is not in this backup: save it with pg_dump")
            continue
        remote = None
        if not is_offline and not any(_is_running(gateway.folder) for gateway in gateways):
            # One that accepts no connections is reached through any other node.
            doors = ([g.seed] if g.is_dialable else operator.ways_in(nodes) for g in gateways)
            faults = [operator.fault_of(grid, seeds) for seeds in doors]
            remote = gateways[faults.index(None)] if None in faults else None
            if remote is None and not all(gateway.stays_on_loopback for gateway in gateways):
                raise UserError(
                    f"the warehouse is on {name}, but {faults[0]}. "
                    "To save only what is on this computer, add --offline"
                )
        if remote or place.exists():
            yield _Warehouse(place, gateways, remote)
        else:
            tell(f"this backup has no warehouse, since {name}'s is not on this computer")


def _nodes(grid: Path, is_offline: bool, tell: Tell) -> list[Enrolled]:
    try:
        return enrolment.enrolled(grid)
    except UserError as error:
        if not is_offline:
            raise UserError(f"{error}. Put that right, or add --offline") from error
        tell(f"no warehouse outside the folder was looked for, since {error}")
        return []


def _is_running(folder: Path) -> bool:
    if not (folder / "lock").exists():
        return False
    try:
        with paths.locked(folder, "a daemon"):
            return False
    except UserError:
        return True


def _name_in_backup(grid: Path, warehouse: _Warehouse) -> str:
    root = Path(os.path.normpath(grid.absolute()))
    if warehouse.path.is_relative_to(root):
        return warehouse.path.relative_to(root).as_posix()
    return f"{paths.NODES}/{warehouse.gateways[0].folder.name}/{paths.WAREHOUSE}"


def _fetch(
    grid: Path, session: operator.Session | None, gateway: Enrolled, progress: Progress
) -> Iterator[bytes]:
    name, settings = gateway.certificate.name, toml.load(grid / paths.GRID_SETTINGS, GridSettings)
    try:
        if session is None:
            raise UserError("it did not let us join")
        yield from snapshots.fetch(
            partial(session.ask, name, "snapshot"),
            keys.read_authority(grid),
            gateway.certificate.link_key,
            settings.gossip.probe_interval_s,
            partial(progress, f"Fetching the warehouse from {name}"),
        )
    except UserError as error:
        raise UserError(f"cannot fetch the warehouse from {name}: {error}") from error


def _add_snapshot(writer: archive.Writer, name: str, path: Path) -> None:
    copy = writer.scratch / f"{os.urandom(8).hex()}.db"
    try:
        snapshots.take(path, copy)
        writer.add(name, archive.read_blocks(copy))
    finally:
        copy.unlink(missing_ok=True)


def _add_warehouse(writer: archive.Writer, name: str, path: Path) -> None:
    try:
        _add_snapshot(writer, name, path)
    except sqlite3.Error as error:
        raise UserError(f"the warehouse {path} cannot be copied: {error}") from error


def _add(writer: archive.Writer, name: str, path: Path, tell: Tell) -> None:
    if path.is_dir():
        writer.add_folder(name)
        return
    if folders.is_database(path):
        try:
            _add_snapshot(writer, name, path)
            return
        except sqlite3.Error as error:
            if not is_damage(error):
                raise UserError(f"{path} cannot be copied: {error}") from error
            tell(f"{path} is damaged, and is saved as it is")
    writer.add(name, archive.read_blocks(path), is_program=bool(path.stat().st_mode & 0o100))
