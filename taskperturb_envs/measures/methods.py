"""Group a summary's policies by method and training step, and pool each group's main measures."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from taskperturb_envs.measures.seeds import pool_seeds
from taskperturb_envs.measures.summary import DraftRow, place_of

_Row = Mapping[str, Any]
_LABELS = ("env", "data", "split", "perturbation", "family", "method", "step")


class Lineage(NamedTuple):
    """This says how a policy was made. It `repeats` an earlier one that is the very same model."""

    method: str
    step: int | None
    repeats: str | None = None


class Methods:
    """This knows which policies are training seeds of one method at one step. Any other stands alone."""

    def __init__(self, lineages: Mapping[str, Lineage]) -> None:
        self.lineages = lineages
        self._sizes = Counter(lineage[:2] for lineage in lineages.values())

    @classmethod
    def of_rows(cls, rows: Iterable[_Row]) -> Methods:
        """Read the methods back from the rows of a summary."""
        return cls(
            {r["policy"]: Lineage(*map(r.__getitem__, Lineage._fields)) for r in rows if "method" in r}
        )

    def name(self, policy: str) -> str:
        """Return the name of a policy's group, which is the policy's own if it is alone."""
        if not (lineage := self.lineages.get(policy)) or self._sizes[lineage[:2]] == 1:
            return policy
        return lineage.method + f", step {lineage.step}" * (lineage.step is not None)

    def groups(self, policies: Iterable[str]) -> list[list[str]]:
        """Group the policies. A model that is there under two names counts once."""
        groups: dict[object, dict[str, str]] = {}
        for policy in policies:
            lineage = self.lineages.get(policy)
            models = groups.setdefault(lineage[:2] if lineage else policy, {})
            models.setdefault((lineage and lineage.repeats) or policy, policy)
        return [list(models.values()) for models in groups.values()]

    def are_compared(self, first: str, second: str, among: Iterable[str]) -> bool:
        """Return whether two groups are worth a test, since every test weakens the others.

        Checkpoints are compared at one step, and with their method's last. Last ones all meet.
        """
        one, other = self.lineages.get(first), self.lineages.get(second)
        if not (one and other) or one.step == other.step or one.step is None or other.step is None:
            return True
        played = [self.lineages[policy] for policy in among if policy in self.lineages]
        last = [
            lineage.step == max(each.step or 0 for each in played if each.method == lineage.method)
            for lineage in (one, other)
        ]
        return any(last) if one.method == other.method else all(last)

    def pooled(self, rows: Sequence[_Row], main: Callable[[_Row], _Row]) -> list[DraftRow]:
        """Return a row for each place, perturbation, method and step, with the measures that `main` picks."""
        cells: dict[object, dict[str, _Row]] = {}
        for row in rows:
            if row["policy"] in self.lineages and row["pairs"]:
                cells.setdefault((place_of(row), row["perturbation"]), {})[row["policy"]] = row
        pooled = []
        for cell in cells.values():
            order = [self.lineages[policy].method for policy in cell]
            lines = {p: (order.index(self.lineages[p].method), self.lineages[p].step or 0) for p in cell}
            for group in self.groups(sorted(cell, key=lines.__getitem__)):
                seeds = [main(cell[policy]) for policy in group]
                line: DraftRow = {key: cell[group[0]][key] for key in _LABELS} | {"policies": group}
                line["unverified"] = any(cell[policy]["unverified"] for policy in group)
                for key in dict.fromkeys(key for seed in seeds for key in seed if not key.endswith("_ci")):
                    line |= pool_seeds(seeds, key)
                pooled.append(line)
        return pooled
