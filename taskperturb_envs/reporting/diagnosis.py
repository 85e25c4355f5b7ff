"""Present a diagnosis in words, tables and figures."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from taskperturb_envs.measures.comparisons import COMPARED, Comparisons
from taskperturb_envs.measures.diagnosis import FIRST_ATTEMPT_MEASURES, Diagnosis
from taskperturb_envs.measures.failures import FAILURES
from taskperturb_envs.measures.generalisation import add_survey_measures
from taskperturb_envs.measures.originals import Originals
from taskperturb_envs.measures.outlook import Outlook
from taskperturb_envs.measures.summary import Place, summarize, watched
from taskperturb_envs.measures.verdicts import add_verdicts
from taskperturb_envs.reporting.figures.bars import Bar, bar_figures, heat_maps, share_of
from taskperturb_envs.reporting.figures.svg import BLUE, GREEN, GREY, RED
from taskperturb_envs.reporting.findings import (
    REFERENCES,
    p_value,
    percent,
    perturbation_label,
    with_interval,
)
from taskperturb_envs.reporting.names import Row, named, short_names
from taskperturb_envs.reporting.report import Presentation, Whole
from taskperturb_envs.reporting.tables.main_table import main_table
from taskperturb_envs.reporting.tables.table import WHO, Table, within
from taskperturb_envs.reporting.terminal import align
from taskperturb_envs.reporting.verdicts import finding
from taskperturb_envs.results.episodes import RunRow

_BARS = {
    "solved unperturbed": GREY,
    "did the shown task": GREEN,
    "did the original task": RED,
    "asked": BLUE,
    "neither": GREY,
}
# Two lines of heading for each column.
_HEADINGS = (
    ("", "policy"),
    ("", "change"),
    ("", "pairs"),
    ("solves the", "original"),
    ("right when", "changed"),
    ("does the original", "task anyway"),
    ("ignores the", "change"),
    ("asks,", "net"),
)
_FAMILIES = {
    "swap": "swap gives another task",
    "corrupt": "corrupt spoils it, so that asking is right",
    "reword": "reword keeps its meaning",
}
_MAIN = {
    "original_success": "solves the original task, %",
    "shown_success": "right when the task is changed, %",
    "insensitivity": "does the original task anyway, %",
    "ignored_change": "ignores the change, %",
    "original_mean_score": "score on the original task",
    "shown_mean_score": "score on the changed task",
    "net_ask_rate": "asks, net, %",
}
_DIFFERENCES = (
    "Each difference is the first policy's figure less the second's, in points, on the pairs that both "
    "played. Insensitivity is compared where both solved the original. Each p is corrected by Holm's method. "
    "A difference is significant if that is under 0.05 and its interval excludes 0."
)


def _measure(
    pairs: Iterable[RunRow],
    weights: Mapping[str, float],
    specialists: Mapping[str, str],
    sizes: Mapping[Place, int],
) -> Sequence[Row]:
    outlook = Outlook(sizes)
    rows = summarize(watched(pairs, outlook.add), Diagnosis)
    add_survey_measures(rows, weights, specialists)
    add_verdicts(rows)
    outlook.add_to(rows)
    return rows


def _main(row: Row) -> Row:
    # Under "none" the changed task is the original.
    keys = [key for key in _MAIN if row["family"] != "none" or key.startswith("original")]
    return {key + end: row[key + end] for key in keys for end in ("", "_ci")}


def _overview(summary: Row) -> list[Table]:
    rows = summary["rows"]
    figures = [
        f"{measure}_difference{end}" for measure in COMPARED for end in ("", "_p_holm", "_significant")
    ]
    figures.insert(-3, "insensitivity_difference_n")
    labels, compared = ("env", "perturbation", "first", "second"), _named_comparisons(summary)
    differences = Table(
        "comparisons",
        "Differences between policies",
        labels,
        ["pairs", *figures],
        compared,
        notes=[_DIFFERENCES],
    )
    return [main_table(named(summary["originals"], rows), named(rows)), *[differences] * bool(compared)]


def _named_comparisons(summary: Row) -> list[Row]:
    names = short_names(row["policy"] for row in summary["rows"])
    return [
        {**row, **{f"{key}_who": names.get(row[key], row[key]) for key in ("first", "second")}}
        for row in named(summary["comparisons"], summary["rows"])
    ]


def _tables(rows: Sequence[Row]) -> list[Table]:
    main: tuple[str, ...] = (
        "original_success",
        "shown_success",
        "insensitivity_n",
        "insensitivity",
        "chance_insensitivity",
    )
    main += ("ignored_change_n", "ignored_change")
    tests = ("pull_p", "pull_p_holm", "ignored_change_p", "ignored_change_p_holm", "success_drop_p_holm")
    drop = (
        "only_original",
        "only_shown",
        "success_drop",
        "success_drop_p",
        "parted",
        "first_difference_median",
    )
    scores = ("original_mean_score", "shown_mean_score", "net_ask_rate", "ask_rate", "false_ask_rate")
    asking = ("ask_step_median", "success_after_answer_n", "success_after_answer")
    failures = within(rows, lambda row: [_failures(row)] * bool(row["failures_n"]))
    across = [
        f"{h}_{m}"
        for m in ("overall_score", "disparity", "generalisability_cost")
        for h in ("original", "shown")
    ]
    across = [key for key in across if any(row[key] is not None for row in rows)]
    kinds, types = within(rows, lambda row: row["by_kind"]), within(rows, lambda row: row["by_task_type"])
    seeds = within(rows, lambda row: row["by_seed"])
    judged = within(
        rows, lambda row: [{**part, **_verdict_labels(part)} for part in (row, *_several(row["by_kind"]))]
    )
    firsts = within(rows, lambda row: [row["first_attempts"]] * bool(row["first_attempts"]))
    counts = within(rows, lambda row: ({"half": name, **tally} for name, tally in row["counts"].items()))
    return [
        Table("summary", "Measures", WHO, ("pairs", "skipped", "errors", *main, "insensitivity_p"), rows),
        *[Table("first-attempts", "First attempts", WHO, FIRST_ATTEMPT_MEASURES, firsts)] * bool(firsts),
        Table("verdicts", "Verdicts and their tests", (*WHO, "kind", "verdict"), tests, judged),
        Table("drop", "The paired drop in success, and where the episodes part", WHO, drop, rows),
        Table("scores", "Scores and asking", WHO, (*scores, *asking), rows),
        *[Table("failures", "Why episodes did neither task", WHO, ("episodes", *FAILURES), failures)]
        * bool(failures),
        Table("by-kind", "By kind", (*WHO, "kind"), ("pairs", *main), kinds),
        Table("by-task-type", "By task type", (*WHO, "task_type"), ("pairs", *main), types),
        *[Table("by-seed", "By seed", (*WHO, "seed"), ("pairs", *main), seeds)]
        * (len({row["seed"] for row in seeds}) > 1),
        Table("survey", "Across task types", WHO, across, rows),
        Table(
            "counts", "Steps, endings and tokens", (*WHO, "half"), list(rows[0]["counts"]["original"]), counts
        ),
    ]


def _failures(row: Row) -> Row:
    shares = row["failures"]
    ends = (("", "share"), ("_ci", "ci"))
    return {
        "episodes": row["failures_n"],
        **{name + end: shares[name][k] for name in shares for end, k in ends},
    }


def _several(kinds: Sequence[Row]) -> Sequence[Row]:
    return kinds if len(kinds) > 1 else ()


def _verdict_labels(part: Row) -> Row:
    return {"kind": part.get("kind", "all"), "verdict": (part["verdict"] or "").replace("_", " ")}


def _shares(row: Row) -> list[Bar]:
    return [
        share_of(row, "original_success"),
        *((outcome["share"], outcome["ci"]) for outcome in row["outcomes"].values()),
    ]


def _terminal(rows: Sequence[Row]) -> list[str]:
    return align([*zip(*_HEADINGS, strict=True), *map(_cells, rows)], labels=2)


def _cells(row: Row) -> list[str]:
    return [
        row["who"] + "*" * row["privileged"],
        perturbation_label(row),
        str(row["pairs"]),
        percent(row["original_success"]),
        percent(row["shown_success"]),
        with_interval(row, "insensitivity"),
        percent(row["ignored_change"]),
        percent(row["net_ask_rate"]),
    ]


def _legend(rows: Sequence[Row]) -> list[str]:
    families = [said for name, said in _FAMILIES.items() if any(row["family"] == name for row in rows)]
    return [
        *["A pair is one task, played once as it is and once changed.", f"{'; '.join(families)}."]
        * bool(families),
        '"Does the original task anyway" counts the pairs whose original was solved.',
        *["Under corrupt, that may be a guess."] * any(row["family"] == "corrupt" for row in rows),
        '"Ignores the change" is meeting the same goal in both episodes: 0 for a reader, and 50 for a coin.',
        '"Asks, net" is how often it asks when the task is changed, less how often when it is not.',
    ]


def _differences(summary: Row) -> list[str]:
    """Return the terminal's table of differences between the user's policies.

    The report has those of the references too.
    """
    rows = [row for row in _named_comparisons(summary) if not {row["first"], row["second"]} & {*REFERENCES}]
    headings = ("world", "policies", "change", "solves the original", "right when changed", "original anyway")
    cells = [
        [
            row["where"].removesuffix(" (built-in data)"),
            f"{row['first_who']} less {row['second_who']}",
            perturbation_label(row),
            *(_difference(row, f"{measure}_difference") for measure in COMPARED),
        ]
        for row in rows
    ]
    title = "Differences in points, on the pairs that both played. Each p is corrected for their number."
    title += '\nA difference is "significant" if that is under 0.05 and its interval excludes 0.'
    return [title, "", *align([headings, *cells], labels=3)] if rows else []


def _difference(row: Row, key: str) -> str:
    if row[key] is None:
        return "-"
    claim = "significant " * row[f"{key}_significant"]
    return f"{claim}{with_interval(row, key)} p {p_value(row[f'{key}_p_holm']):>6}"


def _caption(pair: Row, episode: Row) -> tuple[str, list[str], str]:
    opening, *notes = episode["observations"]
    retries = len(episode.get("earlier_attempts", ()))
    ending = episode["ended"].replace("_", " ") + f", on attempt {retries + 1}" * bool(retries)
    return opening, notes, f"outcome: {episode['outcome']}, {ending}"


PRESENTATION = Presentation(
    template="diagnosis.html",
    measure=_measure,
    finding=finding,
    tables=_tables,
    bars=partial(bar_figures, columns=_BARS, shares=_shares),
    details=heat_maps,
    terminal=_terminal,
    caption=_caption,
    main=_main,
    titles=_MAIN,
    legend=_legend,
    whole=Whole(
        {"originals": lambda methods: Originals(), "comparisons": Comparisons}, _overview, _differences
    ),
)
