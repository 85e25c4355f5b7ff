"""This module decides which tasks and wordings are held out of training."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from taskperturb_envs.core.errors import UsageError, as_list, one_of
from taskperturb_envs.core.seeding import derive_seed
from taskperturb_envs.core.views import Facets
from taskperturb_envs.perturbations.kinds import KINDS

HoldoutArgument = str | Sequence[str] | None
PAPER = "paper"
LEVELS = (PAPER, "instruction", "task", "environment", "domain")
KEPT, HELD, ACROSS = "kept", "held", "across"
PAPER_TYPES = {
    "alfworld": ("pick_cool_then_place_in_recep", "pick_two_obj_and_place"),
    "scienceworld": (
        *("change-the-state-of-matter-of", "chemistry-mix-paint-tertiary-color", "find-plant", "grow-plant"),
        *("identify-life-stages-2", "inclined-plane-friction-unnamed-surfaces"),
        *("lifespan-longest-lived-then-shortest-lived", "measure-melting-point-unknown-substance"),
        *("mendelian-genetics-unknown-plant", "test-conductivity-of-unknown-substances"),
    ),
    "webshop": (),
}
"""The task types that the paper holds out in each of its worlds. In WebShop it draws kinds of product."""
_PAPER_SHARE = 0.3
_PAPER_OMITS = ("scienceworld", "use-thermometer")
_DEFAULT_SHARE = 0.2
_DEFAULT_WORDINGS = ("reword.human", "reword.paraphrase")
_FORMS = "paper, instruction[=KIND,...], task[=SHARE], task=TYPE,..., environment[=SHARE] or domain=WORLD,..."


@dataclass(frozen=True)
class Rule:
    """This is one level's part of a holdout: the listed `names`, or a `share` that a fixed hash picks."""

    level: str
    names: tuple[str, ...] = ()
    share: float = 0.0

    @classmethod
    def parse(cls, text: object) -> Rule:
        if not isinstance(text, str):
            raise UsageError(f"A holdout is a string, not {text!r}. Write {_FORMS}")
        level, equals, value = (part.strip() for part in text.partition("="))
        one_of("holdout level", level, LEVELS)
        if level == PAPER and not equals:
            return cls(level)
        if level == "instruction" and not equals:
            return cls(level, _DEFAULT_WORDINGS)
        if level in ("task", "environment") and (share := _number(value) if equals else _DEFAULT_SHARE):
            if not 0 < share < 1:
                raise UsageError(f"The share in the holdout {text!r} must lie between 0 and 1.")
            return cls(level, share=share)
        names = tuple(sorted({name.strip() for name in value.split(",")} - {""}))
        if not names or level in (PAPER, "environment"):
            raise UsageError(f"Cannot read the holdout {text!r}. Write {_FORMS}")
        if level == "instruction":
            for name in names:
                one_of("held-out wording", name, [kind for kind in KINDS if kind.startswith("reword.")])
        return cls(level, names)

    def __str__(self) -> str:
        return PAPER if self.level == PAPER else f"{self.level}={','.join(self.names) or self.share}"

    def value(self, facets: Facets, kind: str) -> str:
        """Return what this rule looks at in an episode."""
        if self.level == "task":
            return facets.task_type if self.names else facets.combination
        return {"instruction": kind, "environment": facets.environment, "domain": facets.domain}[self.level]

    def holds(self, facets: Facets, kind: str) -> bool:
        if self.level == PAPER:
            return _paper_holds(facets)
        value = self.value(facets, kind)
        if self.names:
            return value in self.names or f"{facets.domain}:{value}" in self.names
        return _is_drawn(self.share, self.level, facets.domain, value)


@dataclass(frozen=True)
class Holdout:
    """An episode is held out if any rule holds its task or its wording.

    `side` says which ones to play. The side `across` is the kept one, but that its swaps give held tasks.
    """

    rules: tuple[Rule, ...]
    side: str

    @classmethod
    def parse(cls, holdout: HoldoutArgument, side: str | None) -> Holdout | None:
        items = [] if holdout is None else as_list(holdout)
        if not items and side == ACROSS:
            items = [PAPER]
        if not items:
            if side is not None:
                raise UsageError("side says which side of a holdout to play. Give a holdout too, or neither.")
            return None
        rules = tuple(sorted({Rule.parse(item) for item in items}, key=str))
        if side is None:
            raise UsageError(f"A holdout needs a side: {KEPT!r} for what is trained on, or {HELD!r}.")
        if side == ACROSS and all(rule.level in ("instruction", "domain") for rule in rules):
            raise UsageError("No swap changes a task's wording or world, so none goes across this holdout.")
        return cls(rules, one_of("side", side, (KEPT, HELD, ACROSS)))

    def __str__(self) -> str:
        return f"{self.side} side of {' '.join(map(str, self.rules))}"

    @property
    def is_papers(self) -> bool:
        return Rule(PAPER) in self.rules

    def names(self, level: str) -> list[str]:
        return [name for rule in self.rules if rule.level == level for name in rule.names]

    def holds(self, facets: Facets, kind: str = "") -> bool:
        return any(rule.holds(facets, kind) for rule in self.rules)

    def admits_domain(self, domain: str) -> bool:
        """Return false if the world's name alone shows that none of its tasks is on this side."""
        if domain in self.names("domain"):
            return self.side == HELD
        return self.side != HELD or any(rule.level != "domain" for rule in self.rules)

    def admits_task(self, facets: Facets) -> bool:
        if (facets.domain, facets.task_type) == _PAPER_OMITS and self.is_papers:
            return False
        if self.holds(facets):
            return self.side == HELD
        return self.side != HELD or bool(self.names("instruction"))

    def admits_change(self, original: Facets, new: Facets, kind: str, family: str) -> bool:
        """Return whether a changed task is on this side.

        The held side asks only that something is held out. The others restrict the new goal.
        """
        if self.side == HELD:
            return self.holds(original, kind)
        return self.holds(new, kind) == (self.side == ACROSS and family == "swap")


def refuse_across(arguments: Mapping[str, object]) -> None:
    """Raise `UsageError` if an environment with these arguments would put held-out tasks into training."""
    if arguments.get("side") == ACROSS:
        raise UsageError(
            f"The swaps of side {ACROSS!r} are held-out tasks, so nothing may be trained on them. "
            f"Train on side {KEPT!r}, and use {ACROSS!r} with probe or diagnose."
        )


def check_paper_has(domain: str) -> None:
    if domain not in PAPER_TYPES:
        raise UsageError(f"The paper has no split of {domain}. Use another holdout, such as task=TYPE,...")


def _paper_holds(facets: Facets) -> bool:
    check_paper_has(facets.domain)
    if types := PAPER_TYPES[facets.domain]:
        return facets.task_type in types
    return _is_drawn(_PAPER_SHARE, "query", facets.domain, facets.category)


def _is_drawn(share: float, *key: str) -> bool:
    # No seed takes part, so that training and evaluation agree whatever seeds they have.
    return derive_seed("holdout", *key) < share * 2**31


def _number(text: str) -> float | None:
    try:
        return float(text) or -1.0
    except ValueError:
        return None
