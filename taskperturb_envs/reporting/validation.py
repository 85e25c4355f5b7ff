"""Present the result of `validate` as text for a terminal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from taskperturb_envs.perturbations.kinds import KINDS
from taskperturb_envs.reporting.names import Row
from taskperturb_envs.reporting.tables.table import printable
from taskperturb_envs.reporting.terminal import align
from taskperturb_envs.results.summaries import Validation
from taskperturb_envs.validation.findings import RULES
from taskperturb_envs.validation.shortcuts import MOST_AUC, SHORTCUT

_COUNTS = ("valid", "unverified", "refused", "violations")
_MOST_REASON_LINES = 4


def describe_validation(result: Validation) -> str:
    blocks = [block for world in result["worlds"] for block in _world(world)]
    blocks += [list(_violations(result["violations"])), list(_conclusion(result))]
    return printable("\n\n".join("\n".join(lines) for lines in blocks if lines))


def _world(world: Row) -> Iterator[list[str]]:
    yield [
        f"{world['env']}, data {world['data']}, split {world['split']}: "
        f"{world['tasks_drawn']} of {world['tasks_in_split']} tasks"
    ]
    kinds = world["kinds"]
    yield align(
        [("kind", *_COUNTS), *([row["kind"], *(str(row[key]) for key in _COUNTS)] for row in kinds)], 1
    )
    yield [f"Not offered: {kind}, as {reason}." for kind, reason in world["unsupported"].items()]
    names = [row["kind"] for row in kinds]
    yield align(
        [
            ["tasks with a form", "", *(name.partition(".")[0] * (name in KINDS) for name in names)],
            ["by type", "tasks", *(name.partition(".")[2] if name in KINDS else name for name in names)],
            *(
                [row["task_type"], str(row["tasks"]), *(str(row["covered"][name]) for name in names)]
                for row in world["task_types"]
            ),
        ],
        1,
    )
    if refusals := [line for row in kinds for line in _refusals(row)]:
        yield ["Refusals", *refusals]
    if world["shortcuts"]:
        yield [
            "Shortcut audit: how well the text alone tells a swap from an original, on held-out tasks",
            *align(
                [("kind", "pairs", "AUC", "95% interval", "verdict"), *map(_audit, world["shortcuts"])], 1
            ),
        ]
    yield list(_violations(world["violations"]))


def _refusals(row: Row) -> Iterator[str]:
    reasons = list(row["refusals"].items())
    shown = reasons if len(reasons) <= _MOST_REASON_LINES else reasons[: _MOST_REASON_LINES - 1]
    yield from (f"{count:7}  {row['kind']}: {reason}" for reason, count in shown)
    if rest := reasons[len(shown) :]:
        yield f"{sum(count for _, count in rest):7}  {row['kind']}: {len(rest)} other reasons"


def _audit(row: Row) -> list[str]:
    figures = (
        ["-", "-"] if row["auc"] is None else [f"{row['auc']:.2f}", "{:.2f} to {:.2f}".format(*row["auc_ci"])]
    )
    return [row["kind"], str(row["pairs"]), *figures, row["verdict"]]


def _violations(rows: Sequence[Row]) -> Iterator[str]:
    for row in rows:
        yield f"VIOLATION of {row['rule']} under {row['kind']}: {row['reason']}"
        if row["task_id"]:
            yield f"    task_id={row['task_id']!r}, seed={row['seed']}, actions={row['actions']!r}"


def _conclusion(result: Row) -> Iterator[str]:
    worlds = result["worlds"]
    for world in worlds:
        if not world["repeated"]:
            yield f"Warning: on {world['env']}, no episode could be repeated in another process."
        if kinds := [row["kind"] for row in world["shortcuts"] if row["verdict"] == SHORTCUT]:
            yield (
                f"Warning: on {world['env']}, the text gives away {', '.join(kinds)} (AUC above {MOST_AUC}). "
                "An agent can learn that shortcut. Draw new values as the original tasks have them."
            )
    if unverified := sum(row["unverified"] for world in worlds for row in world["kinds"]):
        yield f"{unverified} unverified: they broke no rule, but what their texts mean is not proved."
    broken = Counter(row["rule"] for part in (result, *worlds) for row in part["violations"])
    yield from (f"{count} x {rule}: {RULES[rule]}." for rule, count in broken.most_common())
    yield f"Violations: {broken.total()}." if broken else "No violations."
