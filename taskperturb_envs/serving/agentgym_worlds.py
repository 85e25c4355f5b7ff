"""Answer with AgentGym's field names and texts, for each of the three worlds."""

from __future__ import annotations

import html
from collections.abc import Mapping, Sequence
from typing import cast

from starlette.requests import Request
from starlette.routing import Route

from taskperturb_envs.compat.science_scores import shown_points, shown_progress
from taskperturb_envs.compat.shown_names import shown_folder, shown_task_name
from taskperturb_envs.core.errors import one_of
from taskperturb_envs.envs.env import TaskPerturbEnv
from taskperturb_envs.serving.agentgym import Fields, Routes, field
from taskperturb_envs.serving.engines import Session
from taskperturb_envs.serving.rollout import ServedRollout
from taskperturb_envs.serving.service import episode_of
from taskperturb_envs.worlds.scienceworld import catalog
from taskperturb_envs.worlds.scienceworld.world import ScienceWorld
from taskperturb_envs.worlds.webshop.shop import pages

_ARRIVAL = "You arrive at loc "


class AlfworldRoutes(Routes):
    greeting = "This is environment AlfWorld."
    getters = ("observation", "available_actions", "detail")

    async def reset(self, id_: int, session: Session, fields: Fields) -> object:
        # AgentGym takes all three, and plays each as text.
        world_type = one_of("world_type", fields.get("world_type", "Text"), ("Text", "Embody", "Hybrid"))
        rollout = await self.begin(session, game := field(fields, "game", int), fields)
        rollout.echoed = {"world_type": world_type, "game": game}
        reply = self._reply(rollout)
        seen = {key: reply[key] for key in ("observation", "available_actions")}
        folder, slash, trial = rollout.assignment.task_id.partition("/")
        return {"id": id_, **seen, "task_type": f"{shown_folder(rollout) or folder}{slash}{trial}"}

    async def step(self, session: Session, action: str) -> object:
        return self._reply(await self.service.step(session, action))

    async def observation(self, session: Session) -> object:
        return self._reply(episode_of(session))["observation"]

    async def available_actions(self, session: Session) -> object:
        return episode_of(session).observation["actions"]

    async def detail(self, session: Session) -> object:
        rollout = episode_of(session)
        return {**rollout.echoed, **self._reply(rollout), "deleted": False}

    def _reply(self, rollout: ServedRollout) -> Fields:
        text = rollout.observation["text"]
        if not rollout.actions:
            text = "\n".join(text.split("\n\n")[1:])
        elif text.startswith(_ARRIVAL):
            text = text.partition(". ")[2]
        return {
            "observation": text,
            "reward": rollout.reward,
            "available_actions": rollout.observation["actions"],
            "done": bool(rollout.ended),
        }


class ScienceworldRoutes(Routes):
    greeting = "This is environment ScienceWorld."
    getters = ("observation", "action_hint", "goals", "detail", "task_description")

    async def reset(self, id_: int, session: Session, fields: Fields) -> object:
        self._reply(await self.begin(session, field(fields, "data_idx", int), fields))
        return await self.detail(session)

    async def step(self, session: Session, action: str) -> object:
        return self._reply(await self.service.step(session, action))

    async def task_description(self, session: Session) -> Fields:
        return {"task_description": episode_of(session).observation["task"]}

    async def detail(self, session: Session) -> object:
        rollout = episode_of(session)
        task = await self.service.engines.run(session, lambda _: shown_task_name(rollout))
        _, variation = catalog.parts(rollout.assignment.task_id)
        described = await self.task_description(session)
        return {"task_name": task, "var_num": variation, **described, **rollout.echoed, "deleted": False}

    async def action_hint(self, session: Session) -> object:
        def list_objects(env: TaskPerturbEnv) -> Sequence[str]:
            with cast(ScienceWorld, env.world).engine.game() as game:
                return game.objects()

        objects = await self.service.engines.run(session, list_objects)
        return {"possible_actions": episode_of(session).observation["actions"], "possible_objects": objects}

    async def goals(self, session: Session) -> object:
        return {
            "goals": await self.service.engines.run(session, lambda _: shown_progress(episode_of(session)))
        }

    def _reply(self, rollout: ServedRollout) -> Fields:
        score = shown_points(rollout)
        rollout.echoed = {
            "observation": rollout.observation["text"],
            "reward": score - rollout.echoed.get("score", 0),
            "score": score,
            "done": bool(rollout.ended),
        }
        return rollout.echoed


class WebshopRoutes(Routes):
    id_field = "env_idx"
    greeting = "ok"
    getters = ("observation", "available_actions", "instruction_text", "state")
    errors_have_status = True

    def routes(self) -> list[Route]:
        return [*super().routes(), self.route("GET", "list_envs", self._list)]

    def created(self, id_: int) -> object:
        return id_

    async def playing(self, id_: int, session: Session, fields: Fields) -> None:
        """Begin a new session on a drawn goal, as AgentGym does. Its last page stays readable at the end."""
        if session.rollout is None:
            await self.begin(session, None, {"with": fields["with"]})

    async def reset(self, id_: int, session: Session, fields: Fields) -> object:
        number = None if fields.get("session_id") is None else field(fields, "session_id", int)
        return (await self.begin(session, number, fields)).observation["text"], None

    async def step(self, session: Session, action: str) -> object:
        """Take a step. One after the end repeats the last page with no reward, as in AgentGym."""
        rollout = episode_of(session)
        reward = (
            0.0 if rollout.ended not in (None, "error") else (await self.service.step(session, action)).reward
        )
        return {
            "state": rollout.observation["text"],
            "reward": reward,
            "done": bool(rollout.ended),
            "info": None,
        }

    async def available_actions(self, session: Session) -> object:
        return pages.available_actions(episode_of(session).observation["actions"])

    async def instruction_text(self, session: Session) -> object:
        observation = episode_of(session).observation
        return pages.instruction_text(observation["task"], observation["actions"])

    async def state(self, session: Session) -> object:
        """Describe the page, which here has no address and no markup."""
        observation = episode_of(session).observation
        return {
            "url": "",
            "html": f"<pre>{html.escape(observation['text'])}</pre>",
            "instruction_text": pages.instruction_text(observation["task"]),
        }

    async def _list(self, request: Request) -> object:
        return self.service.sessions.ids()


ROUTES: Mapping[str, type[Routes]] = {
    "alfworld": AlfworldRoutes,
    "scienceworld": ScienceworldRoutes,
    "webshop": WebshopRoutes,
}
