"""The [metrics] and [mqtt] tables of node.toml.

Secrets stay in files of their own, so no error about a setting and no copy of a config has one.
"""

import re
from pathlib import Path
from typing import Annotated

from msgspec import Meta, field

from p2pgrid.model.errors import UserError
from p2pgrid.model.nodes import Address
from p2pgrid.model.settings import Section
from p2pgrid.net.serving import parse_address

METRICS_PORT = 9447
_BROKER_PORTS = {"mqtt": 1883, "mqtts": 8883}
_MAX_SECRET_BYTES = 4096
_TOPIC = r"\A[A-Za-z0-9_-]+(/[A-Za-z0-9_-]+)*\Z"

_MaxAge = Annotated[
    float,
    Meta(ge=1, le=86_400, description="Seconds for which a reading is current, from 1 to 86400."),
]


class Metrics(Section, frozen=True, kw_only=True):
    listen: Annotated[
        str,
        Meta(description='Where to serve, as "HOST:PORT". Beyond loopback it needs token_file.'),
    ] = f"127.0.0.1:{METRICS_PORT}"
    token_file: Annotated[
        str | None,
        Meta(description="A file, from the node's folder, with the bearer token that is required."),
    ] = None
    tls_file: Annotated[
        str | None, Meta(description="A PEM file with a key and its certificate, to serve HTTPS.")
    ] = None
    max_age_s: _MaxAge = 900.0

    def __post_init__(self) -> None:
        try:
            address = self.address
        except ValueError:
            raise ValueError(
                f'listen must be "HOST:PORT", such as "127.0.0.1:{METRICS_PORT}"'
            ) from None
        if not (address.is_loopback or self.token_file):
            raise ValueError(f"others could read {address}, so it needs a token_file")

    @property
    def address(self) -> Address:
        return _address(self.listen, METRICS_PORT)


class Mqtt(Section, frozen=True, kw_only=True):
    broker: Annotated[
        str, Meta(description='"mqtts://HOST:PORT" with TLS, or "mqtt://HOST:PORT" without.')
    ]
    username: Annotated[str | None, Meta(description="The name to log in with, if any.")] = None
    password_file: Annotated[
        str | None, Meta(description="A file, from the node's folder, that holds the password.")
    ] = None
    cleartext_password: Annotated[
        bool, Meta(description="true lets the password cross a network that you trust without TLS.")
    ] = False
    ca_file: Annotated[
        str | None,
        Meta(description="A PEM file of the authorities to trust, in place of the system's."),
    ] = None
    tls_file: Annotated[
        str | None,
        Meta(description="A PEM file with a key and its certificate, if the broker asks for one."),
    ] = None
    topic: Annotated[
        str,
        Meta(
            pattern=_TOPIC,
            max_length=200,
            description="What topics start with: letters, digits, _ and -, with / between levels.",
        ),
    ] = "p2pgrid"
    discovery: Annotated[
        str,
        Meta(
            pattern=rf"\A\Z|{_TOPIC}",
            max_length=200,
            description='Home Assistant\'s discovery prefix, or "" for no discovery.',
        ),
    ] = "homeassistant"
    stations: Annotated[
        list[str], Meta(description='Only these stations, such as ["school"]. With [], all.')
    ] = field(default_factory=list)
    every_s: Annotated[
        float, Meta(ge=0.1, le=600, description="Seconds between publications, from 0.1 to 600.")
    ] = 10.0
    max_age_s: _MaxAge = 900.0

    def __post_init__(self) -> None:
        try:
            address = self.address
        except (KeyError, ValueError):
            # The text itself is not shown, since it may hold a password.
            raise ValueError(
                'broker must be "mqtts://HOST:PORT" or "mqtt://HOST:PORT". '
                "A login goes in username and password_file"
            ) from None
        if self.password_file and not self.username:
            raise ValueError("password_file needs a username")
        if not self.has_tls and (self.ca_file or self.tls_file):
            raise ValueError("ca_file and tls_file need a broker that starts with mqtts://")
        is_private = self.has_tls or address.is_loopback
        if self.password_file and not (is_private or self.cleartext_password):
            raise ValueError(
                f"the password would travel to {address.host} unencrypted: use mqtts://, or on a "
                "network that you trust set cleartext_password = true"
            )

    @property
    def has_tls(self) -> bool:
        return self.broker.lower().startswith("mqtts://")

    @property
    def address(self) -> Address:
        scheme, _, place = self.broker.partition("://")
        return _address(place.removesuffix("/"), _BROKER_PORTS[scheme.lower()])


def _address(text: str, usual_port: int) -> Address:
    address = parse_address(text, usual_port)
    if not address.port or address.host.isdigit():
        raise ValueError("a port or a host is missing")
    return address


def read_secret(folder: Path, name: str, key: str) -> bytes:
    """Errors do not name the file, since people put the secret itself where its name goes."""
    try:
        with (folder / name).open("rb") as file:
            content = file.read(_MAX_SECRET_BYTES + 1)
    except OSError as error:
        raise UserError(f"cannot read the file that {key} names: {error.strerror}") from None
    secret = content.removeprefix(b"\xef\xbb\xbf").strip(b"\r\n")
    if len(content) > _MAX_SECRET_BYTES or not re.fullmatch(rb"[^\0\r\n]+", secret):
        raise UserError(f"the file that {key} names must hold one line of UTF-8 text")
    return secret
