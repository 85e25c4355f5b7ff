"""This module has the command `serve`, which serves one world over HTTP."""

from __future__ import annotations

import math
import os
from contextlib import ExitStack, closing, suppress
from importlib import import_module
from pathlib import Path

from taskperturb_envs.core.errors import MissingExtra, UsageError, at_least, one_of, switch, whole_number
from taskperturb_envs.core.signals import termination_as_interrupt
from taskperturb_envs.envs.arguments import DataArgument, join_arguments
from taskperturb_envs.envs.registration import WORLDS, EnvArgument
from taskperturb_envs.envs.task_lists import StepLimitsArgument, TasksArgument
from taskperturb_envs.episodes.pool import EnvPool
from taskperturb_envs.perturbations.holdout import HoldoutArgument
from taskperturb_envs.perturbations.selection import DEFAULT_SEVERITY, PerturbationArgument
from taskperturb_envs.results.episodes import Settings
from taskperturb_envs.runs.plan import world_record
from taskperturb_envs.runs.served import EPISODES, begin_recording, pair_episodes
from taskperturb_envs.runs.trained_tasks import read_worlds
from taskperturb_envs.serving.listening import address_of, listen, read_token
from taskperturb_envs.serving.protocols import (
    AGENTGYM,
    MOST_SESSIONS,
    OPENENV,
    SITE,
    limited,
    protocol_arguments,
)


def serve(
    env: EnvArgument | None = None,
    *,
    protocol: str = AGENTGYM,
    perturbation: PerturbationArgument = None,
    rate: float | None = None,
    data: DataArgument = None,
    split: str | None = None,
    tasks: TasksArgument = None,
    step_limits: StepLimitsArgument = None,
    holdout: HoldoutArgument = None,
    side: str | None = None,
    seed: int = 0,
    redraw_seconds: float = 60,
    env_args: Settings | None = None,
    out: str | os.PathLike[str] | None = None,
    host: str = "127.0.0.1",
    port: int = 36001,
    token: str | None = None,
    trusted_network: bool = False,
    max_sessions: int | None = None,
    max_loaded: int = 512,
    idle_seconds: float = 3600,
) -> None:
    """Serve one world until SIGTERM or Ctrl-C, and print its address first.

    The arguments that are not listed here are those of `diagnose`.

    Args:
        protocol: "agentgym", "openenv", or "site" for WebShop's own pages.
        split: "train", "valid", "test", "all", or upstream's own name. The default is "test", or "all" where
            the protocol's numbers or `tasks` name the tasks.
        seed: Fixes every draw.
        rate: The share of draws that are perturbed. The default is 1.
        redraw_seconds: A train task gets a new draw at a reset that comes so long after its last step.
            With `inf`, or with `out`, it never does.
        out: A folder to record episodes in, which `report` pairs.
        host: The address to listen on. Any but a loopback one needs a `token` or `trusted_network`.
        port: The port, or 0 for a free one.
        token: What every request but `/health` must carry. The default is `$TASKPERTURB_API_TOKEN`.
        trusted_network: Whether everybody who can reach `host` may use the server.
        max_sessions: The most open sessions. The default is 250,000, or 512 for OpenEnv.
        max_loaded: The most sessions in memory. The others wait on disk, and are replayed when used.
        idle_seconds: A session ends after so long without a request.
    """
    one_of("protocol", protocol, MOST_SESSIONS)
    try:
        import_module(f"{__package__}.{protocol}")
        from taskperturb_envs.serving.server import protocol_app, run
    except ImportError as error:
        raise MissingExtra.needed_by("serve", "openenv" if protocol == OPENENV else "serve", error) from error
    # These bring asyncio, which `import taskperturb_envs` should not wait for.
    from taskperturb_envs.compat.site import site_arguments
    from taskperturb_envs.serving.draws import Draws
    from taskperturb_envs.serving.engines import Engines
    from taskperturb_envs.serving.recording import Recorder
    from taskperturb_envs.serving.service import Service
    from taskperturb_envs.serving.sessions import Limits

    limits = Limits(
        whole_number("max_sessions", MOST_SESSIONS[protocol] if max_sessions is None else max_sessions, 1),
        whole_number("max_loaded", max_loaded, 1),
        at_least("idle_seconds", idle_seconds, 0.1),
    )
    if redraw_seconds != math.inf:
        at_least("redraw_seconds", redraw_seconds, 0.1)
    token, seed = read_token(token), whole_number("seed", seed, 0)
    named = {"holdout": holdout, "side": side, "tasks": tasks, "step_limits": step_limits}
    shared = join_arguments(env_args, perturbation=perturbation, rate=rate, **named)
    if "rate" in shared and shared.get("perturbation") is None:
        raise UsageError("A rate needs a --perturbation, such as swap. Without one, nothing is perturbed.")
    severity = shared.get("severity", DEFAULT_SEVERITY)
    draws = Draws(shared.pop("perturbation", None), shared.pop("rate", 1), severity, seed, redraw_seconds)
    (name, arguments), *others = read_worlds(
        env or ("webshop" if protocol == SITE else None), data, split, shared
    ).items()
    if others:
        raise UsageError("A server has one world. Give --env once, and start another server for the next.")
    arguments = protocol_arguments(protocol, name, arguments)
    if protocol == SITE:
        arguments = site_arguments(arguments)
    folder = None if out is None else Path(out).expanduser()
    with termination_as_interrupt(), ExitStack() as stack:
        is_guarded = switch("trusted_network", trusted_network) or token is not None
        listening = stack.enter_context(listen(host, port, is_guarded))
        played_with, is_out_of_moves = limited(protocol, name, arguments)
        engines = stack.enter_context(closing(Engines(EnvPool(name, played_with))))
        service = stack.enter_context(closing(Service(engines, draws, limits, is_out_of_moves)))
        app, numbers = protocol_app(protocol, service, shared.get("tasks"))
        if folder:
            begin_recording(
                folder, protocol, world_record(name, arguments, engines.template, 1), draws.requests, seed
            )
            service.recorder = stack.enter_context(
                closing(Recorder(folder, name, engines.template, protocol != SITE))
            )
        with suppress(KeyboardInterrupt):
            print(
                f"Serving {name} for {protocol} at {address_of(listening)}\n"
                f"Data {service.world.source.data}, split {service.split}. {numbers}",
                flush=True,
            )
            run(app, service, listening, token)
    # `report` could not make a user's own world again, so its episodes are paired now.
    if folder and name not in WORLDS and any(folder.glob(f"{EPISODES}/*/*")):
        pair_episodes(folder, arguments)
    if service.recorder:
        service.recorder.check()
