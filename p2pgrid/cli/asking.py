"""Asking a node: through its control socket, or as an operator through the grid."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from p2pgrid.agent.paths import check_node_folder
from p2pgrid.model.errors import UserError
from p2pgrid.net import control


@contextmanager
def asking(
    folder: Path, node: str | None, command: str, timeout_s: float = 10, **arguments: object
) -> Iterator[Callable[[], control.Document]]:
    if node is None:
        try:
            yield lambda: control.ask(check_node_folder(folder), command, timeout_s, **arguments)
        except control.NotAnsweringError:
            from p2pgrid.agent.keys import read_identity

            if read_identity(folder).certificate.role == "operator":
                raise UserError(f"{folder} is an operator's folder: add --node NAME") from None
            raise
        return
    from p2pgrid.fleet import operator

    with operator.session(folder) as session:
        yield lambda: session.ask(node, command, **arguments)
