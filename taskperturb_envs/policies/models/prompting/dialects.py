"""Reword observations and actions as other harnesses, and other versions of a world, word them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

_THING = r"(\w+ \d+)"
_Edit = tuple[str, str | Callable[[re.Match[str]], str]]

EDITS: Mapping[str, Sequence[_Edit]] = {
    "room-alone": [(r"\A-= Welcome[^\n]* =-\s*", ""), (r"(?s)\s*Your task is to: .*", "")],
    "no-arrival": [(r"\AYou arrive at [^.]*\. ", "")],
    "put": [
        (rf"\Amove {_THING} to {_THING}\Z", r"put \1 in/on \2"),
        (rf"You move the {_THING} to the {_THING}\.", r"You put the \1 in/on the \2."),
    ],
    "move": [
        (rf"\Aput {_THING} in/on {_THING}\Z", r"move \1 to \2"),
        (rf"You put the {_THING} in/on the {_THING}\.", r"You move the \1 to the \2."),
    ],
    "new-science": [("green house", "greenhouse")],
    "old-science": [("greenhouse", "green house"), (r"(?<=degrees) celsius(?=, (?:place it|focus on))", "")],
    "capital-codes": [(r"(?<=\Aclick\[)(?=\w*\d)[a-z0-9]{10}(?=\]\Z)", lambda found: found[0].upper())],
    "quoted-page": [
        (
            r"(?s)\A(?:WebShop \[SEP\] )?Instruction: \[SEP\] .*? \[SEP\] (.*)",
            lambda found: "'" + found[1].replace(" [SEP] ", "' [SEP] '") + "'",
        )
    ],
}
"""Each by the name under which a trained model stores it."""
_COMPILED = {name: [(re.compile(old), new) for old, new in edits] for name, edits in EDITS.items()}
_RIVALS = ("put", "move")


def edited(text: str, names: Iterable[str]) -> str:
    """Apply each of the named `EDITS` to an observation or an action."""
    for name in names:
        for pattern, new in _COMPILED[name]:
            text = pattern.sub(new, text)
    return text


def world_spelling(action: str, offered: Sequence[str], names: Sequence[str], refused: bool = False) -> str:
    """Return the action as this world spells it.

    One that was `refused` where it was written is refused here too.
    """
    action = edited(action, ["new-science"] * ("old-science" in names))
    spellings = [action, *(edited(action, [name]) for name in _RIVALS if set(names) & set(_RIVALS))]
    return next((spelling for spelling in spellings if (spelling in offered) != refused), action)
