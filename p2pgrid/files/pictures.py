"""Writing a plot to a file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from p2pgrid.files.atomic import check_folder, replacing
from p2pgrid.model.errors import UserError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# With no date and fixed ids, the same run gives the same file.
_METADATA = {".png": {}, ".svg": {"Date": None}, ".pdf": {"CreationDate": None}}


def check(path: Path, option: str = "--plot") -> None:
    """Now, and not after a long run."""
    if path.suffix.lower() not in _METADATA or path.is_dir():
        raise UserError(f"{option} takes a file that ends in {', '.join(_METADATA)}, not {path}")
    check_folder(path)


@contextmanager
def drawing(path: Path, inches: tuple[float, float]) -> Iterator["Figure"]:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    # Names stay text, dollars and all.
    with (
        rc_context({"svg.hashsalt": "p2pgrid", "text.parse_math": False}),
        replacing(path) as draft,
    ):
        yield (figure := Figure(figsize=inches, layout="constrained"))
        figure.savefig(draft, dpi=110, metadata=_METADATA[path.suffix.lower()])
