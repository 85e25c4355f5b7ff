"""This module writes the dataset card of a folder of paired data.

`datasets` reads its header to find each file.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from taskperturb_envs.datasets.conversations.finding import describe_counts, describe_losses
from taskperturb_envs.datasets.forms import FORMS, TWO_PROMPT
from taskperturb_envs.reporting.findings import perturbation_label, source_of
from taskperturb_envs.reporting.tables.markdown import as_text
from taskperturb_envs.reporting.tables.table import printable
from taskperturb_envs.reporting.terminal import align
from taskperturb_envs.results.episodes import Manifest, WorldRecord
from taskperturb_envs.results.training_summaries import OverlapFinding, PairsSummary

CARD = "README.md"
COUNTS = {
    "pairs": "tasks",
    "skipped": "skipped",
    "errors": "errors",
    "examples": "steps",
    "decisive": "decisive",
    "diverged": "diverged",
    "no_new_action": "no new action",
    "privileged": "privileged",
}
_CREDITS = {
    "alfworld": "ALFWorld (Shridhar et al., 2021), https://github.com/alfworld/alfworld",
    "scienceworld": "ScienceWorld (Wang et al., 2022), https://github.com/allenai/ScienceWorld",
    "webshop": "WebShop (Yao et al., 2022), https://github.com/princeton-nlp/WebShop",
}
_TERMS = """\
A step is *decisive* if the demonstrator could take its action for the original task and not for the changed \
one, and *diverged* if an earlier step gave the original task away. It has *no new action* where the \
demonstrator cannot win the changed task from there. It is *privileged* if one of its actions was chosen \
with knowledge that an agent lacks. The right action is to ask under `corrupt`, and is unchanged under \
`reword`."""


def card(manifest: Manifest, summary: PairsSummary) -> str:
    files = summary["files"]
    # `datasets` reads all of a folder's configurations in the format of the first.
    format = min(name.rpartition(".")[2] for name in files)
    configs = [name for name in files if name.endswith(format)]
    configs.sort(key=lambda name: files[name]["form"] != TWO_PROMPT)
    header = ["---", "language: [en]", "task_categories: [text-generation]", "tags: [agents]", "configs:"]
    for name in configs:
        header += [f"- config_name: {name.partition('.')[0]}", f"  data_files: {name}"]
        header += ["  default: true"] * (name == configs[0])
    source = "a demonstrator" if manifest["trajectories"] == "demonstrator" else "a run's successful episodes"
    source = "conversations" if "conversations" in summary else source
    paragraphs = [
        "\n".join([*header, "---"]),
        "# Paired examples",
        f"Steps from {source}, each under its original task and under a changed one. Made by "
        f"taskperturb-envs {manifest['versions']['taskperturb-envs']} with seed {manifest['seed']}. "
        "`manifest.json` has every setting.",
        _table(
            ("file", "rows", "content"),
            ((f"`{name}`", file["rows"], FORMS[file["form"]].about) for name, file in files.items()),
        ),
        _table(
            ("world", "perturbation", *COUNTS.values()),
            (
                (as_text(row["env"]), as_text(perturbation_label(row)), *map(row.get, COUNTS))
                for row in summary["rows"]
            ),
        ),
        _TERMS,
        " ".join(map(as_text, notes(summary))),
        "## Sources",
        "\n".join(map(_source, manifest["worlds"])),
        "Text that comes from a benchmark stays under that benchmark's licence.",
    ]
    return "\n\n".join(paragraphs) + "\n"


def describe_pairs(summary: PairsSummary) -> str:
    blocks = []
    for env in dict.fromkeys(row["env"] for row in summary["rows"]):
        rows = [row for row in summary["rows"] if row["env"] == env]
        cells = [[perturbation_label(row), *(str(row.get(key)) for key in COUNTS)] for row in rows]
        table = align([["perturbation", *COUNTS.values()], *cells], labels=1)
        blocks.append("\n".join([f"{env}, {source_of(rows)}", "", *table]))
    errors = [
        f"ERRORS in {row['errors']} tasks. First: {row['first_error']}"
        for row in summary["rows"]
        if row["errors"]
    ]
    return printable("\n\n".join([*blocks, "\n".join([*notes(summary), *errors])]))


def notes(summary: PairsSummary) -> list[str]:
    lines = [f"The longest prompt has {summary['longest_prompt']:,} characters."]
    if counts := summary.get("conversations"):
        lines += describe_counts(counts) + describe_losses(counts)
        if outside := counts["outside_train"]:
            lines.append(
                f"In {outside:,} of those used, the task is OUTSIDE THE TRAIN SPLIT. Do not test a model on "
                "such a task, or leave them out with --split train."
            )
        if counts["layout_fit"] < 1 and not counts.get("layout_fault"):
            lines.append(
                f"The prompt that was learned from them words {math.floor(100 * counts['layout_fit'])}% of "
                "their observations exactly. Swapped episodes and diagnosis use it. It is in manifest.json."
            )
    if left_out := summary.get("outside_train"):
        lines.append(
            f"The stored episodes of {left_out:,} tasks outside the train split are left out, unless --split "
            "or --tasks names them."
        )
    if any(file["form"] not in (TWO_PROMPT, "sharegpt", "alpaca") for file in summary["files"].values()):
        lines.append("Give TRL max_length=None, or it may cut off the action.")
    if rejected := summary["left_out"]["rejected_action"]:
        untrained = ", or the file does not train on them" * bool(counts)
        lines.append(f"{rejected:,} steps are left out because the world rejected their action{untrained}.")
    if too_long := summary["left_out"]["prompt_too_long"]:
        lines.append(f"{too_long:,} steps are left out because no prompt fits max_prompt_chars.")
    for name in summary["unverified"]:
        lines.append(f"{name} is UNVERIFIED: the checks could not prove what its texts mean.")
    for finding in summary["audit"] or ():
        held = finding["original_held"] + finding["perturbed_held"]
        tasks = 2 * finding["pairs"]
        lines.append(
            f"Audit of {finding['holdout']}: {held} of {tasks:,} original and changed tasks are held out."
        )
    return lines + [line for overlap in summary["overlap"] for line in _overlap_notes(overlap)]


def _overlap_notes(finding: OverlapFinding) -> Iterator[str]:
    env, goal = finding["env"], "the goal of a validation or test task"
    if cause := finding["unchecked"]:
        yield f"Swaps of {env} are NOT CHECKED against validation and test goals, since {cause}."
    elif tasks := finding["train_tasks"]:
        yield (
            f"Audit of {env}: no exported change of a train task gives {goal}. The benchmark's own "
            f"train tasks stay, and {finding['overlapping_train_tasks']:,} of the {tasks:,} here overlap."
        )
    if left_out := finding["pairs_left_out"]:
        yield f"{left_out:,} stored pairs of {env} give {goal}. They are left out, and counted as skipped."


def _source(world: WorldRecord) -> str:
    # A card is for sharing, so it names no folder.
    data = {"builtin": "generated tasks, which are not the benchmark", "official": "the official data"}
    return (
        f"- {_CREDITS.get(world['env'], as_text(world['env']))}: {world['tasks_drawn']:,} tasks of split "
        f"{as_text(world['split'])}, from {data.get(world['data'], 'local files')}."
    )


def _table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    headings = list(headings)
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
