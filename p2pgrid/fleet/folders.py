"""What of a grid's or a node's folder is worth copying."""

from collections.abc import Callable, Iterator
from pathlib import Path

from p2pgrid.warehouse.sqlite import is_sqlite

# Files that SQLite keeps beside a database. A snapshot has what they hold.
SIDECARS = "-wal", "-shm", "-journal"
REPLACED = ".replaced-"
_DAEMONS_OWN = "lock", "control.sock", "spool.reserve"


def contents(
    folder: Path, tell: Callable[[str], None], inside: frozenset[Path] = frozenset()
) -> Iterator[Path]:
    """Files and folders. Links are followed, since what they point to may be lost as well."""
    inside |= {folder.resolve()}
    for path in sorted(folder.iterdir()):
        is_passing = path.name in _DAEMONS_OWN and not path.is_dir()
        if is_passing or path.name.startswith((".partial-", REPLACED)) or _is_sidecar(path):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not any(place.is_relative_to(path.resolve()) for place in inside):
            yield path
            yield from contents(path, tell, inside)
        else:
            tell(f"left out {path}: it is a broken or circular link, a socket or a device")


def is_database(path: Path) -> bool:
    return path.is_file() and is_sqlite(path)


def _is_sidecar(path: Path) -> bool:
    return path.name.endswith(SIDECARS) and is_database(Path(str(path).rpartition("-")[0]))
