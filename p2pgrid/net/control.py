"""The client of a node's control socket: one line of JSON each way.

The socket is a file in the node's folder, so only the folder's owner can reach it. This module
stays free of heavy imports, because every `status` pays for them.
"""

import contextlib
import json
import socket
from pathlib import Path
from typing import Any

from p2pgrid.model.errors import UserError

VERSION = 1
SOCKET_NAME = "control.sock"

Document = dict[str, Any]


class NotAnsweringError(UserError):
    pass


def request(command: str, arguments: dict[str, object]) -> bytes:
    return json.dumps({"version": VERSION, "command": command, **arguments}).encode()


def understand(line: bytes) -> Document:
    reply: Document = json.loads(line)
    if "error" in reply:
        raise UserError(reply["error"])
    return reply


def ask(folder: Path, command: str, timeout_s: float = 10, **arguments: object) -> Document:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout_s)
        try:
            # A socket's path may be only about 100 bytes, and the folder's may be longer.
            with contextlib.chdir(folder):
                connection.connect(SOCKET_NAME)
            connection.sendall(request(command, arguments) + b"\n")
            with connection.makefile("rb") as lines:
                return understand(lines.readline())
        except (TimeoutError, BlockingIOError) as error:
            raise NotAnsweringError(
                f"the node in {folder} did not answer in {timeout_s:g} s: it may be frozen"
            ) from error
        except (FileNotFoundError, ConnectionError, json.JSONDecodeError) as error:
            raise NotAnsweringError(
                f"the node in {folder} is not running. Start it with: p2pgrid run {folder}"
            ) from error
