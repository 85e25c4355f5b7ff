"""This module makes a pair of an original and a perturbed episode, whoever played them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from taskperturb_envs.core.seeding import derive_seed
from taskperturb_envs.core.task import Goal, Task
from taskperturb_envs.core.version import FORMAT_VERSION
from taskperturb_envs.core.views import Labels
from taskperturb_envs.envs.env import TaskPerturbEnv
from taskperturb_envs.envs.episode import Assignment
from taskperturb_envs.episodes.attempts import attempt_series, last_attempt, same_conditions
from taskperturb_envs.episodes.log import Logged, Opening
from taskperturb_envs.episodes.rollout import Rollout
from taskperturb_envs.perturbations.requests import Request
from taskperturb_envs.perturbations.selection import Applied, Selection
from taskperturb_envs.perturbations.task_file import TaskFile
from taskperturb_envs.results.episodes import EpisodeRecord, Pair, WorldRecord

Fields = Mapping[str, object]
"""Some of a stored row's keys."""
Played = Mapping[tuple[str, str], Sequence[Logged]]
"""Logged episodes by world and task id, each task's in the order in which they began, with retries joined."""
MIRROR_KEYS = ("original_meets_swap", "original_cut_short")


class RowName(NamedTuple):
    """This is all that tells a row of a run from the others."""

    world: WorldRecord
    policy: str
    privileged: bool
    request: Request
    task_id: str
    labels: Labels
    run_seed: int

    def row(self, keys: Iterable[str], fields: Fields) -> Any:
        """Return the row to store.

        Those of its episodes and its further `keys` that `fields` lacks are null.
        """
        return {
            "format_version": FORMAT_VERSION,
            **{key: self.world[key] for key in ("env", "data", "split")},
            "policy": self.policy,
            "privileged": self.privileged,
            "perturbation": self.request.name,
            "family": self.request.family,
            "kind": None,
            "task_id": self.task_id,
            "variant": self.request.variant,
            **self.labels._asdict(),
            "seed": derive_seed(self.run_seed, self.task_id),
            "run_seed": self.run_seed,
            **dict.fromkeys(("skipped", "error", "original", "perturbed", *keys)),
            **fields,
            "unverified": bool(fields.get("unverified")) or isinstance(self.request.argument, TaskFile),
        }


def mirror(env: TaskPerturbEnv, swapped: Assignment, original: EpisodeRecord) -> Fields:
    """Return what an original episode's actions do to the swapped goal, for insensitivity's chance level.

    As in the outcome "original", a tie goes to the goal that the agent was shown. Actions that lose the
    original goal and leave the swapped one open were cut short, and may have been on their way to it.
    """
    rollout = Rollout(env, swapped)
    episode = rollout.episode
    for action in original["actions"]:
        if rollout.ended or episode.original.status == "met":
            break
        rollout.step(action)
    statuses = episode.original.status, episode.shown.status
    meets = statuses[1] == "met" and statuses[0] != "met"
    return dict(zip(MIRROR_KEYS, (meets, statuses == ("lost", "open")), strict=True))


def group_by_task(episodes: Iterable[Logged], retries: bool = True) -> dict[tuple[str, str], list[Logged]]:
    """Return each task's episodes, with one that holds its earlier attempts in place of a series of them."""
    tasks: dict[tuple[str, str], list[Logged]] = {}
    for episode in episodes:
        tasks.setdefault((episode.opening["env"], episode.opening["task_id"]), []).append(episode)
    return {task: list(map(last_attempt, attempt_series(each, retries))) for task, each in tasks.items()}


class LogPairer:
    """It pairs the k-th logged episode on a task with the k-th. Close it, as it may have an environment open.

    `worlds` are by name and split. `player` says who played the episodes, and `open_env` makes the
    environment in which a swap is played again.
    """

    def __init__(
        self,
        policy: str,
        seed: int,
        worlds: Mapping[tuple[str, str], WorldRecord],
        player: str,
        open_env: Callable[[Opening], TaskPerturbEnv],
    ) -> None:
        self._policy, self._seed, self._worlds = policy, seed, worlds
        self._player, self._open_env = player, open_env
        self._rows: Counter[tuple[str, ...]] = Counter()
        self._opened: tuple[object, TaskPerturbEnv] | None = None

    def close(self) -> None:
        if self._opened:
            self._opened[1].close()
        self._opened = None

    def pairs(self, request: Request, originals: Played, perturbed: Played, finished: bool) -> Iterator[Pair]:
        """Yield the rows of one perturbation.

        While the `perturbed` episodes are not `finished`, an original one may yet get its partner.
        """
        for task in sorted({*originals, *perturbed}):
            sides = originals.get(task, ()), perturbed.get(task, ())
            if request.covers(task[1]):
                for split in sorted({episode.opening["split"] for side in sides for episode in side}):
                    firsts, seconds = ([e for e in side if e.opening["split"] == split] for side in sides)
                    yield from self._task_pairs(request, firsts, seconds, finished)

    def _task_pairs(
        self, request: Request, firsts: Sequence[Logged], seconds: Sequence[Logged], finished: bool
    ) -> list[Pair]:
        """Return the rows of one task, with weights that make it count as much as any other."""
        rows = []
        for first, second in zip_longest(firsts, seconds):
            if finished or second:
                opening = (second or first).opening
                place, task_id = (opening["env"], opening["split"]), opening["task_id"]
                labels = Labels(opening["task_type"], opening["cluster"])
                numbered = request._replace(variant=self._rows[counted := (*place, request.name, task_id)])
                self._rows[counted] += 1
                fields = {"seed": opening["seed"]} if "seed" in opening else {}
                name = RowName(
                    self._worlds[place], self._policy, False, numbered, task_id, labels, self._seed
                )
                rows.append(name.row(MIRROR_KEYS, fields | self._fields(request, task_id, first, second)))
        played = [row for row in rows if row["original"]]
        with_original = [row for row in rows if row["original"] or "unpaired_original" in row]
        for key, sharing in (("weight", played), ("original_weight", with_original)):
            for row in sharing if len(sharing) > 1 else ():
                row[key] = 1 / len(sharing)
        return rows

    def _fields(
        self, request: Request, task_id: str, first: Logged | None, second: Logged | None
    ) -> dict[str, object]:
        both = [each for each in (second, first) if each]
        if errors := [each.error for each in both if each.error and not each.opening["refused"]]:
            return {"error": errors[-1]}
        if refusals := [each.opening["refused"] for each in both if each.opening["refused"]]:
            reason = refusals[0]
        elif not (first and first.record and second):
            lacking = f"under {request.name}" if first else "unperturbed"
            reason = f"No partner: {self._player} played {task_id} less often {lacking}."
        elif not same_conditions(first, second):
            reason = f"No partner: {task_id} had other data or settings in the two passes."
        else:
            fields = {key: second.opening[key] for key in ("kind", "unverified")}
            mirrored = self._mirror(request, second.opening, first.record) if request.family == "swap" else {}
            return {**fields, "original": first.record, "perturbed": second.record, **mirrored}
        return {"skipped": reason, **({"unpaired_original": first.record} if first and first.record else {})}

    def _mirror(self, request: Request, opening: Opening, original: EpisodeRecord) -> Fields:
        """Play the very goal that was played again, with no step limit, since its player had its own."""
        made_from = opening["env"], opening["arguments"]
        if not self._opened or self._opened[0] != made_from:
            self.close()
            self._opened = made_from, self._open_env(opening)
        env, task_id = self._opened[1], opening["task_id"]
        if goal := opening.get("goal"):
            shown = Task(Goal(goal["form"], tuple(map(tuple, goal["slots"])), goal["lead"]), opening["task"])
            swapped = env.settle(opening["seed"], task_id)._replace(
                applied=Applied(shown, opening["kind"], "swap")
            )
        else:
            # Without the goal, the task's seed draws the swap again.
            selection = Selection.parse(request.argument).for_task(task_id)
            swapped = env.settle(derive_seed(self._seed, task_id), task_id, selection)
        return mirror(env, swapped._replace(step_limit=None), original)
