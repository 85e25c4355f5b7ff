"""Serve the routes of WebShop's own site, whose clients and browsers hold the page's state."""

from __future__ import annotations

from urllib.parse import quote, unquote

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from taskperturb_envs.compat.site import (
    Answer,
    RequestOrder,
    Site,
    redirection,
    request_takes,
    shop_page,
    visit_of,
)
from taskperturb_envs.serving.draws import Asked, asked_in
from taskperturb_envs.serving.service import Service, episode_of
from taskperturb_envs.worlds.webshop.shop.pages import Place

_WITH = "with/"


def site_app(service: Service, site: Site) -> Starlette:
    order = RequestOrder()

    async def answer(path: str, body: bytes) -> Answer:
        settings, prefix = "", ""
        if path.startswith(_WITH):
            escaped, _, path = path.removeprefix(_WITH).partition("/")
            prefix = f"/{_WITH}{quote(settings := unquote(escaped), '=,')}"
        asked = msgspec.convert(asked_in(settings), Asked, strict=False)
        if moved := redirection(path, body, prefix):
            return moved
        name, place = site.read(path)
        returns = order.note(key := ascii((asked, name)), place)
        async with service.use(service.sessions.named(key), goes_on=False) as session:
            rollout = session.rollout
            last = rollout.echoed.get("place", Place()) if rollout else Place()
            resets, steps = request_takes(rollout, last, place, returns)
            if resets:
                await service.reset(session, site.task_id(name, place, rollout is None), asked, insist=False)
            rollout = episode_of(session)
            if steps:
                action = await service.engines.run(session, lambda _: visit_of(rollout).action_to(place))
                await service.step(session, action)
            rollout.echoed = {"place": place}
            if place.view == "done":
                return Answer(site.receipt(rollout, name, place))
            return Answer(await service.engines.run(session, lambda _: shop_page(rollout, name, prefix)))

    async def endpoint(request: Request) -> Response:
        # The decoded path could not tell a slash in a query from one between its parts.
        path = request.scope["raw_path"].decode(errors="replace").partition("?")[0].lstrip("/")
        try:
            reply = await answer(path, await request.body())
        except HTTPException:
            raise
        except Exception as error:
            reply = site.refusal(error)
        return Response(reply.body, reply.status, reply.headers)

    return Starlette(routes=[Route("/{path:path}", endpoint, methods=["GET", "POST"])])
