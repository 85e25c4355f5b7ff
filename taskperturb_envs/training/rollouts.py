"""Play episodes with a model that is being trained, prompted and read as an `hf:` policy is."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import torch

from taskperturb_envs.core.errors import NoValidPerturbation, UsageError
from taskperturb_envs.core.seeding import derive_rng, derive_seed, pick
from taskperturb_envs.datasets.replaced_samples import (
    ReplacementTasks,
    replace_share,
    requoted,
    searchable_task,
)
from taskperturb_envs.envs.episode import Assignment
from taskperturb_envs.envs.registration import make
from taskperturb_envs.episodes.pool import EnvPool
from taskperturb_envs.episodes.rollout import Rollout
from taskperturb_envs.perturbations.requests import Request
from taskperturb_envs.policies.models.backend import Completion, Query, Stop
from taskperturb_envs.policies.models.language_model import LanguageModel
from taskperturb_envs.policies.models.local.hf import HFBackend
from taskperturb_envs.policies.models.prompting.conversation import Conversation
from taskperturb_envs.policies.policy import Turn
from taskperturb_envs.results.episodes import Settings
from taskperturb_envs.runs.plan import Draw

_LOG = logging.getLogger("taskperturb_envs")


class Start(NamedTuple):
    """A start is a row of the training data: the one episode that a group plays."""

    draw: Draw
    request: Request
    assignment: Assignment


class StepTokens(NamedTuple):
    """This holds the tokens of one sample: a step's prompt, and the very reply that the model wrote."""

    prompt_ids: list[int]
    completion_ids: list[int]


@dataclass
class Experience:
    """An experience is what the trainer learns from one episode."""

    steps: list[StepTokens] = field(default_factory=list)
    reward: float = 0.0
    actions: Sequence[str] = ()
    replies: Sequence[str | None] = ()


def valid_starts(draws: Sequence[Draw], requests: Sequence[Request]) -> list[Start]:
    """Return each task drawn, under each perturbation that has a valid form on it."""
    starts, refusals = [], []
    for draw in draws:
        with make(draw.name, draw.arguments) as env:
            for task_id, request in product(draw.task_ids, requests):
                try:
                    if request.covers(task_id):
                        seed = derive_seed(draw.seed, task_id)
                        starts.append(
                            Start(draw, request, env.settle(seed, task_id, request.argument, thoughts=True))
                        )
                except NoValidPerturbation as refusal:
                    refusals.append(str(refusal))
    if not starts:
        raise UsageError(f"Every task drawn was refused. The last: {refusals[-1]}")
    if refusals:
        _LOG.warning(
            "%d of %d rows have no valid form, and are left out.", len(refusals), len(starts) + len(refusals)
        )
    return starts


class _Learner(HFBackend):
    """This back end keeps the tokens of its latest batch, which are the ones to train on."""

    latest: list[StepTokens]

    def prompt_ids(self, prompt: Conversation) -> list[int]:
        """Return the tokens that `generate` would read."""
        return self._encode(self._text(Query(prompt), direct=False))

    def generate(
        self, queries: Sequence[Query], max_tokens: int, temperature: float, stops: Sequence[Stop]
    ) -> list[Completion]:
        # Not inference mode, whose tensors a model may cache and then cannot train on.
        with torch.no_grad():
            written = self._write(queries, max_tokens, temperature, stops)
        self.latest = [StepTokens(prompt, reply) for _, prompt, reply in written]
        return [completion for completion, _, _ in written]


class RolloutPlayer:
    """This plays episodes for the trainer."""

    def __init__(self, model: str, arguments: Settings, concurrency: int) -> None:
        self._learner = _Learner(model, chat_template_kwargs=arguments.get("chat_template_kwargs"))
        self.template_settings = self._learner.template_settings
        self.agent = LanguageModel(f"hf:{model}", arguments, self._learner)
        self._concurrency = concurrency
        self._pools: dict[str, EnvPool] = {}

    def play(self, model: Any, starts: Sequence[Start], seed: int) -> list[Experience]:
        """Play an episode from each start. Equal starts differ only in the replies that are sampled."""
        experiences = [Experience() for _ in starts]
        with self._learner.using(model):
            for draw in {start.draw.name: start.draw for start in starts}.values():
                pool = self._pools[draw.name] = self._pools.get(draw.name) or EnvPool(
                    draw.name, draw.arguments
                )
                places = [place for place, start in enumerate(starts) if start.draw is draw]
                for first in range(0, len(places), self._concurrency):
                    together = places[first : first + self._concurrency]
                    rollouts = {place: Rollout(pool.lend(), starts[place].assignment) for place in together}
                    self._play_together(rollouts, experiences, seed)
                    for place, rollout in rollouts.items():
                        experiences[place].actions = rollout.actions
                        experiences[place].replies = [reply.text for reply in rollout.replies]
                        pool.give_back(rollout.env)
        return experiences

    def replace_tasks(
        self,
        worse: Sequence[tuple[Start, Experience]],
        tasks: Mapping[str, ReplacementTasks],
        rate: float,
        seed: int,
    ) -> int:
        """Give a share `rate` of these episodes' steps the prompt of another task, and return how many.

        The steps of one episode share their replacement, so that it is played again only once.
        """

        @cache
        def retold(place: int) -> Sequence[Turn]:
            start, experience = worse[place]
            if not (near := tasks[start.draw.name].near(start.assignment)):
                return []
            return self._turns_under(pick(near, derive_rng(seed, "task", place)), start, experience)

        def replace(sample: tuple[int, int]) -> bool:
            place, step = sample
            turns, steps = retold(place), worse[place][1].steps
            if not turns or (prompt := self.agent.prompt_for(turns[step])) is None:
                return False
            steps[step] = steps[step]._replace(prompt_ids=self._learner.prompt_ids(prompt))
            return True

        samples = [(place, step) for place, (_, each) in enumerate(worse) for step in range(len(each.steps))]
        return replace_share(samples, rate, derive_rng(seed, "samples"), replace)

    def _turns_under(self, task: str, start: Start, experience: Experience) -> list[Turn]:
        """Return an episode's turns as they read under another task.

        The world prints its pages anew, since a search would miss a task that is blank or reformatted.
        """
        pool, shown = self._pools[start.draw.name], searchable_task(start.assignment)
        twin = Rollout(pool.lend(), start.assignment.worded(task)).play(experience.actions[:-1])
        briefing = twin.env.world.briefing()
        pool.give_back(twin.env)
        # The model's own words may quote its task, in a thought or a search.
        history = tuple(
            (seen, action if action in seen["actions"] else requoted(action, shown, task))
            for seen, action in twin.history
        )
        said = tuple(reply and requoted(reply, shown, task) for reply in experience.replies)
        return [
            Turn(seen, history[:step], 0, briefing, replies=said[:step])
            for step, seen in enumerate(twin.observations)
        ]

    def close(self) -> None:
        while self._pools:
            self._pools.popitem()[1].close()

    def _play_together(
        self, rollouts: Mapping[int, Rollout], experiences: Sequence[Experience], seed: int
    ) -> None:
        seeds = {place: derive_seed(seed, place) for place in rollouts}
        while playing := {place: rollout for place, rollout in rollouts.items() if not rollout.ended}:
            self._learner.latest = []
            replies = self.agent.answer([_turn(rollout, seeds[place]) for place, rollout in playing.items()])
            steps = iter(self._learner.latest)
            for (place, rollout), reply in zip(playing.items(), replies, strict=True):
                if reply.too_long:
                    rollout.end("prompt_too_long")
                    continue
                rollout.step(reply.action, reply)
                experiences[place].steps.append(next(steps))
                experiences[place].reward += rollout.reward
                seeds[place] = derive_seed(seeds[place])


def _turn(rollout: Rollout, seed: int) -> Turn:
    said = tuple(reply.text for reply in rollout.replies)
    return Turn(rollout.observation, tuple(rollout.history), seed, rollout.env.world.briefing(), replies=said)
