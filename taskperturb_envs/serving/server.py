"""Put a server's parts together, and run them with uvicorn."""

from __future__ import annotations

import math
import socket

import uvicorn
from starlette.types import ASGIApp

from taskperturb_envs.compat.site import Site
from taskperturb_envs.core.limits import LARGEST_REQUEST
from taskperturb_envs.serving.agentgym_worlds import ROUTES
from taskperturb_envs.serving.guard import Guard
from taskperturb_envs.serving.listening import BACKLOG, allow_many_connections
from taskperturb_envs.serving.numbering import Numbering
from taskperturb_envs.serving.protocols import AGENTGYM, SITE
from taskperturb_envs.serving.service import Service
from taskperturb_envs.serving.site import site_app

_GRACE_SECONDS = 3


def protocol_app(protocol: str, service: Service, tasks: object) -> tuple[ASGIApp, str]:
    """Return the protocol's routes, and a sentence on how they name tasks."""
    if protocol == AGENTGYM:
        numbering = Numbering(service.world, tasks)
        return ROUTES[service.world.name](service, numbering).app(), numbering.about
    if protocol == SITE:
        return site_app(service, site := Site(service.world)), site.about
    from taskperturb_envs.serving.openenv import openenv_app

    template = service.engines.template
    task_ids = template.task_ids if template.holdout else service.world.task_ids
    about = f"A reset takes a task_id, or an index from 0 to {len(task_ids) - 1}."
    return openenv_app(service, task_ids), about


def run(app: ASGIApp, service: Service, listening: socket.socket, token: str | None) -> None:
    """Serve until SIGTERM or Ctrl-C, which uvicorn raises again once open requests are answered."""
    allow_many_connections()
    idle_seconds = service.limits.idle_seconds
    config = uvicorn.Config(
        Guard(app, service.health, token, idle_seconds),
        log_config=None,
        access_log=False,
        proxy_headers=False,
        backlog=BACKLOG,
        ws_max_size=LARGEST_REQUEST,
        # A client that is busy generating answers no ping, and would find its pooled connection closed.
        ws_ping_interval=None,
        timeout_keep_alive=math.ceil(idle_seconds),
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    server = uvicorn.Server(config)
    service.is_stopping = lambda: server.should_exit
    server.run([listening])
