"""The signed list of keys that are shut out, kept in the grid's folder and in each node's."""

from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from p2pgrid.agent import keys, paths
from p2pgrid.files.atomic import write_durably
from p2pgrid.model.errors import MalformedError, UserError
from p2pgrid.protocol.identity import Revocation, Signed, read_unverified, verify


class _File(Struct):
    version: Literal[1]
    revoked: list[Signed]


@lru_cache(maxsize=4096)
def _check(signed: Signed, authority_key: bytes) -> None:
    """Each node's folder in a grid's has the same ones."""
    verify(signed, authority_key, Revocation)


def read(folder: Path, authority_key: bytes) -> list[Signed]:
    path = folder / paths.REVOKED
    try:
        revoked = (
            msgspec.json.decode(path.read_bytes(), type=_File).revoked if path.exists() else []
        )
        for signed in revoked:
            _check(signed, authority_key)
    except (ValueError, MalformedError) as error:
        raise UserError(f"{path} is damaged, or from a later p2pgrid: {error}") from error
    return revoked


def write(folder: Path, revoked: list[Signed]) -> None:
    write_durably(folder / paths.REVOKED, msgspec.json.encode(_File(1, revoked)))


def add_to_all(grid: Path, more: Iterable[Signed]) -> None:
    """Leaves the grid's folder and each node's with all that any of them had, and with `more`."""
    authority_key = keys.authority_key_of(grid)
    lists: dict[Path, list[Signed]] = {place: [] for place in (grid, *paths.node_folders(grid))}
    for place in lists:
        with suppress(UserError):  # A damaged copy is written anew.
            lists[place] = read(place, authority_key)
    merged = list(dict.fromkeys([*(one for each in lists.values() for one in each), *more]))
    for place, revoked in lists.items():
        if set(revoked) != set(merged):
            write(place, merged)


def names_of(revoked: Iterable[Signed]) -> list[str]:
    return sorted(read_unverified(signed, Revocation).name for signed in revoked)


def keys_of(revoked: list[Signed]) -> set[bytes]:
    return {read_unverified(signed, Revocation).link_key for signed in revoked}
