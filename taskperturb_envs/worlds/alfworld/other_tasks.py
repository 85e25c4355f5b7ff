"""Tell from an episode's observations that the agent did a task that nobody set."""

from __future__ import annotations

import re
from collections.abc import Sequence

from taskperturb_envs.results.episodes import EpisodeRecord

_HANDLING = re.compile(
    r"You (pick up|put|move|heat|cool|clean) the (\w+) \d+ (?:from|in/on|to|using) the (\w+)"
)
_LAMP = re.compile(r"You turn on the (\w+)")


def did_other_task(episode: EpisodeRecord, tasks: Sequence[str]) -> bool:
    """Tell whether the agent carried just one kind of thing, and took it to the end of some task.

    That is to another kind of receptacle, back after a treatment, or to a lamp. A wanderer carries many
    kinds, and half of one of the `tasks`, such as the first of two things, is no other task.
    """
    delivered: dict[str, str] = {}
    held = source = lamp = None
    for text in episode["observations"]:
        if found := _LAMP.match(text):
            lamp = found[1]
        elif found := _HANDLING.match(text):
            verb, thing, place = found.groups()
            if verb == "pick up":
                held, source = thing, place
            elif verb in ("put", "move"):
                held = None
                if place != source:
                    delivered[thing] = place
            else:
                source = None
    if held and lamp:
        delivered[held] = lamp
    elif held:
        return False
    if len(delivered) != 1:
        return False
    ((thing, place),) = delivered.items()
    wordings = (set(re.findall(r"\w+", task.lower())) for task in tasks)
    return not any({thing, place} <= words and ("two" in words or place == lamp) for words in wordings)
