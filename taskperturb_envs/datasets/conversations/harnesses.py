"""This module holds what is known of the conversations that other projects record in each world."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import NamedTuple

from taskperturb_envs.core.world import World
from taskperturb_envs.datasets.conversations.joining import Conversation
from taskperturb_envs.episodes.task_change import PRICE
from taskperturb_envs.policies.models.prompting.dialects import edited
from taskperturb_envs.worlds.scienceworld import catalog

_WORD = re.compile(r"\w+")


def _trial_folders(name: str) -> list[str]:
    return [name, name.replace("_trial_", "/trial_")]


@cache
def _trained_variations() -> Sequence[str]:
    """Return ScienceWorld's task ids in the order of AgentGym's training data.

    AgentGym's training data numbers the tasks as its server does, but without type 2-3.
    """
    return [
        task_id for task_id in catalog.agentgym_ids() if catalog.parts(task_id)[0] != catalog.NUMBERED["2-3"]
    ]


def _variations(name: str) -> list[str]:
    number = int(found[1]) if (found := re.fullmatch("sciworld_([0-9]{1,9})", name)) else None
    trained = [] if number is None else _trained_variations()[number : number + 1]
    return [*trained, name, "/".join(name.rsplit("_", 1))]


class Harness(NamedTuple):
    """A harness says how other projects' conversations in one world differ from what the world says.

    `statement` is found in a message that starts an episode. `hint` says why its task may not be found. A
    harness has made at most one of the `trims` to the first observation, and one edit from each group of
    `choices`. `names` gives what an id may stand for. A task that is `told_by_text` needs no observation to
    agree. Where tasks are `slow` to load, a type's all have the same form of words. Upstream's observations
    differ between its runs in a world that `varies`. Some harnesses `snap` an action to a near one on offer.
    A `sign` tells the world's conversations from those of others, where its statement does not.
    """

    statement: str = r"(?!)"
    hint: str = ""
    trims: Sequence[str] = ()
    choices: Sequence[Sequence[str]] = ()
    names: Callable[[str], list[str]] = lambda name: [name]
    told_by_text: bool = False
    slow: bool = False
    varies: bool = False
    snaps: bool = False
    sign: str = ""

    @property
    def edits(self) -> list[str]:
        return [name for group in self.choices for name in group]

    def plain(self, text: str) -> str:
        """Return what is left of a text in any dialect, with any spacing, capitals and price limit."""
        text = " ".join(text.split()).lower().replace("green house", "greenhouse").replace(" celsius", "")
        text = text.replace("'", "")
        return PRICE.sub("0.00", text) if "price" in text else text

    def likeness(self, ours: str, theirs: str) -> float:
        """Return 1 if their message holds our observation, with its lines in whichever order.

        In a world that varies, this is the share of our words that it holds, and in any other it is 0 or 1.
        """
        ours = edited(ours, [*self.trims[:1], *(group[0] for group in self.choices)])
        theirs = self.plain(edited(theirs, ["move"] * ("move" in self.edits)))
        if not self.varies:
            return all(self.plain(line) in theirs for line in ours.splitlines())
        words = Counter(_WORD.findall(self.plain(ours)))
        return 1 - (words - Counter(_WORD.findall(theirs))).total() / max(1, words.total())

    def restate(self, world: World, task_id: str, stated: str) -> None:
        """Have the world give this task the price limit that it has in `stated`, from now on."""
        if (price := PRICE.search(stated)) and hasattr(world, "set_price_limit"):
            world.set_price_limit(task_id, float(price[0]))


HARNESSES = {
    "alfworld": Harness(
        r"Your task is to: |in the middle of a room\. Looking quickly around you, you see an? ",
        "Check that --data has the games that they were played on.",
        ["room-alone"],
        [("no-arrival",), ("move", "put")],
        _trial_folders,
        snaps=True,
        sign=r"Looking quickly around you|Your task is to: (?:put|find two|clean|heat|cool|look at|examine) ",
    ),
    "scienceworld": Harness(
        r"Your task is to \w",
        choices=[("new-science", "old-science")],
        names=_variations,
        slow=True,
        varies=True,
        sign=r"Your task is to \w|This room is called the|\bfocus on\b",
    ),
    "webshop": Harness(
        r"WebShop\W+(?:SEP\W+)?Instruction",
        "Check that --data is their catalogue. Instructions that people wrote need --env-arg goals=human.",
        choices=[("capital-codes",), ("quoted-page",)],
        told_by_text=True,
        sign=r"WebShop|\[SEP\]|\bclick\[",
    ),
}


def harness_of(env: str) -> Harness:
    return HARNESSES.get(env, Harness())


def likeliest_world(conversations: Iterable[Conversation]) -> str | None:
    votes = Counter(
        name
        for conversation in conversations
        for name, harness in HARNESSES.items()
        if any(re.search(harness.sign or harness.statement, m["content"]) for m in conversation.messages[:4])
    )
    return max(votes, key=votes.__getitem__, default=None)
