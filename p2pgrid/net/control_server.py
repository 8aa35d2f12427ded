"""The daemon's end of the control socket."""

import contextlib
import socket
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

import trio

from p2pgrid.net.control import SOCKET_NAME

_MAX_REQUEST_BYTES = 4096
_PATIENCE_S = 10


@contextlib.contextmanager
def listening(folder: Path) -> Iterator[trio.SocketListener]:
    """Only for the holder of the folder's lock, since it replaces any socket that is there."""
    path = folder / SOCKET_NAME
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        with contextlib.chdir(folder):
            listener.bind(SOCKET_NAME)
        path.chmod(0o600)
        listener.listen()
        try:
            yield trio.SocketListener(trio.socket.from_stdlib_socket(listener))
        finally:
            path.unlink(missing_ok=True)


async def serve(listener: trio.SocketListener, answer: Callable[[bytes], Awaitable[bytes]]) -> None:
    async def converse(stream: trio.SocketStream) -> None:
        with contextlib.suppress(trio.BrokenResourceError, trio.TooSlowError):
            request = b""
            with trio.fail_after(_PATIENCE_S):
                while b"\n" not in request and len(request) < _MAX_REQUEST_BYTES:
                    if not (more := await stream.receive_some(_MAX_REQUEST_BYTES)):
                        return
                    request += more
            reply = await answer(request)
            with trio.fail_after(_PATIENCE_S):
                await stream.send_all(reply + b"\n")

    await trio.serve_listeners(converse, [listener])
