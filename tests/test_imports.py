"""What a daemon spares itself must still work when something does need it."""

import subprocess
import sys

CODE = """
import sys
from p2pgrid.__main__ import import_daemon

import_daemon()
import p2pgrid.sensors.particles

heavy = {"_hashlib", "_ssl", "_asyncio", "typer", "rich", "http.client", "p2pgrid.warehouse.writer"}
assert not heavy & set(sys.modules), heavy & set(sys.modules)

import hmac, ssl
from concurrent.futures import ThreadPoolExecutor

ssl._create_default_https_context = marker = object()
with ThreadPoolExecutor(8) as pool:
    assert len(set(pool.map(lambda _: hmac.HMAC, range(8)))) == 1

from asyncio.exceptions import CancelledError
from idna.core import IDNAError
import asyncio, hashlib, idna, lzma, rich, secrets, ssl, typer.core, zmq.asyncio
from hmac import compare_digest

assert (asyncio.CancelledError, idna.IDNAError) == (CancelledError, IDNAError)
assert ssl.SSLError and sys.modules["ssl"]._create_default_https_context is marker
assert asyncio.run(asyncio.sleep(0, "woke")) == "woke"
assert hashlib.sha256().hexdigest().startswith("e3b0c442")
assert compare_digest(token := secrets.token_hex(), token)
assert issubclass(zmq.asyncio.Context, zmq.Context)
assert ssl.create_default_context().check_hostname
assert lzma.decompress(lzma.compress(b"air")) == b"air"
"""


def test_a_node_loads_nothing_heavy_until_it_is_used():
    subprocess.run([sys.executable, "-c", CODE], check=True)
