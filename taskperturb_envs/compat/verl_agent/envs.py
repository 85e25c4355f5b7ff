"""Read the settings of verl-agent's builders, and report on a batch as its managers expect."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping, Sequence

from taskperturb_envs.batches.batch import Batch, FailedSlotsWarning
from taskperturb_envs.core.errors import EngineError, UsageError, switch
from taskperturb_envs.datasets.replaced_samples import ReplacementTasks, searchable_task
from taskperturb_envs.envs.episode import Assignment
from taskperturb_envs.episodes.rollout import Rollout
from taskperturb_envs.perturbations.holdout import refuse_across

SECTION = "taskperturb"
NO_STEP_LIMIT = 10**9
"""The trainer ends a rollout at its own `env.max_steps`."""
WIN_REWARD = 10.0
_RESETS_REMEMBERED = 32
"""With dynamic sampling, a trainer's batch holds the episodes of several resets."""
_MOST_REPLACEMENTS = 20_000
Keywords = Mapping[str, object]
RolloutInfo = dict[str, object]


class Envs(ABC):
    """This wraps `batch` for verl-agent. Its `rate` can be set, and its `state_dict()` can be stored."""

    def __init__(self, batch: Batch, is_train: bool) -> None:
        self.batch, self.is_train, self.num_processes = batch, is_train, batch.num_envs
        self.env_num, self.group_n = batch.groups, batch.group_size
        self._shown: deque[dict[str, list[Assignment]]] = deque(maxlen=_RESETS_REMEMBERED)
        self._replacements: dict[int, ReplacementTasks] = {}

    def shown_lately(self) -> dict[str, list[Assignment]]:
        """Return each task that recent resets have shown, with the latest episodes that showed it."""
        return {task: episodes for shown in self._shown for task, episodes in shown.items()}

    def replacement_tasks(self) -> ReplacementTasks:
        """Return the batch's tasks as replacements. They are loaded once, and again if `task_ids` is set."""
        if (key := self.batch.state_dict()["tasks"]) not in self._replacements:
            trained = self.batch.original_episodes(_MOST_REPLACEMENTS)
            self._replacements = {key: ReplacementTasks(self.batch.world.name, trained)}
        return self._replacements[key]

    def close(self) -> None:
        self.batch.close()

    @abstractmethod
    def _describe(self, rollout: Rollout) -> RolloutInfo:
        """Return the keys that this world's manager reads."""

    def reset(self) -> tuple[list[str], list[RolloutInfo]]:
        self.batch.reset()
        self._shown.append({})
        for rollout in self.batch.rollouts[:: self.group_n]:
            self._shown[-1].setdefault(searchable_task(rollout.assignment), []).append(rollout.assignment)
        return self._report()

    def step(self, actions: Sequence[str]) -> tuple[list[str], list[float], list[bool], list[RolloutInfo]]:
        rollouts = self.batch.rollouts
        over = [bool(rollout.ended) for rollout in rollouts]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FailedSlotsWarning)
            self.batch.step(actions)
        if errors := [rollout.error for rollout in rollouts if rollout.error]:
            raise EngineError(
                f"{len(errors)} episodes failed, which verl-agent would count as losses. {errors[0]}"
            )
        rewards = [
            WIN_REWARD * (_has_won(rollout) and not was) for rollout, was in zip(rollouts, over, strict=True)
        ]
        texts, infos = self._report()
        return texts, rewards, [bool(rollout.ended) for rollout in rollouts], infos

    def _report(self) -> tuple[list[str], list[RolloutInfo]]:
        rollouts = self.batch.rollouts
        infos = [
            {**self._describe(rollout), "won": _has_won(rollout), SECTION: dict(rollout.info)}
            for rollout in rollouts
        ]
        return [rollout.observation["text"] for rollout in rollouts], infos


def read_builder_arguments(
    positional: Sequence[object], older: Sequence[str], keywords: Keywords, config: object = None
) -> tuple[bool, dict[str, object]]:
    """Return whether the batch is for training, and its settings. `positional` is all that follows `group_n`.

    Today that begins with `resources_per_worker`, and in older forks it is the arguments named in `older`.
    A later source of settings wins: `config`, the resources' section, `env_kwargs`, and other keywords.
    Trainers hand the same settings to both batches, so only those under `validation` perturb that one.
    """
    is_older = bool(positional) and isinstance(positional[0], bool)
    names = older if is_older else ("resources_per_worker", "is_train", "env_kwargs")
    given = dict(zip(names, positional, strict=False))
    if len(positional) > len(names) or given.keys() & keywords.keys():
        raise TypeError(f"After group_n, give each of these at most once: {', '.join(names)}.")
    given |= keywords
    is_train = switch("is_train", given.pop("is_train", True))
    resources = _as_settings("resources_per_worker", given.pop("resources_per_worker", None))
    settings = {
        **_as_settings(SECTION, config),
        **_as_settings(SECTION, resources.get(SECTION)),
        **_as_settings("env_kwargs", given.pop("env_kwargs", None)),
        **_as_settings("keywords", given),
    }
    for_validation = _as_settings("validation", settings.pop("validation", None))
    if is_train:
        refuse_across(settings)
    else:
        # The perturbation is kept at a rate of 0, since `log_insensitivity` plays its pairs with it.
        asked = for_validation.get("paired") or "perturbation" in for_validation
        settings |= {"paired": False, "rate": None if asked else 0} | for_validation
    return is_train, settings


def _as_settings(what: str, value: object) -> dict[str, object]:
    if value is not None and not isinstance(value, Mapping):
        raise UsageError(f"{what} must be a mapping of names to values, not {value!r:.80}.")
    return {key: _plain(setting) for key, setting in (value or {}).items()}


def _plain(value: object) -> object:
    """Turn any sequence but a string into a list, since OmegaConf has a list class of its own."""
    return list(value) if isinstance(value, Sequence) and not isinstance(value, str) else value


def _has_won(rollout: Rollout) -> bool:
    return rollout.info["shown_status"] == "met"
