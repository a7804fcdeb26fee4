"""What every kind of discovery server is reduced to: services, and their instances' addresses."""

import ipaddress
import re
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, Protocol

# By service, the `host:port` of each instance that is fit for calls. There may be none.
Listing = Mapping[str, frozenset[str]]
Publish = Callable[[Listing], None]

_SERVICE = re.compile(r"\w[\w.-]{0,252}")
# URL parsers read a name whose last label is a number as an IPv4 address.
_HOST_NAME = re.compile(r"([\w-]{1,63}\.){0,16}(?!(0x[0-9a-f]*|\d+)\.?$)[\w-]{1,63}\.?", re.A)


class Instance(NamedTuple):
    service: str
    address: str


class Directory(Protocol):
    async def follow(self, publish: Publish) -> None:
        """Publishes the whole listing at once, and after each change. Ends in OSError."""


def is_wanted(service: str, patterns: Iterable[str]) -> bool:
    return bool(_SERVICE.fullmatch(service)) and any(fnmatchcase(service, p) for p in patterns)


def addresses(hosts_and_ports: Iterable[tuple[Any, Any]]) -> frozenset[str]:
    """The valid `host:port` addresses. Whoever registers one controls no other part of the URL."""
    return frozenset(
        f"{name}:{port}"
        for host, port in hosts_and_ports
        if type(port) is int and 0 < port < 65536 and isinstance(host, str)
        if (name := _host_in_url(host.lower()))
    )


def _host_in_url(host: str) -> str | None:
    try:
        ip = ipaddress.ip_address(host)
    except ValueError:
        return host if _HOST_NAME.fullmatch(host) else None
    ip = getattr(ip, "ipv4_mapped", None) or ip
    # Link-local addresses are where clouds serve a machine's credentials.
    if "%" in host or ip.is_link_local or ip.is_multicast or ip.is_unspecified:
        return None
    return f"[{ip}]" if ip.version == 6 else str(ip)
