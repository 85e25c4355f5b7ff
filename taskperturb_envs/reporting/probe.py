"""Present a probe in words, tables and figures."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from taskperturb_envs.measures.probe import GROUPS, Probe
from taskperturb_envs.measures.samples import RESTATED, SAMPLED
from taskperturb_envs.measures.summary import summarize
from taskperturb_envs.policies.models.local.tokens import ATTENDED
from taskperturb_envs.reporting.figures.bars import Bar, bar_figures, share_of
from taskperturb_envs.reporting.figures.curves import probe_attention
from taskperturb_envs.reporting.figures.svg import GREEN, GREY, RED
from taskperturb_envs.reporting.findings import share_in_words
from taskperturb_envs.reporting.names import Row
from taskperturb_envs.reporting.report import Presentation
from taskperturb_envs.reporting.tables.table import ATTENTION, ATTENTION_FIGURES, WHO, Table, by_part, within
from taskperturb_envs.reporting.terminal import align

_BARS = {
    "right action, decisive": GREEN,
    "step success": GREY,
    "same action, decisive": RED,
    "same action, control": GREY,
}
_FEWEST_RIGHT = 10
_FIGURES = ("steps", "shown_step_success", "original_step_success", "same_action", "kept_action", "nll_gap")
"""The right action comes first, since the other figures also improve when a model merely breaks."""
_MAIN = {
    "hit": "Hit, %",
    "hit_baseline": "Hit under the original task, its baseline, %",
    "inquiry": "Inquiry, %",
    RESTATED: "restates the original task, %",
    "shown_step_success": "right action on decisive steps, %",
    "original_step_success": "right action there under the original task, %",
    "all_decisive_same_action": "same action on all decisive steps, %",
    "control_same_action": "same action on control steps, %",
    "nll_gap": "NLL gap on decisive steps, nats",
    **{f"attention_{part}": f"attention on the {part}, %" for part in ATTENDED},
}


def _main(row: Row) -> Row:
    found = {key: (row, key) for key in ("hit", "hit_baseline", "inquiry", RESTATED)}
    found |= {
        key: (row["decisive"], key) for key in ("shown_step_success", "original_step_success", "nll_gap")
    }
    found["all_decisive_same_action"] = row["all_decisive"], "same_action"
    found["control_same_action"] = row["control"], "same_action"
    for entry in row.get("attention", ()):
        if (entry["group"], entry["half"]) == ("all", "original"):
            found |= {f"attention_{part}": (shares, "share") for part, shares in entry["parts"].items()}
    return {name + end: part[key + end] for name, (part, key) in found.items() for end in ("", "_ci")}


def _finding(row: Row) -> str:
    said, every = _of_steps(row), row["all_decisive"]
    if "across side" in row["split"] and row["family"] == "swap" and every["same_action_n"]:
        said = (
            f"has a conditional consistency of {share_in_words(every, 'same_action')}: it kept its "
            f"action on that share of {every['same_action_n']} decisive steps. "
            f"Until their history diverged, it {said}"
        )
    if row["hit"] is None:
        return said
    return (
        f"{said} Of its sampled first actions, {share_in_words(row, 'hit')} were among those "
        f"under the original task, against {row['hit_baseline']:.0%} with the task unchanged."
    )


def _of_steps(row: Row) -> str:
    decisive, control = row["decisive"], row["control"]
    steps, name = (decisive, "decisive") if decisive["steps"] else (control, "control")
    if steps["same_action"] is None:
        return f"gave no two actions to compare on the {name} steps of {row['perturbation']}."
    asked = steps["original_step_success_n"]
    right = round((steps["original_step_success"] or 0) * asked)
    if right < min(_FEWEST_RIGHT, asked / 2):
        return (
            f"gets too few steps right to tell whether it reads the task under {row['perturbation']}: "
            f"{right} of {asked} {name} steps under the original task."
        )
    against = ""
    if steps is decisive and control["same_action"] is not None:
        against = f", against {control['same_action']:.0%} of control steps"
    lead = f"under {row['perturbation']} "
    if steps["shown_step_success"] is not None:
        lead = (
            f"took the right action {lead}on {share_in_words(steps, 'shown_step_success')} of "
            f"{steps['shown_step_success_n']} {name} steps, "
            f"and {right} of {asked} under the original task. It "
        )
    return (
        f"{lead}kept its action on {share_in_words(steps, 'same_action')} of "
        f"{steps['same_action_n']} {name} steps{against}."
    )


def _groups(row: Row) -> list[str]:
    """Return the groups that have steps, without the sum of two if one is empty."""
    return [g for g in GROUPS if row["diverged_decisive" if g == "all_decisive" else g]["steps"]]


def _tables(rows: Sequence[Row]) -> list[Table]:
    steps = within(rows, lambda row: ({"group": g.replace("_", " "), **row[g]} for g in _groups(row)))
    parts = within(rows, lambda row: by_part(row.get("attention", ())))
    sampled = [key for key in SAMPLED if any(row[key] is not None for row in rows)]
    return [
        Table("steps", "Steps", (*WHO, "group"), _FIGURES, steps),
        Table("summary", "Trajectories", WHO, ("pairs", "skipped", "errors", "step_success_rate"), rows),
        *[Table("samples", "Sampled first actions, and restated tasks", WHO, sampled, rows)] * bool(sampled),
        *[Table("attention", ATTENTION, (*WHO, "group", "half", "part"), ATTENTION_FIGURES, parts)]
        * bool(parts),
    ]


def _shares(row: Row) -> list[Bar]:
    same = [share_of(row[group], "same_action") for group in ("decisive", "control")]
    return [share_of(row["decisive"], "shown_step_success"), share_of(row, "step_success_rate"), *same]


def _terminal(rows: Sequence[Row]) -> list[str]:
    steps, _, *others = _tables(rows)
    steps = steps._replace(labels=steps.labels[1:], figures=[key for key in _FIGURES if key != "kept_action"])
    lines = align([steps.headings, *steps.cells()], len(steps.labels))
    for table in others:
        shown = [row for row in table.rows if row.get("half") != "perturbed"]
        table = table._replace(labels=[key for key in table.labels[1:] if key != "half"], rows=shown)
        lines += ["", f"{table.title}:", *align([table.headings, *table.cells()], len(table.labels))]
    return lines


def _caption(pair: Row, episode: Row) -> tuple[str, list[str], str]:
    notes = [
        f"{'diverged, ' * step['diverged']}{'decisive' if step['decisive'] else 'control'}; "
        f"the trajectory takes: {step['action']}" + ("" if nll is None else f" (NLL {nll:.2f})")
        for step, nll in zip(pair["steps"], episode["nlls"], strict=False)
    ]
    return "", notes, "the policy's answer at each step"


PRESENTATION = Presentation(
    template="probe.html",
    measure=lambda pairs, weights, specialists, sizes: summarize(pairs, Probe),
    finding=_finding,
    tables=_tables,
    bars=partial(bar_figures, columns=_BARS, shares=_shares),
    details=probe_attention,
    terminal=_terminal,
    caption=_caption,
    main=_main,
    titles=_MAIN,
)
