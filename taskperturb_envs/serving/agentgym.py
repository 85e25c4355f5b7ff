"""Offer the routes that AgentGym's servers have in common, and report errors as they do."""

from __future__ import annotations

import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from http import HTTPStatus
from typing import Any, ClassVar, TypeVar

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Mount, Route

from taskperturb_envs.compat.not_offered import tell_refusal
from taskperturb_envs.core.errors import EngineError, TaskPerturbError, UsageError
from taskperturb_envs.core.secrets import hide_secrets
from taskperturb_envs.episodes.log import describe_fault
from taskperturb_envs.serving.draws import Asked, asked_in
from taskperturb_envs.serving.engines import Session
from taskperturb_envs.serving.guard import json_response
from taskperturb_envs.serving.numbering import Numbering
from taskperturb_envs.serving.rollout import ServedRollout
from taskperturb_envs.serving.service import Service, episode_of
from taskperturb_envs.serving.sessions import Full, NoSession

T = TypeVar("T")
Fields = Mapping[str, Any]
Handler = Callable[[int, Session, Fields], Awaitable[object]]
_LOG = logging.getLogger("taskperturb_envs")
_STATUSES = {
    NoSession: HTTPStatus.NOT_FOUND,
    Full: HTTPStatus.SERVICE_UNAVAILABLE,
    EngineError: HTTPStatus.INTERNAL_SERVER_ERROR,
}


class Routes(ABC):
    """A subclass has one world's routes. `getters` are its GET routes, each a method that takes a session."""

    id_field = "id"
    greeting: ClassVar[str]
    getters: ClassVar[tuple[str, ...]]
    errors_have_status = False

    def __init__(self, service: Service, numbering: Numbering) -> None:
        self.service, self.numbering, self._told = service, numbering, set[str]()

    def app(self) -> Starlette:
        routes = self.routes()
        # The client puts each route after its address, so the address can ask for what the client cannot.
        return Starlette(routes=[*routes, Mount("/with/{asked}", routes=routes)])

    def routes(self) -> list[Route]:
        getters = (*self.getters, "evaluation")
        return [
            self.route("POST", "step", partial(self._in_session, self._step)),
            self.route("POST", "reset", partial(self._in_session, self.reset)),
            self.route("POST", "create", self._create),
            self.route("POST", "close", self._close),
            *(
                self.route("GET", name, partial(self._in_session, partial(self._get, name)))
                for name in getters
            ),
            self.route("GET", "", self._greet),
        ]

    def route(self, method: str, name: str, answer: Callable[[Request], Awaitable[object]]) -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                return json_response(await answer(request))
            except (msgspec.DecodeError, ClientDisconnect) as error:
                return json_response({"error": f"Malformed request: {error}"}, 422)
            except HTTPException:
                raise
            except TaskPerturbError as error:
                message, status = hide_secrets(str(error)), _STATUSES.get(type(error), HTTPStatus.BAD_REQUEST)
                tell_refusal(self._told, f"/{name} was refused", message)
            except Exception as error:
                _LOG.exception("/%s failed.", name)
                message, status = describe_fault(error), HTTPStatus.INTERNAL_SERVER_ERROR
            return json_response({"error": message}, status if self.errors_have_status else 200)

        return Route(f"/{name}", endpoint, methods=[method])

    @abstractmethod
    async def reset(self, id_: int, session: Session, fields: Fields) -> object: ...

    @abstractmethod
    async def step(self, session: Session, action: str) -> object: ...

    def created(self, id_: int) -> object:
        return {"id": id_}

    async def playing(self, id_: int, session: Session, fields: Fields) -> None:
        """Make sure that there is an episode to step or to look at."""
        if episode_of(session).ended:
            raise UsageError(f"The task with environment {id_} has finished. Reset it.")

    async def begin(self, session: Session, number: int | None, fields: Fields) -> ServedRollout:
        """Reset the session. Only a client that asks for a perturbation in the body can take a refusal."""
        task_id = None if number is None else self.numbering.task_id(number)
        in_body = {key: fields[key] for key in Asked.__struct_fields__ if fields.get(key) is not None}
        asked = msgspec.convert({**fields["with"], **in_body}, Asked, strict=False)
        return await self.service.reset(session, task_id, asked, insist="perturbation" in in_body)

    async def observation(self, session: Session) -> object:
        return episode_of(session).observation["text"]

    async def evaluation(self, session: Session) -> object:
        return episode_of(session).evaluation()

    async def _greet(self, request: Request) -> object:
        return self.greeting

    async def _create(self, request: Request) -> object:
        msgspec.convert(asked_in(request.path_params.get("asked", "")), Asked, strict=False)
        return self.created(self.service.sessions.create())

    async def _close(self, request: Request) -> object:
        await self.service.close_session(field(await _fields(request), self.id_field, int))
        return True

    async def _in_session(self, handler: Handler, request: Request) -> object:
        fields = await _fields(request)
        id_ = field(fields, self.id_field, int)
        async with self.service.use(id_, goes_on=handler != self.reset) as session:
            return await handler(id_, session, fields)

    async def _step(self, id_: int, session: Session, fields: Fields) -> object:
        action = field(fields, "action", str)
        await self.playing(id_, session, fields)
        return await self.step(session, action)

    async def _get(self, name: str, id_: int, session: Session, fields: Fields) -> object:
        if name != "evaluation":
            await self.playing(id_, session, fields)
        return await getattr(self, name)(session)


async def _fields(request: Request) -> Fields:
    """Return the request's fields, and under "with" those of its address."""
    sent: Fields = request.query_params
    if request.method == "POST":
        try:
            sent = msgspec.convert(json.loads(await request.body()), dict[str, object])
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            raise msgspec.DecodeError(f"its body must be a JSON object ({error})") from None
    return {**sent, "with": asked_in(request.path_params.get("asked", ""))}


def field(fields: Fields, name: str, kind: type[T]) -> T:
    try:
        return msgspec.convert(fields.get(name), kind, strict=False)
    except msgspec.ValidationError as error:
        raise msgspec.ValidationError(f"{error} as `{name}`") from None
