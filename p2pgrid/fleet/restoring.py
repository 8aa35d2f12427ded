"""Putting a backup back. It is unpacked and checked whole before anything in the folder changes."""

import filecmp
import json
import os
import re
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Literal

from p2pgrid.agent import enrolment, keys, paths, quarantine, revocations
from p2pgrid.files import archive, atomic
from p2pgrid.fleet import bundles, folders, operator
from p2pgrid.fleet.backups import Progress, Tell
from p2pgrid.model.errors import UserError
from p2pgrid.model.times import iso, to_us
from p2pgrid.net.control import Document
from p2pgrid.protocol.identity import Signed
from p2pgrid.warehouse.location import locate

# What to do with a file that is there already.
Existing = Literal["refuse", "keep", "overwrite"]


def restore(
    file: Path, grid: Path, existing: Existing, is_offline: bool, tell: Tell, progress: Progress
) -> Document:
    with archive.reading(file) as reader, ExitStack() as stack:
        manifest = reader.manifest
        _check_folder(grid, existing, manifest.authority_key)
        if not grid.exists():
            grid.mkdir(mode=0o700, parents=True)
            stack.callback(_remove_if_empty, grid)
        staged = Path(
            stack.enter_context(tempfile.TemporaryDirectory(dir=grid, prefix=".partial-"))
        )
        reader.extract(staged, lambda share: progress("Unpacking", share))
        if (
            paths.AUTHORITY not in manifest.names
            or keys.authority_key_of(staged) != manifest.authority_key
        ):
            raise UserError(f"{file} is damaged: it lacks the grid's authority key")
        backed_up = _revocations_in(staged, manifest.authority_key, tell)
        revoked = list(backed_up | _revocations_in(grid, manifest.authority_key, tell))
        _prepare_gateways(staged, grid, manifest, existing, tell)
        names = _to_restore(staged, grid, existing, tell)
        _lock(grid, names, manifest, stack)
        lists = (path.relative_to(staged).as_posix() for path in _revocation_files(staged))
        new_lists = [name for name in lists if not (grid / name).exists()]
        set_aside = _move_in(staged, grid, names, revoked)
    has_asked = False
    if not is_offline:
        with operator.learning_revocations(grid) as session:
            has_asked = session is not None
    revoked = revocations.read(grid, manifest.authority_key)
    warehouses = [str(grid / name) for name in names if name in manifest.warehouses.values()]
    return {
        "grid": str(grid.absolute()),
        "made": iso(to_us(manifest.made)),
        "files": sum(
            (grid / n).is_file() and Path(n).name != quarantine.MARK for n in names + new_lists
        ),
        "warehouses": warehouses,
        "set_aside": set_aside and str(set_aside),
        "revoked": revocations.names_of(revoked),
        "cannot_refill": revocations.names_of(set(revoked) - backed_up) if warehouses else [],
        "asked_the_grid": has_asked,
    }


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _check_folder(grid: Path, existing: Existing, authority_key: bytes) -> None:
    if grid.exists() and not grid.is_dir():
        raise UserError(f"{grid} is not a folder")
    owners = set()
    with suppress(UserError):  # A missing or damaged key is a reason to restore.
        owners.add(keys.authority_key_of(grid))
    for folder in paths.node_folders(grid):
        with suppress(UserError, OSError):
            owners.add(keys.read_identity(folder).authority_key)
    if owners and authority_key not in owners:
        raise UserError(f"{grid} is another grid than the backup's: restore into an empty folder")
    if existing == "refuse" and {path.name for path in grid.glob("[!.]*")} - {"lost+found"}:
        raise UserError(
            f"{grid} is not empty. Restore into an empty folder, or add --keep for only the files "
            "that it lacks, or --overwrite to replace its own"
        )


def _revocations_in(grid: Path, authority_key: bytes, tell: Tell) -> set[Signed]:
    found: set[Signed] = set()
    for path in _revocation_files(grid):
        try:
            found.update(revocations.read(path.parent, authority_key))
        except UserError as error:
            tell(f"{error}. The other copies of that list stand in for it")
    return found


def _revocation_files(grid: Path) -> list[Path]:
    return [*grid.glob(paths.REVOKED), *grid.glob(f"{paths.NODES}/*/{paths.REVOKED}")]


def _prepare_gateways(
    staged: Path, grid: Path, manifest: archive.Manifest, existing: Existing, tell: Tell
) -> None:
    nodes = []
    for folder in paths.node_folders(staged):
        try:
            nodes.append(enrolment.read_node(folder))
        except (UserError, OSError):
            tell(f"{folder.name}'s settings or keys were unreadable, and come back as they were")
    nodes = [node for node in nodes if node.is_a_node]
    for node in (node for node in nodes if node.certificate.role == "gateway"):
        (node.folder / quarantine.MARK).write_text(f"{len(nodes) - 1}\n")
        if not (name := manifest.warehouses.get(node.folder.name)):
            continue
        folder = grid / paths.NODES / node.folder.name
        place = locate(node.config.warehouse, folder.absolute())
        if os.path.normpath(place) == os.path.normpath(grid.absolute() / name):
            continue
        if Path(place).exists() or (
            existing != "overwrite" and (folder / paths.NODE_CONFIG).exists()
        ):
            tell(f"{node.folder.name} still writes to {place}. The backup's copy is {grid / name}")
            continue
        # Left as it was, the gateway would start an empty warehouse where the old one used to be.
        config, relative = (
            node.folder / paths.NODE_CONFIG,
            os.path.relpath(staged / name, node.folder),
        )
        line = f"warehouse = {json.dumps(relative, ensure_ascii=False)}"
        text = config.read_text(encoding="utf-8")
        text = re.sub(r"(?m)^[ \t]*warehouse[ \t]*=.*$", line.replace("\\", r"\\"), text, count=1)
        config.write_text(text, encoding="utf-8")
        tell(f"{node.folder.name}'s warehouse was {place}, and is now {grid / name}")


def _is_another_node(restored: Path, present: Path) -> bool:
    try:
        return keys.read_identity(restored).certificate != keys.read_identity(present).certificate
    except (UserError, OSError):
        return False


def _to_restore(staged: Path, grid: Path, existing: Existing, tell: Tell) -> list[str]:
    spared = []
    for folder in paths.node_folders(staged):
        if _is_another_node(folder, grid / paths.NODES / folder.name):
            tell(f"{folder.name} has been enrolled again since the backup, and stays as it is")
            spared += [folder, staged / bundles.FOLDER / folder.name]
    names, lists = [], set(_revocation_files(staged))
    for path in sorted(staged.rglob("*"), key=lambda path: (path.name == paths.AUTHORITY, path)):
        target = grid / path.relative_to(staged)
        if path in lists or any(map(path.is_relative_to, spared)):
            continue
        if target.exists() and target.is_dir() != path.is_dir():
            raise UserError(f"{target} is in the way: move it")
        if os.path.lexists(target) and (
            path.is_dir()
            or existing != "overwrite"
            or (target.exists() and not _has_log(target) and filecmp.cmp(path, target, False))
        ):
            continue
        if not target.parent.resolve().is_relative_to(grid.resolve()):
            raise UserError(f"{target.parent} is a link to a place outside {grid}: remove it")
        names.append(path.relative_to(staged).as_posix())
    # A gateway that is otherwise left alone has lost nothing to wait for.
    changed = {Path(name).parent for name in names if Path(name).name != quarantine.MARK}
    return [n for n in names if Path(n).name != quarantine.MARK or Path(n).parent in changed]


def _has_log(path: Path) -> bool:
    return any(Path(f"{path}{ending}").exists() for ending in folders.SIDECARS)


def _lock(grid: Path, names: list[str], manifest: archive.Manifest, stack: ExitStack) -> None:
    """A daemon would go on writing to a file that is no longer there."""
    touched = {
        parts[1] for n in names if len(parts := n.split("/")) > 2 and parts[0] == paths.NODES
    }
    touched |= {gateway for gateway, name in manifest.warehouses.items() if name in names}
    for folder in paths.node_folders(grid):
        if folder.name in touched:
            try:
                stack.enter_context(paths.locked(folder, "a daemon"))
            except UserError as error:
                raise UserError(f"{error}: stop it first") from error


def _move_in(staged: Path, grid: Path, names: list[str], revoked: list[Signed]) -> Path | None:
    """Returns where the files that were in the way have gone, if any were."""
    aside = None
    for name in names:
        if (staged / name).is_dir():
            (grid / name).mkdir(mode=0o700)
    # First, so that not even a restore that is cut short leaves a folder without them.
    nodes = {folder.name for place in (staged, grid) for folder in paths.node_folders(place)}
    for folder in (grid, *(grid / paths.NODES / node for node in nodes)) if revoked else ():
        revocations.write(folder, revoked)
    for name in names:
        if (staged / name).is_dir():
            continue
        # SQLite would play an old log into the restored database.
        endings = folders.SIDECARS if folders.is_database(staged / name) else ()
        for old in (name + ending for ending in (*endings, "")):
            if os.path.lexists(grid / old):
                aside = aside or Path(tempfile.mkdtemp(dir=grid, prefix=folders.REPLACED))
                (aside / old).parent.mkdir(parents=True, exist_ok=True)
                (grid / old).rename(aside / old)
        (staged / name).rename(grid / name)
    for folder in {(grid / name).parent for name in names}:
        atomic.sync(folder)
    return aside
