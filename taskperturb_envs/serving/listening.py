"""Open the server's socket, and decide who may reach it."""

from __future__ import annotations

import ipaddress
import os
import socket
import sys
from contextlib import suppress

from taskperturb_envs.core.errors import UsageError, port_number
from taskperturb_envs.core.secrets import remember_secret

TOKEN_VARIABLE = "TASKPERTURB_API_TOKEN"
# A trainer connects once for each rollout, all at the same moment.
BACKLOG = 4096


def read_token(token: str | None) -> str | None:
    token = os.environ.get(TOKEN_VARIABLE) if token is None else token
    if token is not None:
        if not (
            isinstance(token, str) and token.isascii() and token.isprintable() and token.split() == [token]
        ):
            raise UsageError(
                f"A token, in --token or {TOKEN_VARIABLE}, is one or more ASCII signs, with no space."
            )
        remember_secret(token)
    return token


def listen(host: str, port: int, is_guarded: bool) -> socket.socket:
    """Open the socket, for this machine alone unless it `is_guarded` by a token or by its network."""
    port_number("port", port, 0)
    try:
        # IPv4 comes first, as "localhost" should be reached at 127.0.0.1.
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        if not (is_guarded or ipaddress.ip_address(address[0]).is_loopback):
            raise UsageError(
                f"Other machines could reach {host}. Set {TOKEN_VARIABLE} or --token, or give "
                "--trusted-network if everybody who can reach it may use it."
            )
        return socket.create_server(address, family=family, backlog=BACKLOG)
    except (OSError, UnicodeError) as error:
        raise UsageError(f"Cannot listen on {host}, port {port}: {error}. Choose another.") from None


def allow_many_connections() -> None:
    """Raise the limit on open files, whose usual 1,024 is fewer than a trainer's rollouts."""
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):
            most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def address_of(listening: socket.socket) -> str:
    host, port, *_ = listening.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
