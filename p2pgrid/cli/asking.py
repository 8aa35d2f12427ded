"""Asking a node: through its control socket, or as an operator through the grid."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from p2pgrid.agent.paths import check_node_folder
from p2pgrid.net import control


@contextmanager
def asking(
    folder: Path, node: str | None, command: str, timeout_s: float = 10, **arguments: object
) -> Iterator[Callable[[], control.Document]]:
    if node is None:
        yield lambda: control.ask(check_node_folder(folder), command, timeout_s, **arguments)
        return
    from p2pgrid.agent import operator

    with operator.session(folder) as session:
        yield lambda: session.ask(node, command, **arguments)
