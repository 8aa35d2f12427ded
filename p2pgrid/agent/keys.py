"""The two files that hold secrets: a grid's authority key and a node's identity."""

import os
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from p2pgrid.agent import paths
from p2pgrid.model.errors import MalformedError, UserError
from p2pgrid.protocol.identity import Identity, Key, link_key_of, signing_key_of

S = TypeVar("S", bound=Struct)


class _AuthorityFile(Struct):
    version: Literal[1]
    secret: Key


class _IdentityFile(Struct):
    version: Literal[1]
    identity: Identity


def _write(path: Path, content: Struct) -> None:
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(msgspec.json.format(msgspec.json.encode(content)) + b"\n")


def _read(path: Path, kind: type[S]) -> S:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except ValueError as error:
        raise UserError(f"{path} is damaged, or from a later p2pgrid: {error}") from error


def create_authority(grid: Path) -> None:
    _write(grid / paths.AUTHORITY, _AuthorityFile(1, os.urandom(32)))


def read_authority(grid: Path) -> bytes:
    if not (grid / paths.AUTHORITY).exists():
        raise UserError(f"{grid} is not a grid's folder. Make one with: p2pgrid init {grid}")
    return _read(grid / paths.AUTHORITY, _AuthorityFile).secret


def authority_key_of(folder: Path) -> bytes:
    """The public key, from a grid's folder or a node's."""
    if (folder / paths.IDENTITY).exists() and not (folder / paths.AUTHORITY).exists():
        return read_identity(folder).authority_key
    return signing_key_of(read_authority(folder))


def write_identity(folder: Path, identity: Identity) -> None:
    _write(folder / paths.IDENTITY, _IdentityFile(1, identity))


def read_identity(folder: Path) -> Identity:
    path = folder / paths.IDENTITY
    identity = _read(path, _IdentityFile).identity
    try:
        certified = identity.certificate.link_key, identity.certificate.signing_key
        if certified != (
            link_key_of(identity.link_secret),
            signing_key_of(identity.signing_secret),
        ):
            raise MalformedError("its keys are not those in its certificate")
    except MalformedError as error:
        raise UserError(f"{path} is damaged: {error}") from error
    return identity
