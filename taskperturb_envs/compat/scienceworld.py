"""This module is a drop-in for `scienceworld.ScienceWorldEnv`. Its camel-case names are upstream's."""

from __future__ import annotations

import json
import re
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, partialmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from gymnasium.error import ResetNeeded

from taskperturb_envs.compat.driver import Driver, choose_setup, world_arguments
from taskperturb_envs.compat.lazy_info import LazyInfo
from taskperturb_envs.compat.not_offered import MissingMember, absent_class
from taskperturb_envs.compat.science_scores import shown_progress
from taskperturb_envs.compat.shown_names import shown_task_name
from taskperturb_envs.core.errors import UsageError, whole_number
from taskperturb_envs.core.fingerprints import file_sha256
from taskperturb_envs.core.seeding import derive_rng, pick
from taskperturb_envs.perturbations.selection import PerturbationArgument
from taskperturb_envs.results.episodes import Info
from taskperturb_envs.worlds.scienceworld import catalog
from taskperturb_envs.worlds.scienceworld.past import Moment, Past
from taskperturb_envs.worlds.scienceworld.simulation.installation import find_package
from taskperturb_envs.worlds.scienceworld.solver import LOOK
from taskperturb_envs.worlds.scienceworld.world import ScienceWorld

if TYPE_CHECKING:
    from taskperturb_envs.worlds.scienceworld.simulation.simulator import Simulation

__all__ = ["ScienceWorldEnv"]

_NO_GOLD = "ERROR: Gold path was not generated.  Set `generateGoldPath` flag to true when calling load()."
_NO_TASK = "No task is loaded. Call load() first."
_TABLES = {
    "get_possible_actions_with_IDs": "getPossibleActionsWithIDsJSON",
    "get_possible_object_referent_LUT": "getPossibleObjectReferentLUTJSON",
    "get_possible_object_referent_types_LUT": "getPossibleObjectReferentTypesLUTJSON",
    "get_all_object_types_LUTJSON": "getAllObjectTypesLUTJSON",
    "get_all_object_ids_types_referents_LUTJSON": "getAllObjectIdsTypesReferentsLUTJSON",
}

BufferedHistorySaver = absent_class("BufferedHistorySaver")


class OtherBuildWarning(UserWarning):
    """A script names a simulator of its own, whose tasks and scores may differ from those that are played."""


class _JavaServer:
    """This stands in for upstream's `server`, which scripts call when they replace `step`."""

    def __init__(self, driver: Driver) -> None:
        self.driver, self.move_limit = driver, 0
        self.moment: Moment | None = None
        self.opening: str | None = None
        """The answer to the `look around` with which a reset begins. It is no step of the agent's."""
        self._score = 0.0

    def loaded(self) -> Moment:
        if self.moment is None:
            raise ResetNeeded(_NO_TASK)
        return self.moment

    @property
    def world(self) -> ScienceWorld:
        self.loaded()
        return cast(ScienceWorld, self.driver.rollout.env.world)

    @contextmanager
    def game(self) -> Iterator[Simulation]:
        with self.driver.watching(), self.world.engine.game() as game:
            yield game

    def begin(self, simplifications: str, task_id: str) -> None:
        self.moment = None
        driver = self.driver
        driver.open(
            world_arguments("scienceworld", driver.setup, split="all", simplifications=simplifications)
        )
        task, _ = catalog.parts(task_id)
        split = next(name for name in ("train", "valid", "test") if task_id in catalog.task_ids(name, [task]))
        driver.reset(task_id, split=split)
        self.moment, self._score = Moment(simplifications, task_id, ()), 0.0

    def step(self, action: str) -> str:
        moment, driver = self.loaded(), self.driver
        if self.opening is not None:
            text, self.opening = self.opening, None
            return text
        sent, episode = driver.as_sent(action), driver.rollout.episode
        if not episode.terminated:
            driver.step(action)
            text = driver.rollout.observation["text"]
        else:
            with self.game() as game:
                game.reopen_goals()
            text = self.world.step(sent, episode.shown_task.text).text
        self.moment = moment._replace(actions=(*moment.actions, sent))
        if self.getNumMoves() > self.move_limit:
            driver.end("step_limit")
        return text

    def getScore(self) -> float:
        """Return the shown goal's score. A loss waits for the episode's end, as scripts stop on one."""
        with self.game() as game:
            episode, score = self.driver.rollout.episode, game.read_score()
        if episode.must_ask:
            return episode.shown.latest
        if score >= 0 or episode.terminated:
            self._score = score
        return self._score

    def getCompleted(self) -> bool:
        with self.game() as game:
            episode, met = self.driver.rollout.episode, game.checks[-1].status == "met"
        return episode.terminated and (met or episode.asked or episode.must_ask)

    def getNumMoves(self) -> int:
        with self.game() as game:
            return game.moves

    def __getattr__(self, name: str) -> Any:
        if "driver" in vars(self):
            self.driver.note_missing(f"server.{name}")
        raise MissingMember.of(f"server.{name}")


class ScienceWorldEnv:
    """This is upstream's environment, but it lists valid actions only when they are read.

    `perturbation` is as for `gym.make`, and `perturbation_seed` fixes the form that each variation gets.
    """

    def __init__(
        self,
        taskName: str | None = None,
        serverPath: str | None = None,
        envStepLimit: int = 100,
        *,
        perturbation: PerturbationArgument = None,
        perturbation_seed: int = 0,
    ) -> None:
        package = find_package()
        facts = {}
        if serverPath and not (
            Path(serverPath).is_file() and file_sha256(Path(serverPath)) == package.sha256
        ):
            facts = {"jar_not_played": Path(serverPath).name}
            message = f"{serverPath} is not played. ScienceWorld {package.version} is played in its place."
            warnings.warn(message, OtherBuildWarning, stacklevel=2)
        setup = choose_setup(perturbation, perturbation_seed)
        self.server = _JavaServer(Driver("scienceworld", setup, True, **facts))
        self.envStepLimit, self.lastStepScore, self.goldPathGenerated = envStepLimit, 0, False
        self._past, self._rng = Past(), derive_rng("variations")
        self.taskName = taskName
        if taskName:
            self.load(taskName)

    @property
    def envStepLimit(self) -> int:
        return self.server.move_limit

    @envStepLimit.setter
    def envStepLimit(self, moves: int) -> None:
        self.server.move_limit = moves

    @property
    def evaluation(self) -> Info:
        """Return our environment's `info`, with both tasks and the outcome. Keep it from the agent."""
        return self.server.driver.rollout.info

    @property
    def tasks(self) -> OrderedDict[str, str]:
        return OrderedDict(catalog.NUMBERED)

    @property
    def task_names(self) -> list[str]:
        return list(catalog.VARIATIONS)

    def load(
        self,
        taskName: str,
        variationIdx: int = 0,
        simplificationStr: str = "",
        generateGoldPath: bool = False,
    ) -> None:
        task = catalog.task_type(taskName)
        if whole_number("variationIdx", variationIdx, 0) >= catalog.VARIATIONS[task]:
            raise UsageError(
                f"{task} has the variations 0 to {catalog.VARIATIONS[task] - 1}, not {variationIdx}."
            )
        task_id = f"{task}/{variationIdx}"
        self.server.begin(catalog.simplification_text(simplificationStr.strip(",")), task_id)
        self.taskName = shown_task_name(self.server.driver.rollout)
        self.variationIdx, self.simplificationStr = variationIdx, simplificationStr
        self.lastStepScore, self.goldPathGenerated = 0, generateGoldPath

    def reset(self) -> tuple[str, dict[str, object]]:
        if (moment := self.server.loaded()).actions:
            self.server.begin(moment.simplifications, moment.task_id)
        self.lastStepScore, self.server.opening = 0, self.server.driver.rollout.observation["text"]
        observation, _, _, info = self.step(LOOK)
        return observation, info

    def step(self, input_str: str) -> tuple[str, int, bool, dict[str, object]]:
        observation = self.server.step(input_str)
        score, moves = round(100 * self.server.getScore()), self.get_num_moves()
        reward, self.lastStepScore = score - self.lastStepScore, score
        info = {
            "moves": moves,
            "score": score,
            "reward": reward,
            "look": self.look(),
            "inv": self.inventory(),
            "taskDesc": self.taskdescription(),
            "valid": None,
            "variationIdx": self.variationIdx,
            "taskName": self.taskName,
            "simplificationStr": self.simplificationStr,
        }
        done = self.server.getCompleted() or score < 0 or moves > self.envStepLimit
        return observation, reward, done, LazyInfo(info, partial(self._list_valid, self.server.loaded()))

    def close(self) -> None:
        self.server.moment = None
        self.server.driver.close()
        self._past.close()

    def look(self) -> str:
        with self.server.game() as game:
            return game.room()

    def inventory(self) -> str:
        with self.server.game() as game:
            return game.inventory()

    def taskdescription(self) -> str:
        return f"Task Description:\n{self.get_task_description()}"

    def get_task_description(self) -> str:
        self.server.loaded()
        return self.server.driver.rollout.episode.shown_task.text

    def get_num_moves(self) -> int:
        return self.server.getNumMoves()

    def get_goal_progress(self) -> str:
        self.server.loaded()
        with self.server.driver.watching():
            return shown_progress(self.server.driver.rollout)

    def get_gold_action_sequence(self) -> list[str]:
        """Solve the shown task. Raise `NoSolution` where upstream's scripted agent loses."""
        with self.server.driver.watching():
            return self.server.driver.rollout.env.solution() if self.goldPathGenerated else [_NO_GOLD]

    def get_task_names(self) -> list[str]:
        return sorted(catalog.VARIATIONS)

    def get_max_variations(self, task_name: str) -> int:
        return catalog.VARIATIONS[catalog.task_type(task_name)]

    def _variations(self, split: str) -> list[int]:
        task, _ = catalog.parts(self.server.loaded().task_id)
        return [catalog.parts(task_id)[1] for task_id in catalog.task_ids(split, [task])]

    def _random_variation(self, split: str) -> int:
        return pick(self._variations(split), self._rng)

    get_variations_train = partialmethod(_variations, "train")
    get_variations_dev = partialmethod(_variations, "dev")
    get_variations_test = partialmethod(_variations, "test")
    get_random_variation_train = partialmethod(_random_variation, "train")
    get_random_variation_dev = partialmethod(_random_variation, "dev")
    get_random_variation_test = partialmethod(_random_variation, "test")

    def get_possible_simplifications(self) -> list[str]:
        return sorted(catalog.SIMPLIFICATIONS)

    def get_simplifications_used(self) -> str:
        with self.server.game() as game:
            return game.read_simplifications()

    def get_possible_actions(self) -> list[str]:
        with self.server.game() as game:
            return list(game.templates)

    def get_possible_objects(self) -> list[str]:
        with self.server.game() as game:
            return list(game.objects())

    def get_vocabulary(self) -> set[str]:
        return {*" ".join(self.get_possible_actions()).split(" "), *self.get_possible_objects()}

    def get_valid_action_object_combinations(self) -> list[str]:
        with self.server.driver.watching():
            return list(self.server.world.valid_actions(()))

    def get_valid_action_object_combinations_with_templates(self) -> Any:
        return self._read_table("getValidActionObjectCombinationsJSON")["validActions"]

    def get_possible_action_object_combinations(self) -> tuple[Any, Any]:
        table = self._read_table("getPossibleActionObjectCombinationsJSON")
        return table["templates"], table["lookUpTable"]

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """Offer the look-up tables, and each getter under its older camel-case name."""
        plain = re.sub("_|str$", "", name.lower())
        for getter in (*_TABLES, *dir(type(self))):
            if getter.startswith("get_") and getter.replace("_", "").lower() == plain:
                return (
                    partial(self._read_table, _TABLES[getter]) if getter in _TABLES else getattr(self, getter)
                )
        member = f"{type(self).__name__}.{name}"
        if "server" in vars(self):
            self.server.driver.note_missing(member)
        raise MissingMember.of(member)

    def _list_valid(self, moment: Moment) -> list[str]:
        if moment == self.server.moment:
            return self.get_valid_action_object_combinations()
        with self.server.driver.watching():
            return self._past.list_valid(moment)

    def _read_table(self, method: str) -> Any:
        with self.server.game() as game:
            return json.loads(game.read_table(method))
