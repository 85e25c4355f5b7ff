"""This module has the rules by name, and what a check can find."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

VALID, UNVERIFIED, REFUSED, VIOLATION = "valid", "unverified", "refused", "violation"
RULES = {
    "goal-changes": "a swap changes the goal",
    "one-slot": "in a swap, one slot differs or two exchange values",
    "same-template": "a swap keeps the words around the slot",
    "text-names-goal": "the text names the goal that is checked",
    "open-at-start": "neither goal of a swap is met at the start",
    "solvable": "a task has a solution that wins on its last step, within the step limit",
    "distinct-solutions": "neither solution of a swap meets the other goal",
    "information-gone": "a corruption removes a slot from every mention",
    "unanswerable": "a corrupted text fits no feasible task, or at least two",
    "same-goal": "a rewording keeps the goal",
    "slots-recoverable": "a rewording keeps every slot",
    "no-leak": "under swap and corrupt, the original text reaches the agent only as the answer to an ask",
    "pairing": "both episodes of a pair are the same world",
    "repeatable": "one task id and seed give the same episode, in any process",
    "global-generator": "the global random generators are left alone",
    "contract": "observations, scores, rewards and outcomes are as documented",
    "no-crash": "a perturbation returns a task or refuses, and a world takes any string as an action",
    "accepted": "the environment accepts the task that is offered to it",
    "applies": "a perturbation is valid on at least one task",
}


class Broken(Exception):
    """A rule does not hold. `actions` lead from the reset to where that shows."""

    def __init__(self, rule: str, detail: str, actions: Sequence[str] = ()) -> None:
        assert rule in RULES
        super().__init__(detail)
        self.rule, self.actions = rule, tuple(actions)


class SwapTexts(NamedTuple):
    """This is a swap's two texts for the shortcut audit, each with what it asks for."""

    original: str
    original_subject: str
    shown: str
    shown_subject: str


class Finding(NamedTuple):
    """This is the verdict of one kind on one task. `reason` is that of a refusal or a violation."""

    perturbation: str
    task_id: str
    seed: int
    verdict: str
    reason: str = ""
    rule: str = ""
    actions: Sequence[str] = ()
    sample: SwapTexts | None = None

    @classmethod
    def of(cls, perturbation: str, task_id: str, seed: int, broken: Broken) -> Finding:
        return cls(perturbation, task_id, seed, VIOLATION, str(broken), broken.rule, broken.actions)

    @classmethod
    def from_json(cls, fields: Sequence[Any]) -> Finding:
        finding = cls(*fields)
        return finding._replace(sample=finding.sample and SwapTexts(*finding.sample))

    @classmethod
    def never_valid(cls, perturbation: str, seed: int, tasks: int, reason: str) -> Finding:
        """It is about no one task, so its `task_id` is empty."""
        broken = Broken("applies", f"it refused all {tasks} tasks that were tried, as in: {reason}")
        return cls.of(perturbation, "", seed, broken)


class Violation(AssertionError):
    """A `rule` is broken. The error has the `perturbation`, `task_id`, `seed` and `actions` that show it."""

    def __init__(self, finding: Finding) -> None:
        self._finding = finding
        self.rule, self.perturbation = finding.rule, finding.perturbation
        self.task_id, self.seed, self.actions = finding.task_id, finding.seed, list(finding.actions)
        pins = f"task_id={self.task_id!r}, seed={self.seed}, actions={self.actions!r}"
        super().__init__(
            f"Under the perturbation {self.perturbation!r}, the rule {self.rule!r} is broken "
            f"({RULES[self.rule]}): {finding.reason}"
            + (f"\nTo play it again, add to the call: {pins}" if self.task_id else "")
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Violation, (self._finding,)
