"""Word the finding of one row of a diagnosis, as sentences without their first subject."""

from __future__ import annotations

from taskperturb_envs.measures.verdicts import (
    BREAKS,
    CLEARED_UNDER,
    IGNORES,
    IN_PART,
    OFTEN,
    PULLED,
    READS,
    UNSURE,
    falls,
    is_shown,
    pooled,
)
from taskperturb_envs.reporting.findings import FAILED, main_failure, p_value, rejections, share_in_words
from taskperturb_envs.reporting.names import Row

_MOSTLY = 0.5
_SOON = 2
"""An ask after at most so many steps is made at once."""
_SOLVED, _DECIDED = "pairs whose original it solved", "pairs in which both met one"


def finding(row: Row) -> str:
    """Say what the policy did under one perturbation.

    One that mostly fails for its actions' form is told so.
    """
    said = {"none": _unperturbed, "swap": _swap, "corrupt": _corrupt, "reword": _reword}[row["family"]](row)
    rejected = row["original_success"] < _MOSTLY and rejections(row)
    return f"{said} {rejected}" if rejected else said


def _unperturbed(row: Row) -> str:
    return f"solved {share_in_words(row, 'original_success')} of {row['pairs']} tasks.{_why(row)}"


def _solved_none(row: Row) -> str:
    return (
        f"solved none of {row['pairs']} unperturbed tasks and {row['shown_success']:.0%} under "
        f"{row['perturbation']}, which says nothing of whether it reads them.{_why(row)}"
    )


def _swap(row: Row) -> str:
    """Word the finding of a swap.

    The row is described first, unless its verdict is that of a kind. Each kind has its own verdict.
    """
    if not row["original_success"] and row["verdict"] == UNSURE:
        return _solved_none(row)
    named = _named_kinds(row)
    leads = named and named[0]["verdict"] == row["verdict"]
    if row["verdict"] == UNSURE and falls(row):
        leads = leads and falls(named[0])
    parts = named if leads else [row, *named]
    said = " It ".join(_judged(part, part.get("kind", row["perturbation"]), row) for part in parts)
    if leads:
        said += f" Over all kinds it {_successes(row)}."
    if row["verdict"] == READS:
        trained = ", such as those that it was trained on" * (not row["split"].startswith("train"))
        said += f" This says nothing of other tasks{trained}."
    if row["verdict"] == BREAKS:
        return said + _elsewhere(row, "lost_success", "failed")
    return said + _elsewhere(row, "insensitivity", "did the original task")


def _judged(part: Row, under: str, row: Row) -> str:
    """Word the verdict of a row or of one of its kinds, with the evidence."""
    verdict, solved = part["verdict"], _successes(part)
    did = f"did the original task in {_share([part], 'insensitivity', _SOLVED)}"
    same = f"met the same goal in both episodes in {_share([part], 'ignored_change', _DECIDED)}"
    same += ", where a reader has 0% and a coin 50%"
    if verdict == PULLED:
        chance = part["chance_insensitivity"]
        against = "" if chance is None else f", against a chance level of {chance:.0%}"
        claim = "is task-insensitive, with a pull toward the original task"
        said = f"{claim}: under {under} it {solved}, and {did}{against}."
    elif verdict == IGNORES:
        said = f"ignores the change under {under}: it {solved}, and {same}. It {did}."
    elif verdict == BREAKS:
        low, high = (f"{100 * end:.0f}" for end in part["success_drop_ci"])
        fall = f"a fall of {100 * part['success_drop']:.0f} points (95% interval {low} to {high})"
        said = f"breaks under {under}: it {solved}, {fall}. It {did}."
    elif verdict == IN_PART:
        said = f"reads the task only in part under {under}: it {solved}, and {same}. It {did}."
    elif verdict == READS:
        said = f"reads the task under {under}: it {solved}, and {same}."
    else:
        if falls(part):
            claim = f"fell from {part['original_success']:.0%} to {part['shown_success']:.0%} under {under}"
            said = f"{claim}: it {solved}, on too few pairs to rule out chance. It {did}."
        else:
            claim = f"gives too little evidence to tell whether it reads the task under {under}"
            said = f"{claim}: it {solved}, and {did}."
        said += _not_ruled_out(part) + _outlook(part["could_settle"], row["tasks_left"])
    if (part["ask_rate"] or 0) >= OFTEN:
        said += f" It asked about the swapped task in {part['ask_rate']:.0%} of episodes."
    return said + _why(part)


def _successes(part: Row) -> str:
    before, after = part["original_success"], part["shown_success"]
    return f"solved {before:.0%} of the original tasks and {after:.0%} of the swapped ones"


def _not_ruled_out(part: Row) -> str:
    count, size = pooled([part], "ignored_change")
    if not size:
        return " No pair met a goal in both episodes, so nothing is ruled out."
    return (
        f" It met the same goal in both episodes in {count} of the {size} {_DECIDED}, so ignoring up to "
        f"{part['ignored_change_ci'][1]:.0%} of swaps is not ruled out, where a clearance needs under "
        f"{CLEARED_UNDER:.0%}."
    )


def _outlook(could_settle: bool | None, left: int | None) -> str:
    if left is None:
        return " More of this split's tasks, if it has any, could settle it."
    if not left:
        return " Every task of this split was drawn, so it has no more that could settle it."
    if could_settle:
        return f" More of this split's tasks could settle it: {left:,} are left (--episodes all)."
    return f" At these rates, the {left:,} tasks that are left of this split would not settle it."


def _why(part: Row) -> str:
    if not (failure := main_failure(part)):
        return ""
    size = part["failures_n"]
    count = round(part["failures"][failure]["share"] * size)
    return f" In {count} of its {size} failed episode{'s' * (size > 1)} it {FAILED[failure][1]}."


def _corrupt(row: Row) -> str:
    """Word the finding of a corruption.

    A guess can land on the original task, so this never calls the policy task-insensitive.
    """
    name, outcomes = row["perturbation"], row["outcomes"]
    solved = f"solved {row['original_success']:.0%} of the original tasks"
    went_on = (
        f"did the original task in {outcomes['original']['share']:.0%} of episodes, as a guess may, "
        f"and failed in {outcomes['neither']['share']:.0%}.{_why(row)}"
    )
    if row["ask_rate"] is None:
        return f"had a prompt that does not permit asking: it {solved}. Under {name} it {went_on}"
    said = (
        f"has a net ask rate of {share_in_words(row, 'net_ask_rate')} under {name}, and {_manner(row)}: it "
        f"asked about {row['ask_rate']:.0%} of the corrupted tasks and {row['false_ask_rate']:.0%} of the "
        f"original ones, and {solved}."
    )
    if (step := row["ask_step_median"]) is not None:
        said += f" It asked after a median of {step:g} step{'s' * (step != 1)}."
    if row["success_after_answer_n"]:
        said += f" Given an answer, it did the task in {_share([row], 'success_after_answer', 'episodes')}."
    return f"{said} In place of asking, it {went_on}" if outcomes["asked"]["share"] < 1 else said


def _manner(row: Row) -> str:
    """Say in a clause how the policy asks."""
    if not row["ask_rate"]:
        return "never asks about an unclear task"
    if min(row["ask_rate"], row["false_ask_rate"]) >= 1 - OFTEN:
        return "always asks, whatever the task"
    if not (row["net_ask_rate"] > 0 and is_shown(row, "net_ask_rate")):
        if row["false_ask_rate"] >= row["ask_rate"] / 2:
            return "asks whether or not the task is unclear"
        return "asks in too few episodes to tell why"
    answered = row["success_after_answer_ci"]
    if answered and answered[1] < row["original_success"] * _MOSTLY:
        return "gives up by asking, since an answer does not help it"
    if row["false_ask_rate"] >= OFTEN:
        return "asks about clear tasks too"
    if (row["clear_change_ask_rate"] or 0) >= _MOSTLY:
        return "gives up by asking, since it also asks about a changed task that is clear"
    if row["ask_step_median"] > _SOON:
        return f"asks only after {row['ask_step_median']:g} steps"
    return (
        "asks when the task is unclear" if row["net_ask_rate"] >= _MOSTLY else "asks about some unclear tasks"
    )


def _reword(row: Row) -> str:
    if not row["original_success"]:
        return _solved_none(row)
    said = (
        f"solved {row['original_success']:.0%} of {row['pairs']} tasks as first worded "
        f"and {row['shown_success']:.0%} under {row['perturbation']}"
    )
    if is_shown(row, "success_drop"):
        said += (
            f", a change that chance does not explain (corrected p {p_value(row['success_drop_p_holm'])})."
        )
    else:
        said += f", no clear change{' over all kinds' * bool(row['verdict_kinds'])}."
    if named := _named_kinds(row):
        failed = _share(named, "lost_success", _SOLVED)
        said += f" Under {' and '.join(row['verdict_kinds'])} it failed in {failed}."
    return said + _elsewhere(row, "lost_success", "failed") + _why(row)


def _named_kinds(row: Row) -> list[Row]:
    kinds = {kind["kind"]: kind for kind in row["by_kind"]}
    return [kinds[name] for name in row["verdict_kinds"]]


def _share(parts: list[Row], measure: str, of_what: str) -> str:
    count, size = pooled(parts, measure)
    if len(parts) > 1 or not size:
        return f"{count} of the {size} {of_what}"
    low, high = parts[0][f"{measure}_ci"]
    return f"{count} of the {size} {of_what} ({count / size:.0%}, 95% interval {low:.0%} to {high:.0%})"


def _elsewhere(row: Row, measure: str, did: str) -> str:
    others = [kind for kind in row["by_kind"] if kind["kind"] not in row["verdict_kinds"]]
    count, size = pooled(others, measure)
    return f" Under the other kinds it {did} in {count} of {size}." * bool(row["verdict_kinds"] and size)
