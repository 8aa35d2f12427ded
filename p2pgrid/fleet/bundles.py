"""Bundles: the files to copy onto a freshly flashed card, so that it boots as its node."""

import shutil
import tarfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from importlib.resources import files
from pathlib import Path

from p2pgrid.agent import enrolment
from p2pgrid.agent.enrolment import Enrolled
from p2pgrid.agent.sites import Site
from p2pgrid.files.atomic import replacing
from p2pgrid.fleet import folders
from p2pgrid.model.errors import UserError

FOLDER = "bundles"
NODE_ARCHIVE = "p2pgrid-node.tar.gz"
# cloud-init runs this from the boot partition, and Imager's own settings there stay as they are.
SCRIPT = "vendor-data"


def place_of(grid: Path, node: Enrolled) -> Path:
    return grid / FOLDER / node.folder.name


def enrol(grid: Path, sites: Sequence[Site]) -> tuple[list[Enrolled], list[str]]:
    """The new nodes, each with its bundle, and the names of those that were enrolled before."""

    def bundle(node: Enrolled, undo: ExitStack) -> None:
        if node.is_a_node:
            undo.callback(discard, grid, node)
            _write(grid, node, [*folders.contents(node.folder, lambda _: None)])

    new = enrolment.not_yet_enrolled(grid, sites)
    known = {site.name for site in sites} - {site.name for site in new}
    return enrolment.enrol_all(grid, new, bundle), sorted(known)


def refresh(grid: Path, names: Sequence[str], tell: Callable[[str], None]) -> dict[str, Path]:
    """From the named nodes' folders, with today's grid.toml. With no names, all that can."""
    nodes = {node.folder.name: node for node in enrolment.enrolled(grid) if node.is_a_node}
    if unknown := [name for name in names if name not in nodes]:
        raise UserError(f"{grid} has no node named {unknown[0]}, or it is revoked or an operator")
    enrolment.copy_settings(grid, (nodes[name].folder for name in names or nodes))
    written = {}
    for name in names or nodes:
        paths = [*folders.contents(nodes[name].folder, tell)]
        if database := next(filter(folders.is_database, paths), None):
            problem = f"{name} has readings in {database}, so copy its folder to the device instead"
            if names:
                raise UserError(problem)
            tell(problem)
        else:
            written[name] = _write(grid, nodes[name], paths)
    return written


def discard(grid: Path, node: Enrolled) -> None:
    shutil.rmtree(place_of(grid, node), ignore_errors=True)


def _write(grid: Path, node: Enrolled, paths: list[Path]) -> Path:
    place = place_of(grid, node)
    place.parent.mkdir(mode=0o700, exist_ok=True)
    place.mkdir(mode=0o700, exist_ok=True)
    (place / SCRIPT).write_bytes(files(__package__).joinpath("first_boot.sh").read_bytes())
    with replacing(place / NODE_ARCHIVE) as draft:
        draft.touch(mode=0o600)
        with tarfile.open(draft, "w:gz", dereference=True) as archive:
            for path in paths:
                archive.add(path, str(path.relative_to(node.folder)), recursive=False)
    return place
