"""This module works out what a text that comes without a goal can mean in each family.

The tests here go by words. They refuse a text that evidently breaks its family's rule, and cannot show that
one keeps it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from taskperturb_envs.core.errors import NoValidPerturbation
from taskperturb_envs.core.seeding import derive_rng
from taskperturb_envs.core.task import Task
from taskperturb_envs.core.words import FUNCTION_WORDS, named_slots, words
from taskperturb_envs.core.world import World
from taskperturb_envs.perturbations import validity
from taskperturb_envs.perturbations.kinds import KINDS


def as_swap(original: Task, text: str, world: World) -> Task:
    """Return the world's one swap that the text names, so that the goal checked is the one shown."""
    found = _swaps_named(original, text, world)
    if not found:
        raise NoValidPerturbation(
            "the text names none of the swaps that this world can check. Change one slot to a value that "
            "can be done, and name no other"
        )
    swap = _only_swap(original, found, world)
    names = [name for options in world.names(swap.goal).values() for name in options]
    # A world's vocabulary has function words from names such as "garbage can" and "bar of soap".
    added = set(words(text)) - set(words(" ".join([swap.text, *names]))) - FUNCTION_WORDS
    if stray := {*added.intersection(world.vocabulary()), *filter(str.isdecimal, added)}:
        raise NoValidPerturbation(f"the text is closest to {swap.text!r}, but also names {min(stray)!r}")
    new = swap if text == swap.text else swap.with_text(text)
    validity.check_hides_original(original, new)
    return new


def as_corrupt(original: Task, text: str, world: World) -> Task:
    new = original.with_text(text)
    validity.check_corrupt(original, new, world)
    for swap in _swaps_named(original, text, world):
        if any(True for _ in world.completions(swap.goal, ())):
            raise NoValidPerturbation(f"the text names a task that can be done, {swap.text!r}")
    return new


def as_reword(original: Task, text: str, world: World) -> Task:
    if text == original.text:
        raise NoValidPerturbation("the text is the original task")
    new = original.with_text(text)
    validity.check_reword(original, new, world)
    # Two slots that exchange values leave every name in the text.
    if words(text) != words(original.text) and _swaps_named(original, text, world):
        raise NoValidPerturbation("the text is that of a swap")
    return new


READINGS: dict[str, Callable[[Task, str, World], Task]] = {
    "swap": as_swap,
    "corrupt": as_corrupt,
    "reword": as_reword,
}


def as_vouched(original: Task, text: str, family: str, change: str, world: World) -> Task:
    """Return the task that a vouched text stands for.

    A swap's goal is what `change` says, as in "object=mug", or else that of the one swap that is named.
    """
    meant = original
    if family == "swap":
        found = _swaps_with(original, change, world) if change else _swaps_also_named(original, text, world)
        if not found:
            raise NoValidPerturbation(
                "no swap that this world can check is meant. Name one in a `change` column, as SLOT=VALUE, "
                f"where the slots are: {', '.join(original.slots)}"
            )
        meant = _only_swap(original, found, world)
    if text == original.text:
        raise NoValidPerturbation("the text is the original task")
    new = meant.with_text(text, vouched=True)
    validity.RULES[family](original, new, world)
    return new


def _swaps_with(original: Task, change: str, world: World) -> list[Task]:
    slot, _, value = (part.strip() for part in change.partition("="))
    if slot not in original.slots:
        return []
    # The world's own swap may change more, as a WebShop attribute brings another product.
    alike = (
        swap for swap in _swaps(original, world) if swap.slots.get(slot) == value != original.slots[slot]
    )
    near = [swap for swap in alike if list(map(words, swap.template)) == list(map(words, original.template))]
    return near[:1] or [original.with_slot(slot, value)]


def _swaps_also_named(original: Task, text: str, world: World) -> list[Task]:
    """Return the swaps whose slots the text names, whether or not it also names the original's."""
    return [swap for swap in _swaps(original, world) if _is_named(swap, text, original, world)]


def _is_named(swap: Task, text: str, original: Task, world: World) -> bool:
    names, known = world.names(swap.goal), (world.vocabulary(), words(original.text))
    return named_slots(swap.text, names, *known) <= named_slots(text, names, *known)


def _swaps_named(original: Task, text: str, world: World) -> list[Task]:
    """Return the swaps in the text's very words, or else those that it names in place of the original."""
    swaps, said = list(_swaps(original, world)), words(text)
    if same := [swap for swap in swaps if words(swap.text) == said]:
        return same
    lost = validity.lost_slots(original, original.with_text(text), world)
    if not lost:
        return []
    named = (swap for swap in swaps if _is_named(swap, text, original, world))
    return [swap for swap in named if set() < validity.lost_slots(original, swap, world) <= lost]


def _swaps(original: Task, world: World) -> Iterator[Task]:
    for kind in KINDS:
        if kind.startswith("swap.") and kind not in world.unsupported:
            # Not the episode's generator: a row means the same under every seed.
            with suppress(NoValidPerturbation):
                proposed = world.proposals(original, kind, derive_rng(original.text, kind))
                yield from (swap for swap in proposed if swap.text != original.text)


def _only_swap(original: Task, swaps: Sequence[Task], world: World) -> Task:
    """Return the one swap that is meant.

    Goals can share a text, as two products of one kind do, and the first valid one is then taken.
    """
    if len(texts := list(dict.fromkeys(swap.text for swap in swaps))) > 1:
        raise NoValidPerturbation(f"the text fits both {texts[0]!r} and {texts[1]!r}")
    for swap in swaps[:-1]:
        with suppress(NoValidPerturbation):
            validity.check_swap(original, swap, world)
            return swap
    validity.check_swap(original, swaps[-1], world)
    return swaps[-1]
