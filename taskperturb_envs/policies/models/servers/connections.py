"""Open connections on which a time-out bounds the whole answer, and not each wait for a byte."""

from __future__ import annotations

import http.client
import io
import os
import socket
from time import monotonic
from typing import Any

import urllib3
from requests.utils import DEFAULT_CA_BUNDLE_PATH, get_auth_from_url, get_environ_proxies, select_proxy

_MOST_CONNECTIONS = 1024


def open_pool(url: str) -> urllib3.PoolManager:
    """Open a pool of connections for a URL. Proxies and certificates are found as `requests` finds them."""
    bundle = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("SSL_CERT_FILE") or DEFAULT_CA_BUNDLE_PATH
    pool: urllib3.PoolManager
    if proxy := select_proxy(url, get_environ_proxies(url)):
        login = ":".join(get_auth_from_url(proxy))
        headers = urllib3.make_headers(proxy_basic_auth=login) if login != ":" else None
        pool = urllib3.ProxyManager(proxy, proxy_headers=headers, maxsize=_MOST_CONNECTIONS, ca_certs=bundle)
    else:
        pool = urllib3.PoolManager(maxsize=_MOST_CONNECTIONS, ca_certs=bundle)
    pool.pool_classes_by_scheme = {"http": HTTPPool, "https": HTTPSPool}
    return pool


class _TimedReader(io.RawIOBase):
    """This reader makes a deadline of the socket's time-out, which urllib3 has set to the time left."""

    def __init__(self, sock: socket.socket, raw: Any) -> None:
        self._socket, self._raw = sock, raw
        self._deadline = monotonic() + (sock.gettimeout() or 0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        if (left := self._deadline - monotonic()) <= 0:
            raise TimeoutError("timed out")
        self._socket.settimeout(left)
        count: int | None = self._raw.readinto(buffer)
        return count

    def close(self) -> None:
        self._raw.close()
        super().close()


class _TimedResponse(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *arguments: Any, **keywords: Any) -> None:
        super().__init__(sock, *arguments, **keywords)
        self.fp = io.BufferedReader(_TimedReader(sock, self.fp.detach()))


class HTTPConnection(urllib3.connection.HTTPConnection):
    response_class = _TimedResponse


class HTTPSConnection(urllib3.connection.HTTPSConnection):
    response_class = _TimedResponse


class HTTPPool(urllib3.HTTPConnectionPool):
    ConnectionCls = HTTPConnection


class HTTPSPool(urllib3.HTTPSConnectionPool):
    ConnectionCls = HTTPSConnection
