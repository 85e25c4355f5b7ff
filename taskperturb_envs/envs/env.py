"""This module has the one Gymnasium environment, which plays every world."""

from __future__ import annotations

import copy
import inspect
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator
from gymnasium.utils.seeding import np_random
from numpy.random import Generator

from taskperturb_envs.core.asking import ASK, is_ask, is_thought
from taskperturb_envs.core.errors import (
    EngineError,
    NoValidPerturbation,
    PerturbationError,
    UsageError,
    one_of,
    unknown,
)
from taskperturb_envs.core.limits import LONGEST_ACTION
from taskperturb_envs.core.seeding import derive_rng, in_random_order
from taskperturb_envs.core.spaces import AnyText, Observation, observation_space
from taskperturb_envs.core.task import Task
from taskperturb_envs.core.views import Source
from taskperturb_envs.core.world import World, searchable
from taskperturb_envs.envs.episode import Assignment, Episode
from taskperturb_envs.envs.gym_world import GymWorld
from taskperturb_envs.envs.listing import (
    check_types,
    implied_arguments,
    limits_by_type,
    listed_ids,
    open_world,
)
from taskperturb_envs.envs.sides import check_holdout
from taskperturb_envs.envs.task_lists import read_tasks
from taskperturb_envs.perturbations.holdout import ACROSS, Holdout, HoldoutArgument
from taskperturb_envs.perturbations.selection import (
    DEFAULT_SEVERITY,
    Applied,
    PerturbationArgument,
    Selection,
)
from taskperturb_envs.results.episodes import Info

ENDED = "The episode has ended. Call reset() before the next step()."
LIST_ARGUMENTS = ("tasks", "step_limits")
_Tasks = tuple[Task, Applied]
_UNKNOWN_SEED = -1
_PLAIN = frozenset({str, int, float, bool})
ENV_ARGUMENTS = (
    *("perturbation", "rate", "severity", "on_ask", "reward", "holdout", "side"),
    *("tasks", "step_limits", "render_mode", "max_episode_steps"),
)


class OtherSide(UsageError):
    """A task is on the other side of the holdout. If it was drawn and not pinned, another is drawn."""


class TaskPerturbEnv(gym.Env[Observation, str]):
    """This plays a world whose task may be swapped, corrupted or reworded at reset, and checks both goals.

    ## Observation
    `task` is the shown task, `text` is upstream's observation, and `actions` is a tuple of commands.
    `info` holds both tasks, their scores and statuses and the `outcome`, and is for the evaluator alone.

    ## Actions
    Any string. One that the world rejects is a normal step. `ask[question]` works on every episode.
    One of over a million characters is rejected unread.

    ## Reward
    The rise in `info["shown_score"]`, or with `reward="binary"`, 1 when the shown goal is met.

    ## End
    The shown goal is met or lost, or the agent asks with `on_ask="end"`. Under `swap`, a lost shown goal
    waits until the original is decided too. Under `corrupt`, deciding the original goal ends the episode.

    ## Arguments
    - `perturbation`: None, a family, a kind, a user's object, a task file's path, or a list of those.
    - `rate`: the share of resets that are perturbed.
    - `severity`: the share of words that `mask`, `scramble` and `typo` touch.
    - `on_ask`: "end" or "answer".
    - `reward`: "score" or "binary".
    - `holdout` and `side`: an out-of-distribution split, and its side: "kept", "held" or "across".
    - `tasks`: the tasks to play, in whichever split: a file, several files, or a list.
    - `step_limits`: a step limit for each task type, as a mapping or a JSON file.
    - Any other keyword, such as `data`, `split` or `engine`, goes to the world.

    `reset(options={"task_id": ..., "perturbation": ...})` pins either for one episode.
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self,
        world: str | Callable[..., World],
        *,
        perturbation: PerturbationArgument = None,
        rate: float = 1.0,
        severity: float = DEFAULT_SEVERITY,
        on_ask: str = "end",
        reward: str = "score",
        holdout: HoldoutArgument = None,
        side: str | None = None,
        render_mode: str | None = None,
        max_episode_steps: int | None = None,
        **world_arguments: Any,
    ) -> None:
        self.selection = Selection.parse(perturbation, rate, severity)
        self._answers = one_of("on_ask", on_ask, ("end", "answer")) == "answer"
        self._binary = one_of("reward", reward, ("score", "binary")) == "binary"
        self.render_mode = render_mode and one_of("render_mode", render_mode, self.metadata["render_modes"])
        self.observation_space = observation_space()  # type: ignore[assignment]
        self.action_space = AnyText()
        known = known_arguments(world)
        for name in world_arguments:
            one_of("argument", name, known)
        self.holdout = Holdout.parse(holdout, side)
        make = world_class(world)
        tasks, limits = (
            world_arguments.pop(name) if name in world_arguments and not takes_argument(world, name) else None
            for name in LIST_ARGUMENTS
        )
        listed = None
        if tasks is not None:
            listed = listed_ids(make, entries := read_tasks(tasks))
            world_arguments |= implied_arguments(make, entries, world_arguments)
        self.step_limits = {} if limits is None else limits_by_type(make, limits)
        self.max_episode_steps = max_episode_steps
        """The limit of any other task type. `gym.make` keeps it, and applies it in a wrapper."""
        self._make_world = partial(open_world, make, world_arguments, listed)
        self.world = self._make_world()
        self._wrapped = self.world if isinstance(self.world, GymWorld) else None
        if self._wrapped:
            self.observation_space = self._wrapped.joint_space(self.observation_space)
        self._spare: World | None = None
        self._known_ids = _check_world(self.world)
        check_types(self.world, self.step_limits)
        if self.holdout:
            check_holdout(self.holdout, self.world)
        self._admitted_ids: list[str] | None = None
        notes = [listed and f"{len(listed)} listed", self.holdout]
        self.split = self.world.source.split + "".join(f" ({note})" for note in notes if note)
        self._episode: Episode | None = None
        self._loaded: tuple[str, int] | None = None
        """The task id and seed that the world has loaded, and has not yet begun to play."""
        self._seed = _UNKNOWN_SEED
        self._text = ""
        self._actions: tuple[str, ...] = ()
        self.details: Mapping[str, object] | None = None
        """The world's own keys of the latest `info`."""
        self._files_checked: set[str] = set()
        self.check_files(self.selection)

    @property
    def task_ids(self) -> list[str]:
        """Return the split's tasks, in a stable order. Under a holdout, the first call loads each of them."""
        if self.holdout is None:
            return list(self.world.task_ids)
        if self._admitted_ids is None:
            self._admitted_ids = list(filter(self.admits, self.world.task_ids))
        return self._admitted_ids.copy()

    def admits(self, task_id: str) -> bool:
        """Return whether a task is on this environment's side of its holdout."""
        if self.holdout is None:
            return True
        world, self._loaded = self.world, None
        if self._episode is not None:
            # Loading a task would end the episode.
            world = self._spare = self._spare or self._make_world()
        try:
            goal = world.load(task_id, 0).goal
        except NoValidPerturbation:
            # It cannot be played on either side, and a run counts it as skipped.
            return True
        return self.holdout.admits_task(world.facets(task_id, goal))

    def step_limit_of(self, task_id: str) -> int | None:
        """Return the most steps of an episode on this task. A swap keeps its original's limit."""
        by_type = self.step_limits and self.step_limits.get(self.world.labels(task_id).task_type)
        return by_type or self.max_episode_steps

    @property
    def episode(self) -> Episode:
        if self._episode is None:
            raise gym.error.ResetNeeded("There is no episode. Call reset() first.")
        return self._episode

    def reset(  # type: ignore[override]
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, Info]:
        super().reset(seed=seed)
        # Gymnasium 1.0 began to record the seed that it draws itself.
        self._seed = getattr(self, "np_random_seed", self._seed) if seed is None else seed
        for key in options or ():
            one_of("reset option", key, ("task_id", "perturbation"))
        pins = {"task_id": None, "perturbation": self.selection, **(options or {})}
        selection = self._check_pins(**pins)
        # One draw for each reset, so that no pin or perturbation shifts what later resets get.
        return self.start(self._settle(self._seed, _draw_seed(self.np_random), pins["task_id"], selection))

    def settle(
        self,
        seed: int,
        task_id: str | None = None,
        perturbation: PerturbationArgument | Selection = None,
        thoughts: bool = False,
    ) -> Assignment:
        """Work out the episode that a reset with this seed and these pins would play. It ends any in play.

        No `perturbation` means the original task, whatever the environment was made with. Raises
        `NoValidPerturbation` if the task has no valid form of the perturbation.
        """
        selection = self._check_pins(task_id, perturbation)
        return self._settle(seed, _first_seed(seed), task_id, selection, thoughts)

    def start(self, assignment: Assignment) -> tuple[Observation, Info]:
        """Begin an episode that this environment, or another with the same arguments, has settled."""
        self._episode, loaded, self._loaded = None, self._loaded, None
        if loaded != (assignment.task_id, assignment.world_seed):
            self.world.load(assignment.task_id, assignment.world_seed)
        episode = Episode(assignment)
        self._text, self._actions, _, self.details = self.world.start(episode.goals, episode.shown_task.text)
        self._episode = episode
        return self._report(episode)

    def step(self, action: str) -> tuple[Observation, float, bool, bool, Info]:  # type: ignore[override]
        episode = self.episode
        if episode.terminated or episode.truncated:
            raise gym.error.ResetNeeded(ENDED)
        if not isinstance(action, str):
            raise TypeError(f"An action is a string, such as obs['actions'][0], not {action!r:.80}")
        shown = episode.shown
        before = shown.score
        if is_ask(action):
            self._text = episode.ask_and_answer() if self._answers else episode.ask_and_end()
        elif episode.assignment.thoughts and is_thought(action):
            pass
        elif len(action) > LONGEST_ACTION:
            self._text = f"Nothing happens. An action has at most {LONGEST_ACTION:,} characters."
        else:
            try:
                view = self.world.step(action, episode.shown_task.text)
            except EngineError:
                self._episode = None
                raise
            self._text, self._actions, progress, self.details = view
            episode.record(progress)
        reward = float(shown.status == "met") if self._binary else shown.score - before
        episode.steps += 1
        episode.truncated = episode.steps == episode.assignment.step_limit
        episode.truncated |= bool(self._wrapped and self._wrapped.truncated)
        observation, info = self._report(episode)
        return observation, reward, episode.terminated, episode.truncated, info

    def solution(self, goal: str = "shown") -> list[str]:
        """Return actions that meet the "shown" or "original" goal from the start of this episode.

        Raises `NoSolution` if there are none.
        """
        episode = self.episode
        if one_of("goal", goal, ("shown", "original")) == "original":
            return list(self.world.solve(episode.original_task.goal))
        if episode.family != "corrupt":
            return list(self.world.solve(episode.counting_task.goal))
        return [ASK, *self.world.solve(episode.original_task.goal)] if self._answers else [ASK]

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        return f"Task: {self.episode.shown_task.text}\n\n{self._text}\n"

    def close(self) -> None:
        self._episode = self._loaded = None
        for world in filter(None, (self.world, self._spare)):
            world.close()

    def constants(self) -> list[object]:
        """Return what play never changes, and so the copies in a batch can share."""
        world = self.world
        settings = [self.spec, self.selection, self.holdout, self._make_world]
        return [
            *settings,
            self.observation_space,
            self.action_space,
            self._known_ids,
            world.task_ids,
            world.source,
        ]

    def check_files(self, selection: Selection) -> None:
        """Refuse a task file that names tasks of another world or split."""
        for file in selection.files:
            if file.fingerprint not in self._files_checked:
                file.check_ids(self.world)
                self._files_checked.add(file.fingerprint)

    def _check_pins(self, task_id: object, perturbation: PerturbationArgument | Selection) -> Selection:
        if task_id is not None and not (isinstance(task_id, str) and task_id in self._known_ids):
            problem = unknown("task id", task_id, self.world.task_ids)
            raise UsageError(f"{problem} env.unwrapped.task_ids lists split {self.split!r}.")
        selection = Selection.parse(perturbation, severity=self.selection.severity)
        self.check_files(selection)
        return selection

    def _settle(
        self, seed: int, world_seed: int, task_id: str | None, selection: Selection, thoughts: bool = False
    ) -> Assignment:
        self._episode = self._loaded = None
        selection = selection.at_rate(world_seed)
        selection.check_supported(self.world)
        if selection.corrupts:
            # Finding out may load other tasks, so it comes before this one is loaded.
            _ = self.world.has_solver
        perturb = partial(self._perturb, selection, seed, world_seed)
        task_id, tasks = (
            (task_id, perturb(task_id)) if task_id is not None else self._draw(selection, world_seed, perturb)
        )
        self._loaded = task_id, world_seed
        return Assignment(task_id, seed, world_seed, *tasks, self.step_limit_of(task_id), thoughts)

    def _perturb(self, selection: Selection, seed: int, world_seed: int, task_id: str) -> _Tasks:
        task = self.world.load(task_id, world_seed)
        holdout, facets = self.holdout, partial(self.world.facets, task_id)
        if holdout and not holdout.admits_task(facets(task.goal)):
            raise OtherSide(f"Task {task_id} is not on the {holdout}.")
        if selection.kinds == (None,):
            return task, Applied(task)

        def admits(new: Task, kind: str, family: str) -> bool:
            return not holdout or holdout.admits_change(facets(task.goal), facets(new.goal), kind, family)

        seeks = bool(holdout and holdout.side == ACROSS)
        try:
            return task, selection.apply(task, self.world, task_id, world_seed, admits, seeks)
        except NoValidPerturbation as refusal:
            raise NoValidPerturbation(f"No valid form on task {task_id}. {refusal}") from None
        except PerturbationError as fault:
            where = f"The task is {task_id}, and the environment's seed is {seed}."
            raise PerturbationError(f"{fault} {where}") from fault.__cause__

    def _draw(self, selection: Selection, seed: int, perturb: Callable[[str], _Tasks]) -> tuple[str, _Tasks]:
        last = None
        order = in_random_order(self.world.task_ids, derive_rng(seed, "task"))
        for task_id in selection.candidates(self.world, order):
            try:
                return task_id, perturb(task_id)
            except (NoValidPerturbation, OtherSide) as refusal:
                last = refusal
        raise NoValidPerturbation(f"All {len(self.world.task_ids)} tasks were refused. The last: {last}")

    def _report(self, episode: Episode) -> tuple[Observation, Info]:
        observation: Observation = {
            "task": episode.shown_task.text,
            "text": self._text,
            "actions": self._actions,
        }
        if self._wrapped:
            observation = self._wrapped.joint_observation(observation)
        info = episode.info(self.world.source.data, self.split)
        if self.details:
            info.update(_copy(dict(self.details)))
        return observation, info


def _draw_seed(rng: Generator) -> int:
    return int(rng.integers(2**31))


@lru_cache(maxsize=16)
def _first_seed(seed: int) -> int:
    """Return what a reset with this seed draws. A run settles each task under several perturbations."""
    return _draw_seed(np_random(seed)[0])


def _check_world(world: World) -> Collection[str]:
    """Check a world's `source` and `task_ids`, and return the ids in a form that is quick to search."""
    name, task_ids = type(world).__name__, getattr(world, "task_ids", None)
    if not isinstance(getattr(world, "source", None), Source):
        raise UsageError(f"{name} must set `source` to a Source(data, split).")
    if not (isinstance(task_ids, Sequence) and task_ids and isinstance(task_ids[0], str)):
        raise UsageError(f"{name} must set `task_ids` to a list of one or more strings.")
    known = searchable(task_ids)
    if len(known) < len(task_ids):
        check_ids_differ(world, task_ids)
    return known


def check_ids_differ(world: World, task_ids: Iterable[str]) -> None:
    task_id, count = Counter(task_ids).most_common(1)[0]
    if count > 1:
        raise UsageError(
            f"{type(world).__name__} has the task id {task_id!r} {count} times. Results are stored by id, "
            "so list each once in `task_ids`, or number the copies."
        )


def known_arguments(world: str | Callable[..., World]) -> list[str]:
    """Return every keyword that `gym.make` takes for this world."""
    parameters = inspect.signature(world_class(world)).parameters
    return [*ENV_ARGUMENTS, *(name for name in parameters if name != "_listed")]


def takes_argument(world: str | Callable[..., World], name: str) -> bool:
    """Return whether a world's constructor has this argument.

    A user's world that has an argument `tasks` or `step_limits` of its own gets it as it was given.
    """
    return name in inspect.signature(world_class(world)).parameters


def _copy(value: Any) -> Any:
    """Return a deep copy, which on a dictionary of plain values is several times as quick as `deepcopy`."""
    if type(value) is not dict:
        return copy.deepcopy(value)
    return {key: item if type(item) in _PLAIN else _copy(item) for key, item in value.items()}


def world_class(world: str | Callable[..., World]) -> Callable[..., World]:
    return load_env_creator(world) if isinstance(world, str) else world  # type: ignore[return-value]
