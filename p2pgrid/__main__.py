"""The program's entry. A daemon skips the command line's libraries, which would hold 15 MiB."""

import gc
import importlib
import os
import sys
from pathlib import Path

from p2pgrid.model.errors import UserError, describe


def main() -> None:
    # Our matrices are small: more threads only cost memory, and would not survive a fork.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    match sys.argv[1:]:
        case ["run", folder] if not folder.startswith("-"):
            _run_daemon(Path(folder))
        case _:
            from p2pgrid import cli

            cli.main()


def import_daemon() -> None:
    """Without what its libraries would load for no purpose."""
    from _blake2 import blake2b
    from random import SystemRandom

    from p2pgrid.model.imports import defer, deferring, withheld

    # Nearly all that imports make lasts for good, so collecting it would only cost time.
    gc.set_threshold(5000)
    # These load OpenSSL, which is 6 MiB. What a node uses of them needs none of it.
    defer("hashlib", blake2b=blake2b)
    defer("secrets", randbits=SystemRandom().getrandbits)
    for name in ("hmac", "ssl", "zmq.asyncio", "bz2", "lzma"):
        defer(name)
    # If it can, structlog loads the last two, for tracebacks and contexts that we do not use.
    with deferring("asyncio"), deferring("idna"), withheld("rich"), withheld("greenlet"):
        importlib.import_module("p2pgrid.agent.daemon")
    gc.freeze()


def _run_daemon(folder: Path) -> None:
    import_daemon()
    from p2pgrid.agent import daemon

    try:
        daemon.run(folder)
    except (UserError, OSError) as error:
        sys.exit(f"error: {describe(error)}")


if __name__ == "__main__":
    main()
