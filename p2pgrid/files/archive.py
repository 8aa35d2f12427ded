"""A backup's file: a ZIP archive that ends with a list of what it should hold."""

import errno
import shutil
import stat
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from p2pgrid.files.atomic import replacing, sync
from p2pgrid.model.errors import UserError

MAX_ENTRIES = 200_000
MANIFEST = "p2pgrid-backup.json"
_MAX_MANIFEST_BYTES = 64 << 20
_FOLDER = "grid/"
_BLOCK_BYTES = 1 << 20
# A restore must not leave the disk too full for anything else to work.
_SPARE_BYTES = 64 << 20


class Manifest(Struct):
    version: Literal[1]
    made: datetime
    authority_key: bytes
    # By gateway, where its warehouse is among the names.
    warehouses: dict[str, str]
    # From the grid's folder. Those of folders end in a slash.
    names: list[str] = []


def check_room(folder: Path, size_bytes: int, purpose: str) -> None:
    if size_bytes + _SPARE_BYTES > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"{purpose} needs {(size_bytes + _SPARE_BYTES) / 1e6:,.0f} MB in {folder}, "
            f"which has {free / 1e6:,.0f} MB free"
        )


def read_blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            yield block


class Writer:
    def __init__(self, archive: zipfile.ZipFile, manifest: Manifest, scratch: Path) -> None:
        self._archive, self.manifest = archive, manifest
        # A private folder on the disk that the archive goes to.
        self.scratch = scratch

    def _list(self, name: str) -> str:
        if len(self.manifest.names) >= MAX_ENTRIES:
            raise UserError(f"a backup holds at most {MAX_ENTRIES:,} files")
        if not _is_inside(name):
            raise UserError(f"{name!r} cannot be a name in a backup: rename it")
        self.manifest.names.append(name)
        return _FOLDER + name

    def add_folder(self, name: str) -> None:
        self._archive.mkdir(self._list(f"{name}/"), 0o700)

    def add(self, name: str, blocks: Iterable[bytes], *, is_program: bool = False) -> None:
        listed = self._list(name)
        with self._archive.open(listed, "w", force_zip64=True) as entry:
            entry.writelines(blocks)
        mode = stat.S_IFREG | (0o700 if is_program else 0o600)
        self._archive.getinfo(listed).external_attr = mode << 16


@contextmanager
def writing(path: Path, manifest: Manifest) -> Iterator[Writer]:
    """The file appears whole or not at all, and nobody but its owner can ever read it."""
    with replacing(path) as draft:
        draft.touch(mode=0o600)
        if draft.stat().st_mode & 0o077:
            raise UserError(
                f"the disk of {path} cannot keep a file private, and a backup holds every key: "
                "write it to another"
            )
        with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            yield Writer(archive, manifest, draft.parent)
            archive.writestr(MANIFEST, msgspec.json.encode(manifest))
        sync(draft)
    sync(path.parent)


def _is_inside(name: str) -> bool:
    """Whether it is the one spelling of a path below the folder."""
    parts = name.removesuffix("/").split("/")
    is_text = "\0" not in name and name == name.encode(errors="replace").decode()
    return is_text and not {"", ".", ".."} & set(parts)


class Reader:
    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self._path, self._archive = path, archive
        entries = archive.infolist()
        if MANIFEST not in archive.namelist():
            raise UserError(f"{path} is not a p2pgrid backup: it has no {MANIFEST}")
        if (
            len(entries) > MAX_ENTRIES + 1
            or archive.getinfo(MANIFEST).file_size > _MAX_MANIFEST_BYTES
        ):
            raise UserError(f"{path} has more than the {MAX_ENTRIES:,} files of any backup")
        if sum(entry.compress_size for entry in entries) > path.stat().st_size:
            raise ValueError("its files overlap")
        for entry in entries:
            # Other methods can expand without bound before their size is checked.
            is_plain = entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            if not is_plain or stat.S_ISLNK(entry.external_attr >> 16):
                raise ValueError(f"{entry.filename[:100]!r} is not a plain file")
            if not _is_inside(entry.filename):
                raise UserError(f"{path} holds {entry.filename[:100]!r}, outside the grid's folder")
        with archive.open(MANIFEST) as file:
            self.manifest = msgspec.json.decode(file.read(_MAX_MANIFEST_BYTES), type=Manifest)
        names = self.manifest.names
        listed = sorted([MANIFEST, *(_FOLDER + name for name in set(names))])
        if listed != sorted(archive.namelist()) or len(names) != len(set(names)):
            raise ValueError("it does not hold the files that it lists")
        if not set(self.manifest.warehouses.values()) <= set(names):
            raise ValueError("it lacks a warehouse that it lists")

    def extract(self, folder: Path, progress: Callable[[float], None]) -> None:
        """Into an empty folder. No file can be larger than it says, and each has its checksum."""
        entries = {name: self._archive.getinfo(_FOLDER + name) for name in self.manifest.names}
        size_bytes, done = sum(entry.file_size for entry in entries.values()), 0
        check_room(folder.parent, size_bytes, str(self._path))
        for name, entry in entries.items():
            target = folder / name
            (target if entry.is_dir() else target.parent).mkdir(0o700, parents=True, exist_ok=True)
            if entry.is_dir():
                continue
            target.touch(0o600 | (entry.external_attr >> 16 & 0o100), exist_ok=False)
            with (
                _blaming(self._path),
                self._archive.open(entry) as source,
                target.open("wb") as file,
            ):
                while block := source.read(_BLOCK_BYTES):
                    done += file.write(block)
                    progress(done / size_bytes)
            sync(target)


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError) as error:
        # A seek to before the file's start is the one failure of the system that damage can cause.
        if isinstance(error, OSError) and error.errno != errno.EINVAL:
            raise
        raise UserError(
            f"{path} is damaged, cut short or not a backup of this p2pgrid: {str(error)[:200]}"
        ) from error


@contextmanager
def reading(path: Path) -> Iterator[Reader]:
    if path.exists() and not path.is_file():
        raise UserError(f"{path} is not a file. The order is: p2pgrid restore FILE GRID")
    with path.open("rb") as file:
        with _blaming(path):
            reader = Reader(path, zipfile.ZipFile(file))
        yield reader
