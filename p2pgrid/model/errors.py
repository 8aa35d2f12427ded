"""Failures that are not bugs."""

import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class UserError(Exception):
    """Something that the user can put right. The message is one line and names the cause."""


class MalformedError(Exception):
    """Bytes from a peer or a stored file that break the format."""


class StorageError(Exception):
    """A database cannot be used just now. The job is worth trying again."""


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wrap the import of an optional dependency, so that its absence prints the install line."""
    try:
        yield
    except ModuleNotFoundError as error:
        # This interpreter's pip finds p2pgrid installed, however that was done, and adds the rest.
        line = shlex.join([sys.executable, "-m", "pip", "install", f"p2pgrid[{extra}]"])
        raise UserError(f"{purpose} needs {error.name}. Install it with: {line}") from error


def describe(error: UserError | OSError) -> str:
    """One line, whatever a file name or a library put in it."""
    if isinstance(error, OSError) and error.filename:
        return printable(f"{error.filename}: {error.strerror}")
    return printable(str(error))


def some(names: Sequence[str], shown: int = 3) -> str:
    more = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)
