"""Write the report of a training run."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from taskperturb_envs.core.errors import DataError
from taskperturb_envs.core.version import FORMAT_VERSION
from taskperturb_envs.reporting.figures.curves import by_tasks, tasks_of, training_curves
from taskperturb_envs.reporting.findings import share_in_words, source_of, with_interval
from taskperturb_envs.reporting.names import Row
from taskperturb_envs.reporting.pages.writing import exported_files, write_exports, write_page
from taskperturb_envs.reporting.tables.table import ATTENTION, ATTENTION_FIGURES, Table, by_part
from taskperturb_envs.results.training_summaries import TrainingSummary
from taskperturb_envs.storage.run_folder import MANIFEST, SUMMARY

_EVALUATION = "The right action on decisive steps, and success, under a swap and under the original task"
_FIGURES = (
    *("decisive_steps", "shown_step_success", "original_step_success"),
    *("pairs", "shown_success", "original_success", "insensitivity"),
)
_NOT_LEARNED = {
    "repeated": "of those rows repeat another's reply, which is learned once in an epoch.",
    "outside_train": "more rows were left out, as their tasks are outside the train split.",
    "leaking": "more rows were left out, as they give a validation or test task's goal.",
}
_NOT_EVALUATED = (
    "Whether this model takes the right action under a swap, and succeeds, is not measured yet. "
    "Add --evaluate 50 to the same command, or run `probe` and `diagnose`."
)


def read_training_summary(folder: Path) -> TrainingSummary:
    path = folder / SUMMARY
    if not path.exists():
        raise DataError(f"The training in {folder} is not finished. Run the command that began it.")
    try:
        summary: TrainingSummary = json.loads(path.read_bytes())
        if summary["format_version"] == FORMAT_VERSION and training_findings(summary):
            return summary
    except (ValueError, LookupError, TypeError, RecursionError):
        pass
    raise DataError(
        f"{path} is damaged, or from a later release. Delete it and run the command that began the training, "
        "or upgrade taskperturb-envs."
    )


def write_training_report(run: Path, summary: Row, out: Path, exports: bool) -> None:
    figures, parts = list(training_curves(summary)), by_part(summary["attention"])
    tables = [Table("attention", ATTENTION, ("step", "part"), ATTENTION_FIGURES, parts)] if parts else []
    if rows := summary.get("evaluation"):
        notes = [f"On {source_of(rows)}.", *_cautions(rows)]
        named = [{**row, "tasks": tasks_of(row)} for row in rows]
        tables.insert(
            0, Table("evaluation", _EVALUATION, ("env", "tasks", "step"), _FIGURES, named, notes=notes)
        )
    manifests = [(run / MANIFEST).read_text(encoding="utf-8")]
    files = exported_files(figures, tables)
    write_page(
        out,
        "training.html",
        findings=training_findings(summary),
        figures=figures,
        tables=tables,
        manifests=manifests,
        files=files,
    )
    if exports:
        write_exports(out, files)


def training_findings(summary: Row) -> list[str]:
    counts, log, drift = summary["examples"], summary["log"], summary["attention"]
    evaluation = summary.get("evaluation", ())
    found = [
        *(_outcomes(evaluation) if evaluation else [_NOT_EVALUATED]),
        *_cautions(evaluation),
        f"Trained for {summary['steps']:,} steps, "
        f"or {summary['epochs']:.3g} epochs of {counts['rows']:,} rows.",
        *(f"{counts[key]:,} {said}" for key, said in _NOT_LEARNED.items() if counts.get(key)),
        f"{counts['paired']:,} rows have the regulariser, {counts['imitated']:,} are also imitated under the "
        f"perturbed task, and {counts['shortened']:,} examples lost history to fit.",
        f"The steps forwarded {summary['original_tokens']:,} tokens for the replies and "
        f"{summary['perturbed_tokens']:,} for the regulariser, in {summary['wall_seconds']:,.1f} s "
        f"({summary['cpu_seconds']:,.1f} CPU-seconds).",
    ]
    for key, name in (("nll", "a reply token's NLL"), ("gap", "the NLL gap of an earlier release's hinge")):
        if logged := [entry for entry in log if key in entry]:
            ends = dict.fromkeys(
                f"{entry[key]:.2f} nats by step {entry['step']:,}" for entry in (logged[0], logged[-1])
            )
            found.append(f"On the training batches, {name} was {', and '.join(ends)}.")
    if floored := [entry for entry in log if "floor" in entry]:
        end = floored[-1]
        found.append(
            f"By step {end['step']:,} the floor was {end['floor']:.3f}, and active on "
            f"{end['floor_active']:.0%} of the examples. Their mean log ratio was {end['log_ratio']:.2f}, "
            f"and the reference's is {summary['reference_log_ratio']:.2f}."
        )
    if drift:
        first, last = (with_interval(entry["parts"]["task"], "share") for entry in (drift[0], drift[-1]))
        found.append(f"The task's share of attention, in per cent, went from {first} to {last}.")
    found.append(
        "The same-action rate, the NLL gap and attention all improve when a model merely breaks, "
        "so judge it by the right action under a swap and by success."
    )
    if unverified := counts.get("unverified"):
        found.append(f"{unverified:,} rows are UNVERIFIED: the checks could not prove what their texts mean.")
    if summary["prompt"] is None:
        found.append(
            "The examples name no prompt template. To play the model, give it with --policy-arg prompt=."
        )
    return found


def _outcomes(evaluation: Sequence[Row]) -> Iterator[str]:
    """Describe the finished model on each world's trained and unseen tasks, and then its first kept step."""
    for first, *later in by_tasks(evaluation):
        last = later[-1] if later else first
        yield f"On {last['env']}'s {tasks_of(last)}, the trained model {_outcome(last)}"
        if later:
            yield f"At step {first['step']:,} it {_outcome(first)}"
        yield f"Those tasks are from {source_of([last])}. Both runs are in {last['folder']}."
        if taught := last.get("trained_swaps"):
            yield f"{taught:,} of those {last['pairs']:,} swaps were themselves trained on."
    for env in dict.fromkeys(row["env"] for row in evaluation if "trained_on" in row):
        measured = {row["trained_on"] for row in evaluation if row["env"] == env}
        if True not in measured:
            yield f"The examples name no task of {env}, so nothing is measured there on tasks trained on."
        if False not in measured:
            yield f"Every evaluated task of {env} was trained on. For unseen ones, change --evaluate-split."


def _outcome(row: Row) -> str:
    acts, wins = "met no decisive step under a swap", "played no pair"
    if row["decisive_steps"]:
        acts = (
            f"took the right action under a swap on {share_in_words(row, 'shown_step_success')} "
            f"of {row['decisive_steps']:,} decisive steps"
        )
    if row["pairs"]:
        wins = (
            f"won {share_in_words(row, 'shown_success')} of {row['pairs']:,} swapped tasks, "
            f"against {row['original_success']:.0%} of their originals"
        )
    return f"{acts}. It {wins}."


def _cautions(evaluation: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(note for row in evaluation for note in row["cautions"]))
