"""Put figures and findings into words, for the terminal and the report alike."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from taskperturb_envs.measures.summary import place_of
from taskperturb_envs.measures.verdicts import FAULTS, IN_PART, NOT_DELIVERED, READS, UNSURE, falls
from taskperturb_envs.reporting.names import Row, data_of, named, short_names

REFERENCES = ("memorizer", "expert", "random", "always-ask")
_MANY_REJECTED = 0.2
_HAPPENED = {
    "shown": "does that",
    "original": "still does the first task",
    "asked": "asks about it",
    "neither": "fails",
}
FAILED = {
    "other_task": ("does a third task", "did a third task"),
    "rejected": ("has most of its actions rejected", "had most of its actions rejected"),
    "lost": ("loses the task", "lost the task"),
    "looped": ("goes round in a loop", "went round in a loop"),
    "gave_up": ("gives up", "gave up"),
    "out_of_steps": ("runs out of steps", "ran out of steps"),
}
"""Each failure in the present and in the past tense."""


def percent(value: float | None) -> str:
    return "-" if value is None else f"{100 * value:.1f}"


def _fine_percent(value: float) -> str:
    return f"{100 * value:.3f}"


def with_interval(row: Row, measure: str) -> str:
    """Format a measure and its interval as percentages, or an NLL in nats.

    A single token's share needs more digits.
    """
    show = "{:.2f}".format if measure == "nll_gap" else _fine_percent if measure == "per_token" else percent
    value, interval = row[measure], row[f"{measure}_ci"]
    if value is None:
        return "-"
    return show(value) + (f" [{show(interval[0])}, {show(interval[1])}]" if interval else "")


def p_value(value: float | None) -> str:
    return "-" if value is None else "<0.001" if value < 0.001 else f"{value:.3f}"


def source_of(rows: Sequence[Row]) -> str:
    generated = {"builtin": "builtin (generated tasks, not the benchmark)"}
    sources = (f"data {generated.get(row['data'], data_of(row))}, split {row['split']}" for row in rows)
    return " and ".join(dict.fromkeys(sources))


def main_failure(part: Row) -> str:
    """Return the commonest of a row's or a kind's `failures`, or nothing if it has none."""
    shares = {name: failure["share"] for name, failure in part["failures"].items() if failure["share"]}
    return max(shares, key=shares.__getitem__, default="")


def perturbation_label(row: Row) -> str:
    return f"{row['perturbation']}{' (unverified)' * row['unverified']}"


def by_place(rows: Sequence[Row]) -> list[list[Row]]:
    """Group the rows by world, data and split, with each policy's together."""
    policies = [row["policy"] for row in rows]
    ordered = sorted(rows, key=lambda row: policies.index(row["policy"]))
    return [
        [row for row in ordered if place_of(row) == place] for place in dict.fromkeys(map(place_of, rows))
    ]


def drawn(row: Row) -> int:
    return int(row["pairs"] + row["skipped"] + row["errors"])


def early_checkpoints(rows: Sequence[Row]) -> set[str]:
    """Return the policies whose method has a later step among the rows."""
    stepped = sorted((row for row in rows if row.get("step") is not None), key=lambda row: row["step"])
    last = {row["method"]: row["step"] for row in stepped}
    return {row["policy"] for row in stepped if row["step"] < last[row["method"]]}


def by_weight(rows: Sequence[Row]) -> list[Row]:
    """Sort rows for a reader: a user's finished policies first, then swaps, then a fault or a hint of one."""
    families, early = ["swap", "corrupt", "reword", "none"], early_checkpoints(rows)

    def rank(row: Row) -> tuple[int, ...]:
        reference = REFERENCES.index(row["policy"]) if row["policy"] in REFERENCES else -1
        verdict = row.get("verdict")
        hint = verdict == IN_PART or (
            verdict == UNSURE and (row["verdict_kinds"] or row["insensitivity"] or falls(row))
        )
        gravity = (verdict not in FAULTS, not hint, verdict != READS)
        who = reference, row["policy"] in early
        return verdict != NOT_DELIVERED, not row["pairs"], *who, families.index(row["family"]), *gravity

    return sorted(rows, key=rank)


def findings(rows: Sequence[Row], say: Callable[[Row], str]) -> list[str]:
    """Return a sentence for each row, in the order of `by_weight`."""
    return [sentence(row, say) for row in by_weight(named(rows))]


def sentence(row: Row, say: Callable[[Row], str]) -> str:
    """Return the finding of a `named` row, which opens with the policy and the tasks that it is about."""
    said = say(row) if row["pairs"] else f"played no pair under {row['perturbation']}."
    split, _, remark = row["split"].partition(" (")
    count = f"{row['tasks']:,} task{'s' * (row['tasks'] != 1)}"
    if row.get("verdict") == NOT_DELIVERED:
        said, count = f"cannot be judged under {row['perturbation']}. {row['first_skip']}", "not delivered"
    about = (count, remark.replace(") (", ", ").removesuffix(")"), row["data_name"])
    details = ", ".join(filter(None, (*about, "unverified texts" * row["unverified"])))
    return f"{row['who']} on {row['env']}'s {split} split ({details}) {said}"


def describe_example(summary: Row) -> list[str]:
    if not (example := summary.get("example")):
        return []
    who = short_names(row["policy"] for row in summary["rows"])[example["policy"]]
    before, after = (_HAPPENED[example[key]] for key in ("original_outcome", "outcome"))
    after = FAILED[example["failure"]][0] if example["failure"] else after
    return [
        f"One pair, under {example['kind']}:",
        f'  The task is "{_one_line(example["original_task"])}", and {who} {before}.',
        f'  It is changed to "{_one_line(example["shown_task"])}", and {who} {after}.',
    ]


def _one_line(text: str) -> str:
    return " ".join(text.split())


def describe_tokens(tokens: Row) -> str:
    prompt, reply = tokens["prompt_tokens"], tokens["reply_tokens"]
    return f"The measured episodes used {prompt:,} prompt tokens and {reply:,} reply tokens." * bool(
        prompt + reply
    )


def rejections(row: Row) -> str:
    """Return a sentence on rejected actions, if they could explain failures or are in another dialect."""
    counts = row["counts"].get("original", {})
    rejected, dialect = counts.get("rejected"), row.get("dialect")
    if not rejected or not (
        dialect or (row["original_success"] < 1 and rejected >= _MANY_REJECTED * counts["steps"])
    ):
        return ""
    advice = f" This world's dialect is `{dialect}`, and the policy wrote another." * bool(dialect)
    return f"The world rejected {rejected:,} of {counts['steps']:,} actions in the original episodes.{advice}"


def cautions(rows: Sequence[Row]) -> list[str]:
    """Return notes on what the measures leave out, or count against a policy through no choice of its own."""
    return list(dict.fromkeys(note for row in named(rows) for note in _cautions(row)))


def error_counts(rows: Sequence[Row]) -> list[str]:
    """Return what an export says of errors, which need not fall at random."""
    errors, total = sum(row["errors"] for row in rows), sum(map(drawn, rows))
    return [f"ERRORS in {errors} of {total} pairs, which are not measured."] * bool(errors)


def share_in_words(row: Row, measure: str) -> str:
    low, high = row[f"{measure}_ci"]
    return f"{row[measure]:.0%} (95% interval {low:.0%} to {high:.0%})"


def _cautions(row: Row) -> Iterator[str]:
    world = row["where"].removesuffix(" (built-in data)")
    where = f"{row['who']} under {row['perturbation']} on {world}"
    if row["errors"]:
        yield (
            f"ERRORS in {row['errors']} of {drawn(row)} pairs of {where}, which are not measured. "
            f"First: {row['first_error']}"
        )
    if row["skipped"] and row.get("verdict") != NOT_DELIVERED:
        yield (
            f"{row['perturbation']} on {world}: skipped {row['skipped']} of {drawn(row)}. "
            f"First: {row['first_skip']}"
        )
    if first := row.get("first_attempts"):
        names = {"original_success": "solves the original", "shown_success": "right when changed"}
        names["insensitivity"] = "does the original task anyway"
        figures = (f"{said} {first[key]:.0%}" for key, said in names.items() if first[key] is not None)
        yield f"{where}: the figures are of last attempts. On first attempts: {', '.join(figures)}."
    if rejected := rejections(row):
        yield f"{row['who']} on {world}: {rejected}"
    counts = row["counts"]
    episodes = [counts["original"], counts["perturbed"]] if "original" in counts else [counts]
    for key, what in (
        ("unparsed", "replies held no action"),
        ("cut_off", "of those were cut off. Raise max_tokens"),
        ("filtered", "of those were stopped by the server's content filter"),
        ("shortened", "prompts lost old steps to fit"),
        ("returned", "episodes were left unfinished by the agent, and count as they stood"),
        ("prompt_too_long", "episodes ended because the prompt was too long"),
        ("too_long", "prompts were too long"),
    ):
        if total := sum(episode.get(key, 0) for episode in episodes):
            yield f"{where}: {total} {what}."
