"""Answer the health route, and check a request's token and size before either protocol sees it."""

from __future__ import annotations

import asyncio
import base64
import hmac
import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from taskperturb_envs.core.limits import LARGEST_REQUEST
from taskperturb_envs.results.episodes import Settings

_NO_TOKEN = "Send the server's token as `Authorization: Bearer TOKEN`, or use http://any:TOKEN@HOST:PORT."
_TOO_LARGE = f"A request has at most {LARGEST_REQUEST:,} bytes."
_STOPPING = "The server is stopping."
_GOING_AWAY = 1001


def json_response(content: object, status: int = HTTPStatus.OK) -> Response:
    """Answer with JSON in ASCII, since a catalogue's text can hold what UTF-8 cannot."""
    return Response(json.dumps(content, separators=(",", ":")), status, media_type="application/json")


class Guard:
    def __init__(
        self, app: ASGIApp, health: Callable[[], Settings], token: str | None, idle_seconds: float
    ) -> None:
        # The middleware is for a body that does not state its length.
        self._app = RequestBodyLimitMiddleware(app, LARGEST_REQUEST)
        self._health, self._token, self._idle_seconds = health, token, idle_seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = None if scope["type"] == "lifespan" else self._early_answer(scope)
        if scope["type"] == "websocket" and not answer:
            receive = partial(self._receive_unless_idle, receive, send)
        try:
            await (answer or self._app)(scope, receive, send)
        except asyncio.CancelledError:
            # uvicorn ends what outlasts its time for stopping, and would print a traceback for each.
            if scope["type"] == "http":
                await json_response({"error": _STOPPING}, HTTPStatus.SERVICE_UNAVAILABLE)(
                    scope, receive, send
                )

    def _early_answer(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        if scope["path"] == "/health":
            return json_response(self._health())
        if self._token and not hmac.compare_digest(_sent_token(headers), self._token.encode()):
            return json_response({"error": _NO_TOKEN}, HTTPStatus.UNAUTHORIZED)
        if int(headers.get("content-length", 0)) > LARGEST_REQUEST:
            return json_response({"error": _TOO_LARGE}, 413)
        return None

    async def _receive_unless_idle(self, receive: Receive, send: Send) -> Message:
        """Close an idle connection, which OpenEnv would keep for ever after ending its session."""
        try:
            return await asyncio.wait_for(receive(), self._idle_seconds)
        except asyncio.TimeoutError:
            reason = f"The session was idle for over {self._idle_seconds:g} seconds."
            await send({"type": "websocket.close", "code": _GOING_AWAY, "reason": reason})
            return {"type": "websocket.disconnect", "code": _GOING_AWAY}


def _sent_token(headers: Headers) -> bytes:
    """Read the token from Bearer, or from Basic, which is how clients send an address's password."""
    scheme, _, sent = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(sent).partition(b":")[2]
    return sent.encode("latin-1") if scheme.lower() == "bearer" else b""
