"""Measure how a model's attention to the task changes over training."""

from __future__ import annotations

import heapq
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import transformers

from taskperturb_envs.core.errors import DataError
from taskperturb_envs.core.seeding import derive_seed
from taskperturb_envs.core.version import FORMAT_VERSION
from taskperturb_envs.files.json_lines import file_pieces, json_rows
from taskperturb_envs.files.text import replace_file
from taskperturb_envs.measures.attention import AttentionMeans, attention_shares, fit_to_context
from taskperturb_envs.results.episodes import UncheckedRow
from taskperturb_envs.results.examples import ExampleRow
from taskperturb_envs.results.summaries import MeanAttention
from taskperturb_envs.training.example_file import ExampleFile
from taskperturb_envs.training.sharding import reshard

_FOLDER = "attention"
_MOST_ROWS = 64


def choose_watched_rows(source: ExampleFile, tokenizer: Any, most_tokens: int) -> list[ExampleRow]:
    """Sample the rows to measure attention on by the file alone, so that other seeds and losses compare."""
    chosen = heapq.nsmallest(_MOST_ROWS, source.rows(), key=lambda item: derive_seed("attention", item[0]))
    if not chosen:
        raise DataError(f"{source.path} holds no examples to measure attention on.")
    rows: list[Any] = []
    for number, row in sorted(chosen, key=lambda item: item[0]):
        prompt, _ = fit_to_context(
            row, f"{source.unit.title()} {number} of {source.path}", tokenizer, most_tokens
        )
        rows.append({**row, "prompt": prompt.conversation, "sections": prompt.sections})
    return rows


class AttentionDrift(transformers.TrainerCallback):  # type: ignore[misc]
    """This callback writes the rows' `attention_shares` at the start, every `every` steps, and at the end.

    Each step has a file of its own, so a run that resumes repeats no row.
    """

    def __init__(self, rows: Sequence[UncheckedRow], every: int) -> None:
        self._rows, self._every = rows, every

    def on_train_begin(self, args: Any, state: Any, control: Any, **keywords: Any) -> None:
        if state.global_step == 0:
            self.on_step_end(args, state, control, **keywords)

    def on_step_end(self, args: Any, state: Any, control: Any, **keywords: Any) -> None:
        if state.global_step % self._every and state.global_step < state.max_steps:
            return
        # Every process takes part, as a sharded model cannot run in one alone.
        found = attention_shares(keywords["model"], self._rows, keywords["processing_class"])
        reshard(keywords["model"])
        if state.is_world_process_zero:
            path = Path(args.output_dir) / _FOLDER / f"step-{state.global_step}.jsonl"
            path.parent.mkdir(exist_ok=True)
            lines = (json.dumps({"format_version": FORMAT_VERSION, **row}, default=str) for row in found)
            replace_file(path, (f"{line}\n".encode() for line in lines))


def drift_summary(out: Path) -> list[MeanAttention]:
    entries: list[MeanAttention] = []
    for path in out.glob(f"{_FOLDER}/step-*.jsonl"):
        means = AttentionMeans()
        for number, (_, row) in enumerate(json_rows(path, file_pieces(path))):
            means.add(f"{row.get('env')}/{row.get('cluster') or row.get('task_id', number)}", row)
        entries.append({**means.result(), "step": int(path.stem.removeprefix("step-"))})
    return sorted(entries, key=lambda entry: entry["step"])
