"""Measure the share of an action's attention on each part of its prompt, such as the task."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from statistics import fmean
from typing import Any

from taskperturb_envs.core.errors import DataError, MissingExtra, UsageError
from taskperturb_envs.measures.intervals import ClusteredMean
from taskperturb_envs.policies.models.local.tokens import ATTENDED, FINER, Exchange, tokenise
from taskperturb_envs.policies.models.local.truncation import shorten, stored_prompt
from taskperturb_envs.policies.models.prompting.conversation import is_conversation, is_text
from taskperturb_envs.policies.models.prompting.prompts import Prompt
from taskperturb_envs.results.episodes import Attention, ExampleAttention, UncheckedRow
from taskperturb_envs.results.summaries import MeanAttention

MEASURES = ("share", "per_token")
_LABELS = ("env", "task_id", "cluster", "seed", "step", "kind", "decisive", "diverged")
_ROWS_AT_ONCE = 64
_WHOLE_REST = "whole rest"


def attention_shares(
    model: Any, examples: Iterable[UncheckedRow], tokenizer: Any = None
) -> list[ExampleAttention]:
    """Measure where the model looks while it writes each example's `action` after its `prompt`.

    Args:
        model: A hub name or a folder, or a loaded model, which needs its `tokenizer`.
        examples: Rows as `generate_pairs` writes them. Each needs `prompt`, `action` and `sections`.

    Returns:
        For each example, its labels, such as `task_id`, and then by part: `tokens`, and for each layer the
        `share` and the share `per_token`, which is None for a part that has no token.
    """
    try:
        from taskperturb_envs.policies.models.local.attention import measure_attention
        from taskperturb_envs.policies.models.local.checkpoint import context_of
        from taskperturb_envs.policies.models.local.hf import HFBackend
    except ImportError as error:
        raise MissingExtra.needed_by("Attention", "hf", error) from error
    if isinstance(examples, str | os.PathLike):
        raise UsageError("examples must be the rows themselves. Read the file first, as with json.loads.")
    if isinstance(model, str | os.PathLike):
        model, tokenizer = HFBackend(os.fspath(model).removeprefix("hf:")).load()
    elif tokenizer is None:
        raise UsageError("A loaded model needs its tokenizer. Give that too, or the model's name.")
    found: list[Any] = []
    numbered = enumerate(examples, 1)
    while batch := list(islice(numbered, _ROWS_AT_ONCE)):
        asked = [
            fit_to_context(row, f"Example {number}", tokenizer, context_of(model.config))
            for number, row in batch
        ]
        for (_, row), attention in zip(batch, measure_attention(model, tokenizer, asked), strict=True):
            labels = {key: row[key] for key in _LABELS if key in row}
            found.append({**labels, **attention, "per_token": per_token(attention)})
    return found


def fit_to_context(row: UncheckedRow, name: str, tokenizer: Any, most_tokens: int) -> tuple[Prompt, Exchange]:
    """Return an example's prompt and exchange, shortened to fit. `name` is what an error calls the row."""
    if not (is_conversation(row.get("prompt")) and is_text(row.get("action")) and row.get("sections")):
        raise DataError(
            f"{name} needs a prompt, an action, and sections that mark the prompt's parts, for attention. "
            "Generate examples with `taskperturb pairs`."
        )
    try:
        prompt, exchange = stored_prompt(row), Exchange.of(row)
    except DataError as error:
        raise DataError(f"{name} is malformed: {error}.") from None
    if len(tokenise(tokenizer, [exchange])[0].ids) > most_tokens:
        if not (fitting := shorten(tokenizer, [prompt], [exchange], most_tokens)):
            raise DataError(
                f"{name} is over {most_tokens} tokens even with no history. Use a shorter prompt."
            )
        (prompt,), _ = fitting
    return prompt, exchange._replace(prompt=prompt.conversation)


def per_token(attention: Attention) -> dict[str, list[float] | None]:
    return {
        part: [share / count for share in attention["share"][part]] if count else None
        for part, count in attention["tokens"].items()
    }


class AttentionMeans:
    """This averages attention over actions, with clustered intervals, by layer and over all layers."""

    def __init__(self) -> None:
        self._means: dict[tuple[str, str, int | None], ClusteredMean] = defaultdict(ClusteredMean)
        self._layers = 0

    def add(self, cluster: str, attention: Attention) -> None:
        whole = [part for part in (*FINER, "rest") if part in attention["share"]]
        layers = zip(*map(attention["share"].__getitem__, whole), strict=True)
        attention = {
            "share": {**attention["share"], _WHOLE_REST: list(map(sum, layers))},
            "tokens": {**attention["tokens"], _WHOLE_REST: sum(map(attention["tokens"].__getitem__, whole))},
        }
        both: tuple[Mapping[str, list[float] | None], ...] = attention["share"], per_token(attention)
        for measure, parts in zip(MEASURES, both, strict=True):
            for part, values in parts.items():
                if values is not None:
                    self._layers = len(values)
                    for layer, value in ((None, fmean(values)), *enumerate(values)):
                        self._means[measure, part, layer].add(cluster, value)

    def result(self) -> MeanAttention:
        """Return the means. The rest is only split if it was for every action."""
        count, kept = self._means["share", "task", None].count, {part: part for part in ATTENDED}
        if self._means["share", FINER[0], None].count < count:
            kept = {part: part for part in ATTENDED if part not in FINER} | {"rest": _WHOLE_REST}
        parts: Any = {
            name: dict(
                self._measures(part, None),
                by_layer=[dict(self._measures(part, n)) for n in range(self._layers)],
            )
            for name, part in kept.items()
        }
        return {"actions": count, "parts": parts}

    def _measures(self, part: str, layer: int | None) -> Iterator[tuple[str, Any]]:
        for measure in MEASURES:
            mean = self._means[measure, part, layer]
            # These shares vary far less than wins and losses, for which the other interval is made.
            interval = mean.unbounded_interval()
            yield measure, mean.mean()
            yield f"{measure}_ci", interval and [max(0.0, interval[0]), min(1.0, interval[1])]
