"""Serve any world as an environment of OpenEnv's own library."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Annotated, Any, NoReturn

import msgspec
from openenv.core.env_server import (
    Action,
    ConcurrencyConfig,
    Environment,
    Observation,
    State,
    create_fastapi_app,
)
from openenv.core.env_server.types import EnvironmentMetadata
from pydantic import Field
from starlette.responses import Response
from starlette.types import ASGIApp

from taskperturb_envs.core.errors import TaskPerturbError, UsageError, unknown
from taskperturb_envs.core.version import __version__
from taskperturb_envs.core.world import searchable
from taskperturb_envs.serving.draws import Asked
from taskperturb_envs.serving.guard import json_response
from taskperturb_envs.serving.rollout import ServedRollout
from taskperturb_envs.serving.service import Service
from taskperturb_envs.serving.sessions import NoSession


class TextAction(Action):  # type: ignore[misc]
    """This is one action in a text world."""

    # With one required field, `verifiers` takes a plain reply, and it sends the reply "0" as a number.
    action: str = Field(
        coerce_numbers_to_str=True,
        description="One command, in the form of the observation's `actions`. If the task cannot be done as "
        "it is written, ask[your question].",
    )


class TextObservation(Observation):  # type: ignore[misc]
    """This is what the agent sees."""

    task: str = Field(description="The task to do.")
    text: str = Field(description="What the world says.")
    actions: list[str] = Field(description="The commands on offer, some of which may have blanks to fill.")


class _Reset(Asked, kw_only=True, frozen=True, forbid_unknown_fields=True):
    task_id: Annotated[str, msgspec.Meta(max_length=1000)] | int | None = None
    index: Annotated[int, msgspec.Meta(ge=0)] | None = None
    episode_id: str | None = None


class ServedWorld(Environment):  # type: ignore[misc]
    """This serves one connection. The library makes many that go unused, so a reset opens the session."""

    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self, service: Service, task_ids: Sequence[str], known_ids: Collection[str]) -> None:
        super().__init__()
        self._service, self._task_ids, self._known_ids = service, task_ids, known_ids
        self._session: tuple[int, asyncio.AbstractEventLoop] | None = None
        self._episode_id: str | None = None
        self._progress: dict[str, object] = {}

    async def reset_async(self, **given: Any) -> TextObservation:
        try:
            asked = msgspec.convert(given, _Reset)
        except msgspec.ValidationError as error:
            raise UsageError(f"{error}. A reset takes: {', '.join(_Reset.__struct_fields__)}.") from None
        task_id, service = self._task_id(asked), self._service
        self._session = self._session or (service.sessions.create(counted=True), asyncio.get_running_loop())
        async with service.sessions.use(self._session[0]) as session:
            rollout = await service.reset(session, task_id, asked, insist=asked.perturbation is not None)
        self._episode_id = asked.episode_id
        return self._observe(rollout, None)

    async def step_async(self, action: TextAction, **ignored: Any) -> TextObservation:
        if self._session is None:
            raise UsageError(
                "There is no episode. Connect to /ws, as OpenEnv's client does, and reset first."
            )
        async with self._service.use(self._session[0]) as session:
            rollout = await self._service.step(session, action.action)
        return self._observe(rollout, rollout.reward)

    def reset(self, *arguments: object, **keywords: object) -> NoReturn:
        raise UsageError("Sessions live on the server's event loop. Use reset_async and step_async.")

    step = reset

    @property
    def state(self) -> State:
        return State(episode_id=self._episode_id, **self._progress)

    def get_metadata(self) -> EnvironmentMetadata:
        name, split = self._service.world.name, self._service.split
        return EnvironmentMetadata(name=name, description=f"{name}, split {split}", version=__version__)

    def close(self) -> None:
        """Close the session. The library calls this from any thread."""
        if self._session:
            (id_, loop), self._session = self._session, None
            asyncio.run_coroutine_threadsafe(self._close(id_), loop)

    async def _close(self, id_: int) -> None:
        with suppress(NoSession):
            await self._service.close_session(id_)

    def _task_id(self, asked: _Reset) -> str | None:
        task_ids = self._task_ids
        if asked.index is None:
            if asked.task_id is not None and str(asked.task_id) not in self._known_ids:
                raise unknown("task id", asked.task_id, task_ids)
            return None if asked.task_id is None else str(asked.task_id)
        if asked.task_id is not None or asked.index >= len(task_ids):
            raise UsageError(f"Give either a task_id, or an index from 0 to {len(task_ids) - 1}.")
        return task_ids[asked.index]

    def _observe(self, rollout: ServedRollout, reward: float | None) -> TextObservation:
        self._progress = {"step_count": len(rollout.actions), **rollout.evaluation()}
        return TextObservation(**rollout.observation, reward=reward, done=bool(rollout.ended))


def openenv_app(service: Service, task_ids: Sequence[str]) -> ASGIApp:
    # Unlike `create_app`, this never adds the Gradio page, which reports its use.
    app: Any = create_fastapi_app(
        partial(ServedWorld, service, task_ids, searchable(task_ids)),
        TextAction,
        TextObservation,
        concurrency_config=ConcurrencyConfig(
            max_concurrent_envs=service.limits.max_sessions, session_timeout=service.limits.idle_seconds
        ),
        env_name=service.world.name,
        mode="simulation",
    )
    app.add_exception_handler(TaskPerturbError, _refuse)
    return app  # type: ignore[no-any-return]


def _refuse(request: object, error: Exception) -> Response:
    return json_response({"detail": str(error)}, HTTPStatus.BAD_REQUEST)
