"""The address at which sites reach the server."""

import re
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

from flce.core.errors import InputError

USUAL_PORT = 8443


class HostPort(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def ip(self) -> IPv4Address | IPv6Address | None:
        try:
            return ip_address(self.host)
        except ValueError:
            return None

    def to_listen_at(self) -> "HostPort":
        """A public name may be that of a router, so the server listens on all of its own addresses."""
        if self.host == "localhost" or (self.ip and self.ip.is_loopback):
            return self
        return HostPort("::" if ":" in self.host else "0.0.0.0", self.port)


def parse_address(text: str) -> HostPort:
    found = re.fullmatch(r"(?:([a-z0-9.-]+)|\[([0-9a-f:.]+)\])(?::([0-9]{1,5}))?", text.lower())
    if not found or not 0 < int(found[3] or USUAL_PORT) < 2**16:
        raise InputError(f"Bad address {text!r}. Write it as HOST or HOST:PORT, without https://.")
    return HostPort(found[1] or found[2], int(found[3] or USUAL_PORT))
