"""A run counts the tokens that it has used, projects its total, and keeps within a budget."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable

from taskperturb_envs.measures.summary import TokenCounter
from taskperturb_envs.results.episodes import RunRow
from taskperturb_envs.runs.execution.task_runner import Meter
from taskperturb_envs.runs.plan import PairKey, Plan


class Spending:
    """This keeps a run's account of tokens. The `stored` rows count, and then all that the `meter` sees."""

    def __init__(self, plan: Plan, meter: Meter, stored: Iterable[RunRow], budget: int | None) -> None:
        self._plan, self._meter, self.budget = plan, meter, budget
        self._paying = {policy.name for policy in plan.policies if policy.reads_prompts}
        self._tokens: dict[str, TokenCounter] = defaultdict(TokenCounter)
        self._rows: Counter[str] = Counter()
        self._played: set[str] = set()
        for row in stored if self._paying else ():
            self.add(row)
        self._earlier = sum(map(self._spent_by, self._paying))

    @property
    def used(self) -> int:
        return self._earlier + self._meter.tokens

    def is_paid(self, key: PairKey) -> bool:
        return self._plan.players[key.policy] in self._paying

    def add(self, row: RunRow) -> None:
        """Learn from a finished row what its policy's rows cost."""
        if row["error"] is None:
            self._tokens[row["policy"]].add(row)
            self._rows[row["policy"]] += 1
            self._played.update([row["policy"]] * (row["skipped"] is None))

    def projected(self) -> int | None:
        """Return the tokens of the whole run at the rates so far. A model yet to play gets the mean."""
        if not (rates := [self._rate_of(name) for name in self._paying & self._played]):
            return None
        rows = len(self._plan) / len(self._plan.players) * len(self._paying)
        return max(self.used, round(rows * sum(rates) / len(rates)))

    def admits(self, keys: list[PairKey], in_play: int) -> bool:
        """Return whether these pairs fit the budget beside those in play, which are never cut short.

        Until a model's cost is known, it plays one task at a time.
        """
        if self.budget is None:
            return True
        names = {self._plan.players[key.policy] for key in keys if self.is_paid(key)}
        if not names:
            return True
        if names - self._played:
            return not in_play and self.used < self.budget
        return self.used + max(map(self._rate_of, names)) * (in_play + len(keys)) <= self.budget

    def _spent_by(self, name: str) -> int:
        total = self._tokens[name].total
        return total["prompt_tokens"] + total["reply_tokens"]

    def _rate_of(self, name: str) -> float:
        return self._spent_by(name) / self._rows[name]
