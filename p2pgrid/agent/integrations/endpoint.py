"""/metrics and /health over HTTP: one small request a connection, and few connections at once."""

import hmac
import http.client
import io
import math
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

import msgspec
import trio

from p2pgrid.agent.integrations import metrics, tls
from p2pgrid.agent.integrations.config import Metrics, read_secret
from p2pgrid.agent.integrations.health import Checks
from p2pgrid.model.errors import UserError
from p2pgrid.net import serving

MAX_REQUEST_BYTES = 8192
MAX_CONNECTIONS = 16
_PATIENCE_S = 10
# However often it is asked, a node spends little on answering.
_REUSE_S = 0.5
_BETWEEN_CONNECTIONS_S = 0.01
_LEAST_TOKEN_CHARS = 16
_REQUEST_LINE = re.compile(rb"([A-Z]+) (/[^ ?]*)(?:\?\S*)? HTTP/1\.[01]\r?\n")


class _Reply(NamedTuple):
    status: HTTPStatus
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    headers: str = ""


_MALFORMED = _Reply(HTTPStatus.BAD_REQUEST, b"This is not an HTTP/1 request.\n")


class Endpoint:
    def __init__(self, config: Metrics, folder: Path) -> None:
        self._token = None
        if config.token_file:
            self._token = read_secret(folder, config.token_file, "metrics.token_file").strip()
            if len(self._token) < _LEAST_TOKEN_CHARS:
                raise UserError(
                    f"the token in metrics.token_file needs {_LEAST_TOKEN_CHARS} characters or "
                    "more: make one with `openssl rand -hex 16`"
                )
        self._tls = tls.for_server(folder / config.tls_file) if config.tls_file else None
        self._socket = serving.listen(config.address, "metrics")
        self._conversations: list[trio.CancelScope] = []
        self._page, self._page_at, self._rendering = b"", -math.inf, trio.Lock()

    def close(self) -> None:
        self._socket.close()

    async def serve(
        self, scrape: Callable[[], Awaitable[bytes]], check: Callable[[], Checks]
    ) -> None:
        self._scrape, self._check = scrape, check
        with trio.socket.from_stdlib_socket(self._socket) as listening:
            async with trio.open_nursery() as nursery:
                while True:
                    with suppress(OSError):  # Out of descriptors, or the caller has gone.
                        stream = await trio.SocketListener(listening).accept()
                        nursery.start_soon(self._converse, stream)
                    await trio.sleep(_BETWEEN_CONNECTIONS_S)

    async def _converse(self, plain: trio.SocketStream) -> None:
        stream: trio.abc.Stream = plain
        if self._tls:
            stream = trio.SSLStream(plain, self._tls, server_side=True, https_compatible=True)
        # The oldest gives way, so that idle connections cannot shut a scraper out.
        for oldest in self._conversations[: 1 - MAX_CONNECTIONS]:
            oldest.cancel()
        with plain.socket, trio.move_on_after(_PATIENCE_S) as scope:
            self._conversations.append(scope)
            try:
                with suppress(trio.BrokenResourceError):
                    await self._exchange(stream)
            finally:
                self._conversations.remove(scope)

    async def _exchange(self, stream: trio.abc.Stream) -> None:
        request = b""
        while not (is_whole := re.search(rb"\n\r?\n", request)):
            if len(request) >= MAX_REQUEST_BYTES:
                break
            if not (more := await stream.receive_some(MAX_REQUEST_BYTES - len(request))):
                return
            request += more
        status, body, content_type, headers = await self._reply(request) if is_whole else _MALFORMED
        head = (
            f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: {content_type}\r\n"
            f"Content-Length: {len(body)}\r\nCache-Control: no-store\r\n"
            f"X-Content-Type-Options: nosniff\r\nConnection: close\r\n{headers}\r\n"
        )
        await stream.send_all(head.encode() + (b"" if request.startswith(b"HEAD ") else body))

    async def _reply(self, request: bytes) -> _Reply:
        if not (line := _REQUEST_LINE.match(request)):
            return _MALFORMED
        try:
            headers = http.client.parse_headers(io.BytesIO(request[line.end() :]))
        except http.client.HTTPException:
            return _MALFORMED
        if line[1] not in (b"GET", b"HEAD"):
            allow = "Allow: GET, HEAD\r\n"
            return _Reply(HTTPStatus.METHOD_NOT_ALLOWED, b"This is read-only.\n", headers=allow)
        is_trusted = self._trusts(headers)
        if line[2] == b"/health":
            return self._health(is_trusted)
        if line[2] != b"/metrics":
            return _Reply(HTTPStatus.NOT_FOUND, b"Try /metrics or /health.\n")
        if not is_trusted:
            advice = b"Send the bearer token, or with no token_file ask for 127.0.0.1.\n"
            return _Reply(HTTPStatus.UNAUTHORIZED, advice, headers="WWW-Authenticate: Bearer\r\n")
        async with self._rendering:
            if trio.current_time() > self._page_at + _REUSE_S:
                self._page, self._page_at = await self._scrape(), trio.current_time()
        return _Reply(HTTPStatus.OK, self._page, metrics.CONTENT_TYPE)

    def _trusts(self, headers: http.client.HTTPMessage) -> bool:
        if self._token:
            scheme, _, given = str(headers.get("Authorization", "")).partition(" ")
            is_right = hmac.compare_digest(given.strip().encode("latin-1", "replace"), self._token)
            return is_right and scheme.lower() == "bearer"
        return serving.names_loopback(str(headers.get("Host", "localhost")))

    def _health(self, with_causes: bool) -> _Reply:
        checks = self._check()
        is_well = not any(checks.values())
        document: dict[str, object] = {"status": "ok" if is_well else "failing"}
        if with_causes:
            document["checks"] = {name: problem or "ok" for name, problem in checks.items()}
        status = HTTPStatus.OK if is_well else HTTPStatus.SERVICE_UNAVAILABLE
        return _Reply(status, msgspec.json.encode(document) + b"\n", "application/json")
