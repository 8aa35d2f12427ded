"""Serving the dashboard, to those who may see it. Nothing here writes, and nothing is logged."""

import gzip
import hashlib
import os
import re
import secrets
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any, cast

import trio
from hypercorn.config import Config
from hypercorn.trio import serve as serve_app
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from p2pgrid.model.errors import UserError
from p2pgrid.model.nodes import Address
from p2pgrid.net import serving
from p2pgrid.web import pages
from p2pgrid.web.answers import Answer, Answers, failure
from p2pgrid.web.fleet import Fleet
from p2pgrid.web.subject import Subject

DEFAULT_PORT = 8047
# What goes unchanged through both a header and the fragment of a URL.
_TOKEN = re.compile(r"[A-Za-z0-9._~+/=-]{16,}")
_NICENESS = 5
_JSON = "application/json"


def address_of(listen: str | None, token: str | None) -> Address:
    text = f"127.0.0.1:{listen}" if listen and listen.isdecimal() else listen or "127.0.0.1"
    try:
        address = serving.parse_address(text, DEFAULT_PORT)
    except ValueError:
        raise UserError(
            f"--listen takes PORT or HOST:PORT, such as 0.0.0.0:{DEFAULT_PORT}"
        ) from None
    if token is None and not address.is_loopback:
        raise UserError(
            f"anyone who can reach {address} would see the fleet: "
            "set a token, in P2PGRID_DASHBOARD_TOKEN or with --token"
        )
    if token is not None and not _TOKEN.fullmatch(token):
        raise UserError(
            "a token needs 16 or more letters, digits or any of -._~+/=. "
            "This makes one: openssl rand -hex 16"
        )
    return address


def _application(answers: Answers, page: bytes, look: pages.Look, token: str | None) -> Starlette:
    files = {name: path.read_bytes() for name, path in pages.served_scripts().items()}
    guards = {
        "Content-Security-Policy": pages.policy(look, "'self'", "'self'")
        + "; frame-ancestors 'none'",
        "Cross-Origin-Resource-Policy": "same-origin",
        # Tile servers ask which site calls them. They get no more than that.
        "Referrer-Policy": "strict-origin",
        "X-Content-Type-Options": "nosniff",
        "Vary": "Accept-Encoding",
    }
    ready = {
        body: (gzip.compress(body, 6), f'W/"{hashlib.sha256(body).hexdigest()[:24]}"')
        for body in (page, *files.values())
    }

    async def answer(request: Request) -> tuple[Answer, str]:
        path = request.path_params["path"]
        if token is None and not serving.names_loopback(request.headers.get("host", "")):
            return failure(421, "without a token, it answers only as localhost or 127.0.0.1"), _JSON
        if not path:
            return (200, page), "text/html"
        if path in files:
            return (200, files[path]), "text/javascript"
        if not path.startswith("api/"):
            return failure(404, "there is no such page"), _JSON
        given = request.headers.get("authorization", "").encode()
        if token and not secrets.compare_digest(given, f"Bearer {token}".encode()):
            return failure(401, "send the token, as Authorization: Bearer TOKEN"), _JSON
        return await answers.get(path.removeprefix("api/"), request.query_params), _JSON

    async def respond(request: Request) -> Response:
        (status, body), kind = await answer(request)
        packed, tag = ready.get(body, (None, None))
        headers = guards | {"Cache-Control": "no-cache" if tag else "no-store"}
        if status == 401:
            headers["WWW-Authenticate"] = "Bearer"
        if tag:
            headers["ETag"] = tag
            if request.headers.get("if-none-match") == tag:
                return Response(None, 304, headers)
        if "gzip" in request.headers.get("accept-encoding", ""):
            body, headers["Content-Encoding"] = packed or gzip.compress(body, 1), "gzip"
        return Response(body, status, headers, kind)

    return Starlette(routes=[Route("/{path:path}", respond)])


def serve(
    subject: Subject,
    address: Address,
    token: str | None,
    look: pages.Look,
    announce: Callable[[str], None],
    *,
    ends_with_stdin: bool,
) -> None:
    try:
        listener = serving.listen(address, "the dashboard")
    except UserError as error:
        raise UserError(f"{error}. Try --listen") from error
    host = socket.gethostname() if address.is_wildcard else address.host
    url = f"http://{Address(host, listener.getsockname()[1])}/"
    config = Config()
    config.bind, config.errorlog = [f"fd://{listener.detach()}"], "-"
    config.loglevel, config.graceful_timeout, config.include_server_header = "ERROR", 1, False

    async def run(application: Starlette) -> None:
        stop = trio.Event()

        async def watch_stdin() -> None:
            await trio.lowlevel.wait_readable(sys.stdin)
            stop.set()

        with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:

            async def watch_signals() -> None:
                await anext(signals)
                stop.set()

            async with trio.open_nursery() as nursery:
                nursery.start_soon(watch_signals)
                if ends_with_stdin:
                    nursery.start_soon(watch_stdin)
                os.nice(_NICENESS)  # A gateway on the same machine goes first.
                announce(url)
                await serve_app(cast(Any, application), config, shutdown_trigger=stop.wait)
                nursery.cancel_scope.cancel()

    with ExitStack() as stack:
        fleet = stack.enter_context(closing(Fleet(subject.folder))) if subject.folder else None
        page = pages.served(look, has_fleet=bool(fleet)).encode()
        trio.run(run, _application(Answers(subject, fleet), page, look, token))
