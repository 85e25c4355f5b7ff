"""Reset, step and close sessions, for either protocol."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

import msgspec

from taskperturb_envs.core.errors import NoValidPerturbation, UsageError
from taskperturb_envs.envs.env import OtherSide, TaskPerturbEnv
from taskperturb_envs.episodes.log import LEFT, describe_fault
from taskperturb_envs.episodes.rollout import settle_regardless
from taskperturb_envs.perturbations.kinds import NONE
from taskperturb_envs.results.episodes import Settings
from taskperturb_envs.serving.draws import Asked, Draws, GroupDraw, is_train_task
from taskperturb_envs.serving.engines import Engines, Session
from taskperturb_envs.serving.recording import Recorder
from taskperturb_envs.serving.rollout import ServedRollout
from taskperturb_envs.serving.sessions import Limits, NoSession, Sessions

_LOG = logging.getLogger("taskperturb_envs")


class Service:
    """A service plays one world's sessions. `is_out_of_moves` is a protocol's limit on other than steps."""

    def __init__(
        self, engines: Engines, draws: Draws, limits: Limits, is_out_of_moves: Callable[[ServedRollout], bool]
    ) -> None:
        template = engines.template
        draws.selection.check_supported(template.world)
        template.check_files(draws.selection)
        self.world, self.split, self.limits = template.world, template.split, limits
        self.engines, self.sessions = engines, Sessions(limits, engines.take_back)
        self.recorder: Recorder | None = None
        self.is_stopping: Callable[[], bool] = lambda: False
        self._draws, self._is_out_of_moves = draws, is_out_of_moves
        self._counts = dict.fromkeys(("resets", "perturbed", "no_valid_form", "steps", "lost_episodes"), 0)

    @asynccontextmanager
    async def use(self, id_: int, goes_on: bool = True) -> AsyncIterator[Session]:
        """Hold a session for one request. If that `goes_on` with an episode, a lost session is its error.

        So is any fault of the server's, which a client may catch and take for the agent's failure.
        """
        try:
            async with self.sessions.use(id_) as session:
                try:
                    yield session
                except (UsageError, NoValidPerturbation, msgspec.DecodeError):
                    raise
                except Exception as fault:
                    self._lose(session, fault)
                    raise
        except NoSession:
            if goes_on and self.recorder:
                self.recorder.note_refused(id_)
            raise

    async def reset(self, session: Session, task_id: str | None, asked: Asked, insist: bool) -> ServedRollout:
        """Begin an episode. With `insist`, a task with no valid form of the perturbation is an error."""
        is_train = task_id is not None and is_train_task(self.world, task_id)
        draw = self._draws.draw(task_id, asked, redraws=is_train and not self.recorder)
        self._leave(session)
        try:
            async with draw.lock:
                rollout = await self.engines.run(session, partial(self._begin, draw, session.id))
        except Exception as fault:
            if self.recorder and not isinstance(fault, NoValidPerturbation | OtherSide):
                self.recorder.note_failed_reset(draw, describe_fault(fault))
            raise
        if (refused := rollout.assignment.refused) and insist:
            raise NoValidPerturbation(refused)
        if refused and not self._counts["no_valid_form"]:
            _LOG.warning("%s. Such tasks are played unperturbed, and /health counts them.", refused)
        self._counts["resets"] += 1
        self._counts["no_valid_form"] += bool(refused)
        self._counts["perturbed"] += rollout.assignment.applied.kind != NONE
        session.rollout = rollout
        return rollout

    async def step(self, session: Session, action: str) -> ServedRollout:
        rollout = episode_of(session)
        if rollout.ended:
            raise UsageError("The episode has finished. Reset the session before its next step.")
        try:
            await self.engines.run(session, lambda env: self._step(rollout, action))
        except Exception as fault:
            self._lose(session, fault)
            raise
        self._counts["steps"] += 1
        self._draws.note_step(rollout.assignment)
        if rollout.ended:
            self.engines.take_back(session)
        return rollout

    async def close_session(self, id_: int) -> None:
        async with self.sessions.use(id_) as session:
            # A server that stops closes its connections, and then no client has left its episode.
            if not self.is_stopping():
                self._leave(session)
            self.sessions.remove(id_)

    def close(self) -> None:
        self.sessions.close()

    def health(self) -> Settings:
        return {
            "status": "not recording" if self.recorder and self.recorder.fault else "healthy",
            "env": self.world.name,
            "tasks": len(self.world.task_ids),
            "sessions": len(self.sessions),
            **self.limits._asdict(),
            **self._counts,
            "replays": self.engines.replays,
        }

    def _begin(self, draw: GroupDraw, id_: int, env: TaskPerturbEnv) -> ServedRollout:
        if draw.assignment is None and draw.task_id is not None:
            draw.assignment = settle_regardless(env, draw.seed, draw.task_id, draw.selection)
        draw.assignment = draw.assignment or env.settle(draw.seed, None, draw.selection)
        rollout = ServedRollout(env, draw.assignment)
        if self.recorder:
            self.recorder.begin(rollout, draw, id_)
        return rollout

    def _step(self, rollout: ServedRollout, action: str) -> None:
        rollout.step(action)
        if self._is_out_of_moves(rollout):
            rollout.end("step_limit")
        if self.recorder:
            self.recorder.update(rollout)

    def _end(self, session: Session, how: str, error: str | None = None) -> None:
        if session.rollout:
            session.rollout.end(how, error)
            if self.recorder:
                self.recorder.update(session.rollout)

    def _lose(self, session: Session, fault: Exception) -> None:
        if session.rollout and not session.rollout.ended:
            self._counts["lost_episodes"] += 1
            self._end(session, "error", describe_fault(fault))

    def _leave(self, session: Session) -> None:
        self._end(session, LEFT)
        session.rollout = None


def episode_of(session: Session) -> ServedRollout:
    if session.rollout is None:
        raise UsageError("There is no episode. Reset the session first.")
    return session.rollout
