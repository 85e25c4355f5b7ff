"""Recording an episode as it is played, by a policy step by step or by an agent in its own loop."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.core.results import EpisodeRecord
from taskperturb_envs.core.secrets import hide_secrets
from taskperturb_envs.core.seeding import derive_seed
from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.envs.env import TaskPerturbEnv
from taskperturb_envs.policies.agent import AgentEnv, AgentInfo
from taskperturb_envs.policies.policy import Reply
from taskperturb_envs.runs.policy_runner import record_replies
from taskperturb_envs.runs.rejections import Rejections
from taskperturb_envs.runs.run_env import NotAnAction, RunEnv
from taskperturb_envs.runs.task_runner import Call, Play


class Attempt:
    """One episode, from the reset that has just been made."""

    def __init__(self, env: RunEnv, first: Observation) -> None:
        self._env, self.observation = env, first
        self._first = first
        self.history: list[tuple[Observation, str]] = []
        self.replies: list[Reply] = []
        self.ended: str | None = None
        self._rejections = Rejections()

    def step(self, reply: Reply) -> tuple[float, bool, bool]:
        """Returns the reward, and whether the episode terminated or was truncated."""
        before, action = self.observation, reply.action
        self.observation, reward, terminated, truncated, _ = self._env.env.step(action)
        self.history.append((before, action))
        self.replies.append(reply)
        self.ended = "terminated" if terminated else "step_limit" if truncated else None
        if not reply.unparsed:
            self._rejections.add(self._env.base.world, action, before, self.observation)
        return float(reward), terminated, truncated

    def record(self) -> EpisodeRecord:
        base = self._env.base
        record: EpisodeRecord = {
            "task": self._first["task"],
            "actions": [action for _, action in self.history],
            "observations": [*(seen["text"] for seen, _ in self.history), self.observation["text"]],
            **base.episode.scores(),
            "final_score": base.episode.shown.latest,
            "ended": self.ended or "returned",
            "details": dict(base.details or {}),
            "rejected": self._rejections.count,
            **record_replies(self.replies),  # type: ignore[typeddict-item]
        }
        if self._rejections.dialect:
            record["dialect"] = self._rejections.dialect
        return record


class AgentEpisode:
    """An agent's attempts at one episode. `names` tell that episode from every other, and make its key."""

    def __init__(self, env: RunEnv, reset: Callable[[], Observation], seed: int, *names: object) -> None:
        self._env, self._reset, self._seed = env, reset, seed
        self._key = hashlib.sha256(ascii((seed, *names)).encode()).hexdigest()[:32]
        self._attempt: Attempt | None = None
        self._records: list[EpisodeRecord] = []
        self._reported = Reply("")
        self._fault: Exception | None = None
        self._over = False

    def play(self, agent: Callable[[AgentEnv], object]) -> Play[EpisodeRecord]:
        env = self._env
        # Made now, so that an agent that never resets has an episode to fail.
        self._first = Attempt(env, self._reset())
        spaces = env.env.observation_space, env.env.action_space
        told = self._key, derive_seed(self._seed, "agent"), env.step_limit, env.base.world.briefing()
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
        attempt = self._attempt or self._first
        if attempt.history or not self._records:
            self._records.append(attempt.record())
        self._add_reported()
        *earlier, last = self._records
        for key in ("prompt_tokens", "reply_tokens"):
            last[key] += sum(record[key] for record in earlier)
        last["earlier_attempts"] = earlier
        return last

    def reset(self) -> tuple[Observation, AgentInfo]:
        """A reset that no step follows is no attempt."""
        if self._attempt and self._attempt.history:
            self._records.append(self._attempt.record())
            self._add_reported()
            self._attempt = Attempt(self._env, self._reset())
        self._attempt = self._attempt or self._first
        return self._attempt.observation.copy(), self._info()

    def step(self, action: object) -> tuple[Observation, float, bool, bool, AgentInfo]:
        if self._attempt is None:
            raise gym.error.ResetNeeded("There is no episode. Call reset() first.")
        result = self._attempt.step(self._reported._replace(action=self._env.action_text(action)))
        self._reported = Reply("")
        self._env.meter.add(1, 0)
        return self._attempt.observation.copy(), *result, self._info()

    def report(self, reply: str | None, prompt_tokens: int, reply_tokens: int) -> None:
        before = self._reported
        texts = [text for text in (before.text, reply and hide_secrets(reply)) if text is not None]
        self._reported = before._replace(
            text="\n".join(texts) if texts else None,
            prompt_tokens=before.prompt_tokens + prompt_tokens,
            reply_tokens=before.reply_tokens + reply_tokens,
        )
        self._env.meter.add(0, prompt_tokens + reply_tokens)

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
        won = self._env.base.episode.shown.status == "met"
        return {"key": self._key, "attempt": len(self._records) + 1, "won": won}


def cut_short(swapped: TaskPerturbEnv) -> bool:
    """After `meets_swap_first`: whether the actions lost the original goal and left the swapped one open.

    The original episode ended there, so nobody knows whether the agent was on its way to the swapped goal.
    """
    return swapped.episode.original.status == "lost" and swapped.episode.shown.status == "open"


def meets_swap_first(swapped: gym.Env[Observation, str], actions: Sequence[str]) -> bool:
    """Whether an original episode's actions meet the swap, in an environment that was just reset under it.

    This mirrors the outcome "original": a tie goes to the goal that the agent was shown.
    """
    for action in actions:
        _, _, terminated, truncated, info = swapped.step(action)
        if terminated or truncated or info["original_status"] == "met":
            return bool(info["shown_status"] == "met" and info["original_status"] != "met")
    return False
