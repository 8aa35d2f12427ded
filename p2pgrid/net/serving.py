"""Addresses and listeners of the services beside the grid: dashboard, metrics and MQTT."""

import re
import socket
from contextlib import suppress

from p2pgrid.model.errors import UserError
from p2pgrid.model.nodes import Address


def parse_address(text: str, usual_port: int) -> Address:
    return Address.parse(text if re.search(r":[0-9]+\Z", text) else f"{text}:{usual_port}")


def listen(address: Address, what: str) -> socket.socket:
    family = socket.AF_INET6 if address.is_ipv6 else socket.AF_INET
    try:
        return socket.create_server(address, family=family)
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise UserError(f"cannot serve {what} on {address}: {cause}") from error


def names_loopback(host_header: str) -> bool:
    """Another site can point its own name at loopback, but its pages still send that name."""
    with suppress(ValueError):
        return Address.parse(host_header.lower()).is_loopback
    return False
