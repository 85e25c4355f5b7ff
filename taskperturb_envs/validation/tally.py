"""This module adds up one world's findings."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from taskperturb_envs.core.seeding import derive_rng, pick
from taskperturb_envs.perturbations.kinds import KINDS, NONE
from taskperturb_envs.results.summaries import ViolationRow
from taskperturb_envs.validation.findings import REFUSED, UNVERIFIED, VALID, VIOLATION, Finding, SwapTexts
from taskperturb_envs.validation.second_process import EPISODES_OF_A_KIND
from taskperturb_envs.validation.shortcuts import MOST_SAMPLES, audit


class FindingCounts:
    """This adds up one world's findings.

    `names` are those of the kinds. `passed` has the first few findings of each that were not refused.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self._verdicts: dict[str, Counter[str]] = {name: Counter() for name in (NONE, *names)}
        self.reasons: dict[str, Counter[str]] = defaultdict(Counter)
        self.passed: dict[str, list[Finding]] = defaultdict(list)
        self._violations: list[Finding] = []
        self._tasks: Counter[str] = Counter()
        self._covered: dict[str, Counter[str]] = defaultdict(Counter)
        self._samples: dict[str, list[SwapTexts]] = defaultdict(list)

    def add(self, task_type: str, findings: Sequence[Finding]) -> None:
        """Add one task's findings."""
        self._tasks[task_type] += 1
        for finding in findings:
            name = finding.perturbation
            self._verdicts[name][finding.verdict] += 1
            if finding.verdict == VIOLATION:
                self._violations.append(finding)
            elif finding.verdict == REFUSED:
                self.reasons[name][finding.reason] += 1
            elif len(self.passed[name]) < EPISODES_OF_A_KIND:
                self.passed[name].append(finding)
        self._covered[task_type].update(
            {f.perturbation for f in findings if f.verdict in (VALID, UNVERIFIED)}
        )
        swaps = {finding.perturbation: finding.sample for finding in findings if finding.sample}
        built_in = [sample for name, sample in swaps.items() if name in KINDS]
        if built_in and sum(name in KINDS and name.startswith("swap.") for name in self._verdicts) > 1:
            # What the family shows an agent: one of the valid kinds, drawn uniformly.
            swaps["swap"] = pick(built_in, derive_rng(findings[0].seed, findings[0].task_id, "audit"))
        for name, sample in swaps.items():
            if len(self._samples[name]) < MOST_SAMPLES:
                self._samples[name].append(sample)

    def overturn(self, task_type: str, violation: Finding) -> None:
        """Record that a later check has failed one of the findings that `passed`."""
        name = violation.perturbation
        earlier = next(each for each in self.passed[name] if each.task_id == violation.task_id)
        self._verdicts[name].update({earlier.verdict: -1, VIOLATION: 1})
        self._covered[task_type][name] -= 1
        self._violations.append(violation)

    def only_refusals(self, name: str) -> list[str] | None:
        """Return the reasons, if the kind was never anything but refused."""
        return list(self.reasons[name]) if set(self._verdicts[name]) <= {REFUSED} else None

    def result(self) -> dict[str, object]:
        return {
            "kinds": [
                {
                    "kind": name,
                    **{verdict: counts[verdict] for verdict in (VALID, UNVERIFIED, REFUSED)},
                    "violations": counts[VIOLATION],
                    "refusals": dict(self.reasons[name].most_common()),
                }
                for name, counts in self._verdicts.items()
            ],
            "task_types": [
                {
                    "task_type": task_type,
                    "tasks": tasks,
                    "covered": {name: self._covered[task_type][name] for name in self._verdicts},
                }
                for task_type, tasks in sorted(self._tasks.items())
            ],
            "shortcuts": [{"kind": name, **audit(self._samples[name])} for name in sorted(self._samples)],
            "violations": [violation_row(finding) for finding in self._violations],
        }


def violation_row(finding: Finding) -> ViolationRow:
    return {
        "rule": finding.rule,
        "kind": finding.perturbation,
        "task_id": finding.task_id or None,
        "seed": finding.seed,
        "actions": list(finding.actions),
        "reason": finding.reason,
    }
