"""This module decides which tasks and wordings are held out of training, at four levels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from taskperturb_envs.core.errors import UsageError, one_of
from taskperturb_envs.core.seeding import derive_seed
from taskperturb_envs.core.views import Facets
from taskperturb_envs.perturbations.kinds import KINDS

HoldoutArgument = str | Sequence[str] | None
LEVELS = ("instruction", "task", "environment", "domain")
KEPT, HELD = "kept", "held"
_DEFAULT_SHARE = 0.2
_DEFAULT_WORDINGS = ("reword.human", "reword.paraphrase")
_FORMS = "instruction[=KIND,...], task[=SHARE], task=TYPE,..., environment[=SHARE] or domain=WORLD,..."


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
        if level == "instruction" and not equals:
            return cls(level, _DEFAULT_WORDINGS)
        if level in ("task", "environment") and (share := _number(value) if equals else _DEFAULT_SHARE):
            if not 0 < share < 1:
                raise UsageError(f"The share in the holdout {text!r} must lie between 0 and 1.")
            return cls(level, share=share)
        names = tuple(sorted({name.strip() for name in value.split(",")} - {""}))
        if not names or level == "environment":
            raise UsageError(f"Cannot read the holdout {text!r}. Write {_FORMS}")
        if level == "instruction":
            for name in names:
                one_of("held-out wording", name, [kind for kind in KINDS if kind.startswith("reword.")])
        return cls(level, names)

    def __str__(self) -> str:
        return f"{self.level}={','.join(self.names) or self.share}"

    def value(self, facets: Facets, kind: str) -> str:
        """Return what this rule looks at in an episode."""
        if self.level == "task":
            return facets.task_type if self.names else facets.combination
        return {"instruction": kind, "environment": facets.environment, "domain": facets.domain}[self.level]

    def holds(self, facets: Facets, kind: str) -> bool:
        value = self.value(facets, kind)
        if self.names:
            return value in self.names or f"{facets.domain}:{value}" in self.names
        # No seed takes part, so that training and evaluation agree whatever seeds they have.
        return derive_seed("holdout", self.level, facets.domain, value) < self.share * 2**31


@dataclass(frozen=True)
class Holdout:
    """An episode is held out if any rule holds its task or its wording. `side` says which ones to play."""

    rules: tuple[Rule, ...]
    side: str

    @classmethod
    def parse(cls, holdout: HoldoutArgument, side: str | None) -> Holdout | None:
        items = holdout if isinstance(holdout, list | tuple) else [] if holdout is None else [holdout]
        if not items:
            if side is not None:
                raise UsageError("side says which side of a holdout to play. Give a holdout too, or neither.")
            return None
        rules = tuple(sorted({Rule.parse(item) for item in items}, key=str))
        if side is None:
            raise UsageError(f"A holdout needs a side: {KEPT!r} for what is trained on, or {HELD!r}.")
        return cls(rules, one_of("side", side, (KEPT, HELD)))

    def __str__(self) -> str:
        return f"{self.side} side of {' '.join(map(str, self.rules))}"

    def names(self, level: str) -> list[str]:
        return [name for rule in self.rules if rule.level == level for name in rule.names]

    def holds(self, facets: Facets, kind: str = "") -> bool:
        return any(rule.holds(facets, kind) for rule in self.rules)

    def admits_domain(self, domain: str) -> bool:
        """Return false if the world's name alone shows that none of its tasks is on this side."""
        if domain in self.names("domain"):
            return self.side == HELD
        return self.side == KEPT or any(rule.level != "domain" for rule in self.rules)

    def admits_task(self, facets: Facets) -> bool:
        if self.holds(facets):
            return self.side == HELD
        return self.side == KEPT or bool(self.names("instruction"))

    def admits_change(self, original: Facets, new: Facets, kind: str) -> bool:
        """Return whether a changed task is on this side.

        Only the kept side restricts the new goal. The held side asks that something is held out.
        """
        return not self.holds(new, kind) if self.side == KEPT else self.holds(original, kind)


def _number(text: str) -> float | None:
    try:
        return float(text) or -1.0
    except ValueError:
        return None
