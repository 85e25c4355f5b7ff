"""This module plans a run that replays wins: a demonstrator's, a stored diagnosis's, or a user's."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from typing_extensions import NotRequired, TypedDict

from taskperturb_envs.core.errors import DataError, UsageError
from taskperturb_envs.datasets.conversations.finding import Found, find_wins, names_tasks
from taskperturb_envs.datasets.conversations.harnesses import HARNESSES, likeliest_world
from taskperturb_envs.datasets.conversations.reading import read_conversations
from taskperturb_envs.envs.arguments import DEFAULT_ENV, DataArgument
from taskperturb_envs.envs.env import known_arguments
from taskperturb_envs.envs.registration import world_entry
from taskperturb_envs.results.episodes import Pair, Settings
from taskperturb_envs.results.examples import ConversationCounts, Layout
from taskperturb_envs.runs.diagnose import DIAGNOSE
from taskperturb_envs.runs.plan import Plan, Recording, Worlds
from taskperturb_envs.runs.replays.train_split import within_train
from taskperturb_envs.runs.trained_tasks import read_worlds
from taskperturb_envs.storage.resuming import Stored
from taskperturb_envs.storage.run_folder import RunFolder


class Provenance(TypedDict):
    """This is what a manifest says of where a run's winning episodes came from."""

    trajectories: str
    outside_train: NotRequired[int]
    conversations: NotRequired[ConversationCounts]


def source_of(
    given: str | os.PathLike[str] | None, for_training: bool = False, resumed: Stored | None = None
) -> Trajectories:
    """Return the source of a run's episodes. `resumed` is the manifest of paired data that has begun."""
    if given is None or (path := Path(given).expanduser()).is_dir():
        return Trajectories(given, for_training, resumed)
    if not path.exists():
        raise DataError(f"There is no {path}. Give a file of conversations, or the folder of a diagnosis.")
    return Conversations(path, for_training, resumed)


class Trajectories:
    """This is the source of a run's winning episodes.

    A stored run's settings stand in for those that the caller leaves out.
    """

    layout: Layout | None = None
    layout_fault: str | None = None

    def __init__(
        self, folder: str | os.PathLike[str] | None, for_training: bool, resumed: Stored | None
    ) -> None:
        self._for_training = for_training
        self.screened = resumed is None or bool(resumed.get("screened"))
        self._outside_train = 0
        self._run = None if folder is None else RunFolder(folder)
        if self._run and self._run.command != DIAGNOSE.name:
            raise UsageError(
                f"{folder} is a run of {self._run.command}. Trajectories come from one of diagnose."
            )

    def worlds(self, env: object, data: DataArgument, split: str | None, env_args: Settings) -> Worlds:
        """Return the arguments of each world to play.

        Training data is of the train split, and uses recorded episodes of others only if they are asked for.
        """
        records = {record["env"]: record for record in self._run.manifest["worlds"]} if self._run else {}
        worlds = read_worlds((list(records) or None) if env is None else env, data, split, env_args)
        if self._run and records.keys().isdisjoint(worlds):
            raise UsageError(f"{self._run.folder} has no episode of {env}. Leave out the env.")
        defaults = {"split": "train"} if self._for_training else {}
        for name, given in list(worlds.items()):
            stored, known = defaults, known_arguments(world_entry(name).world)
            if record := records.get(name):
                stored = record["arguments"] | record["given"]
            if "tasks" in given:
                # Listed tasks are looked for in every split.
                stored = {key: value for key, value in stored.items() if key != "split"}
            worlds[name] = {key: value for key, value in stored.items() if key in known} | given
            if record and "split" in known and self._keeps_to_train(given):
                won = {pair["task_id"] for pair in self._wins() if pair["env"] == name}
                arguments, outside = within_train(name, worlds.pop(name), won)
                worlds |= {} if arguments is None else {name: arguments}
                self._outside_train += outside
        if self._run and not worlds:
            raise UsageError(
                f"All {self._outside_train:,} tasks that {self._run.folder} won are outside the train split, "
                "and a model that learns them cannot be tested on them. Diagnose with --split train, or name "
                "their split here with --split."
            )
        return worlds

    def _keeps_to_train(self, given: Settings) -> bool:
        return self._for_training and self.screened and not names_tasks(given)

    def _wins(self) -> Iterator[Pair]:
        for pair in self._run.rows() if self._run else ():
            if (episode := pair["original"]) and episode["outcome"] == "shown" and not episode["asked"]:
                yield pair

    def draw(self, episodes: int | str | None, seed: int | None) -> tuple[int | str | None, int]:
        """Return the `episodes` and the `seed` to draw tasks by, where the caller may have given none."""
        usual = "all" if self._for_training else None, 0
        stored = (self._run.manifest["episodes"], self._run.manifest["seed"]) if self._run else usual
        return stored[0] if episodes is None else episodes, stored[1] if seed is None else seed

    def add_to(self, plan: Plan) -> tuple[Plan, Provenance]:
        """Return the plan with each task's first win that did not ask, and what a manifest says of those."""
        if self._run is None:
            return plan, {"trajectories": "demonstrator"}
        wanted = {(draw.name, task_id) for draw in plan.draws for task_id in draw.task_ids}
        found: dict[tuple[str, str], Recording] = {}
        for pair in self._wins():
            episode, key = pair["original"], (pair["env"], pair["task_id"])
            if key in wanted and episode:
                found.setdefault(
                    key, Recording(episode["actions"], episode["observations"], pair["privileged"])
                )
        if not found:
            raise UsageError(
                f"{self._run.folder} has no successful episode of the tasks drawn. "
                "Give that run's env, data, split and seed."
            )
        actions = json.dumps([[*key, recording.actions] for key, recording in sorted(found.items())])
        plan = replace(plan, recorded={key: [win] for key, win in found.items()})
        origin = Provenance(trajectories=hashlib.sha256(actions.encode()).hexdigest())
        if self._outside_train:
            origin["outside_train"] = self._outside_train
        return plan, origin


class Conversations(Trajectories):
    """This source of winning episodes is a user's file.

    Its conversations are of one world, and their tasks are the run's.
    """

    _found: Found

    def __init__(self, path: Path, for_training: bool, resumed: Stored | None) -> None:
        super().__init__(None, for_training, resumed)
        self._path, self._resumed = path, resumed if resumed and "conversations" in resumed else None
        self._conversations = read_conversations(path, plain=not self.screened)
        if self._resumed and not self.screened:
            unused = {each["number"] for each in self._resumed["conversations"]["unused"]}
            self._conversations = [each for each in self._conversations if each.number not in unused]

    def worlds(self, env: object, data: DataArgument, split: str | None, env_args: Settings) -> Worlds:
        env = likeliest_world(self._conversations) or DEFAULT_ENV if env is None else env
        (name, arguments), *others = read_worlds(env, data, split, env_args).items()
        if others:
            raise UsageError(
                f"The conversations of {self._path} are read in one world at a time. Give one env."
            )
        train_only = self._keeps_to_train(arguments)
        if train_only and name not in HARNESSES and "split" in known_arguments(world_entry(name).world):
            arguments["split"] = "train"
        found = find_wins(self._path, self._conversations, name, arguments, train_only, self.screened)
        digest = hashlib.sha256()
        for win in found.wins:
            digest.update(json.dumps([win.task_id, win.conversation.messages, win.replies]).encode())
        self._digest = digest.hexdigest()
        if self._resumed and self._resumed["trajectories"] == self._digest:
            # A stored run keeps the layout that its episodes were written in.
            layout, counts = self._resumed["prompt"]["layout"], self._resumed["conversations"]
            found = found._replace(layout=layout, counts=counts)
        self._found, self.layout, self.layout_fault = found, found.layout, found.counts.get("layout_fault")
        return {name: found.arguments}

    def add_to(self, plan: Plan) -> tuple[Plan, Provenance]:
        recorded: dict[tuple[str, str], list[Recording]] = {}
        for win in self._found.wins:
            recording = Recording([reply.action for reply in win.replies], (), False, win)
            recorded.setdefault((plan.draws[0].name, win.task_id), []).append(recording)
        origin = Provenance(trajectories=self._digest, conversations=self._found.counts)
        return replace(plan, recorded=recorded), origin


def with_every_win(plan: Plan) -> Plan:
    """Return the plan with each request again for each further win that a task has, as further variants."""
    recorded, variants = plan.recorded or {}, 1 + max(request.variant for request in plan.requests)
    requests = list(plan.requests)
    for win in range(1, max(map(len, recorded.values()), default=0)):
        having = [task_id for (_, task_id), wins in recorded.items() if len(wins) > win]
        requests += (
            request._replace(
                variant=win * variants + request.variant,
                win=win,
                only=frozenset(filter(request.covers, having)),
            )
            for request in plan.requests
        )
    return replace(plan, requests=requests)
