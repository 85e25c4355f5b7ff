"""This module runs an episode that an agent plays in its own loop, with as many attempts as it likes."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import Any

import gymnasium as gym

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.core.secrets import hide_secrets
from taskperturb_envs.core.seeding import derive_seed
from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.episodes.records import Reply
from taskperturb_envs.episodes.rollout import Rollout
from taskperturb_envs.policies.agent import AgentEnv, AgentInfo
from taskperturb_envs.results.episodes import EpisodeRecord
from taskperturb_envs.runs.execution.policy_runner import NotAnAction, action_text
from taskperturb_envs.runs.execution.task_runner import Call, Meter, Play


class AgentEpisode:
    """This holds an agent's attempts at one episode.

    `names` tell that episode from every other, and make its key.
    """

    def __init__(self, first: Rollout, meter: Meter, *names: object) -> None:
        self._attempt, self._meter = first, meter
        self._key = hashlib.sha256(ascii((first.assignment.seed, *names)).encode()).hexdigest()[:32]
        self._records: list[EpisodeRecord] = []
        self._reported = Reply("")
        self._fault: Exception | None = None
        self._begun = self._over = False

    def play(self, agent: Callable[[AgentEnv], object]) -> Play[EpisodeRecord]:
        env, assignment = self._attempt.env, self._attempt.assignment
        spaces = env.observation_space, env.action_space
        assert assignment.step_limit
        told = self._key, derive_seed(assignment.seed, "agent"), assignment.step_limit, env.world.briefing()
        try:
            yield Call(
                lambda here: agent(
                    AgentEnv(lambda request: here(lambda: self._serve(request)), spaces, *told)
                )
            )
        finally:
            self._over = True
        # An agent that catches every exception must not turn a fault of the machinery into a loss.
        if self._fault:
            raise self._fault
        if self._attempt.actions or not self._records:
            self._records.append(self._attempt.record())
        self._add_reported()
        *earlier, last = self._records
        for key in ("prompt_tokens", "reply_tokens"):
            last[key] += sum(record[key] for record in earlier)
        last["earlier_attempts"] = earlier
        return last

    def reset(self) -> tuple[Observation, AgentInfo]:
        """Begin an attempt. A reset that no step follows is no attempt."""
        if self._attempt.actions:
            self._records.append(self._attempt.record())
            self._add_reported()
            self._attempt = Rollout(self._attempt.env, self._attempt.assignment)
        self._begun = True
        return self._attempt.observation.copy(), self._info()

    def step(self, action: object) -> tuple[Observation, float, bool, bool, AgentInfo]:
        if not self._begun:
            raise gym.error.ResetNeeded("There is no episode. Call reset() first.")
        attempt, episode = self._attempt, self._attempt.episode
        attempt.step(action_text(attempt.env, action), self._reported)
        self._reported = Reply("")
        self._meter.add(1, 0)
        return attempt.observation.copy(), attempt.reward, episode.terminated, episode.truncated, self._info()

    def report(self, reply: str | None, prompt_tokens: int, reply_tokens: int) -> None:
        before = self._reported
        texts = [text for text in (before.text, reply and hide_secrets(reply)) if text is not None]
        self._reported = before._replace(
            text="\n".join(texts) if texts else None,
            prompt_tokens=before.prompt_tokens + prompt_tokens,
            reply_tokens=before.reply_tokens + reply_tokens,
        )
        self._meter.add(0, prompt_tokens + reply_tokens)

    def _serve(self, request: Callable[[AgentEpisode], Any]) -> Any:
        if self._over:
            raise UsageError(
                "This environment's agent has returned. Use each one only in the call that got it."
            )
        try:
            return request(self)
        except Exception as fault:
            # The agent's own mistakes, which change nothing, are its to handle.
            if not isinstance(fault, gym.error.ResetNeeded | NotAnAction):
                self._fault = self._fault or fault
            raise

    def _add_reported(self) -> None:
        """Give the latest record what the agent has reported since its last action."""
        record, left = self._records[-1], self._reported
        record["prompt_tokens"] += left.prompt_tokens
        record["reply_tokens"] += left.reply_tokens
        if left.text is not None:
            record["closing_reply"] = "\n".join(filter(None, [record.get("closing_reply"), left.text]))
        self._reported = Reply("")

    def _info(self) -> AgentInfo:
        won = self._attempt.episode.shown.status == "met"
        return {"key": self._key, "attempt": len(self._records) + 1, "won": won}
