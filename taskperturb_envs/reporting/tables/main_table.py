"""Build the table that papers print: policies down, benchmarks across, and a block for each perturbation."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from statistics import mode
from typing import NamedTuple

from taskperturb_envs.measures.methods import Methods
from taskperturb_envs.measures.seeds import pool_seeds
from taskperturb_envs.measures.summary import place_of
from taskperturb_envs.reporting.findings import by_place, perturbation_label
from taskperturb_envs.reporting.methods import POOLED
from taskperturb_envs.reporting.names import Row, usual_split
from taskperturb_envs.reporting.tables.table import Table

_WORLDS = {"alfworld": "ALFWorld", "webshop": "WebShop", "scienceworld": "ScienceWorld"}
_TYPES = {
    "Pick": "pick_and_place_simple",
    "Look": "look_at_obj_in_light",
    "Clean": "pick_clean_then_place_in_recep",
    "Heat": "pick_heat_then_place_in_recep",
    "Cool": "pick_cool_then_place_in_recep",
    "Pick2": "pick_two_obj_and_place",
}
_SPLITS = ("train", "valid", "test")
_ALFWORLD_SPLITS = {"valid": "seen", "test": "unseen"}


class _Column(NamedTuple):
    name: str
    measure: str = "success"
    task_type: str | None = None


_COLUMNS = {
    "alfworld": (*(_Column(name, task_type=task_type) for name, task_type in _TYPES.items()), _Column("All")),
    "webshop": (_Column("Score", "mean_score"), _Column("Success")),
    "scienceworld": (_Column("Score", "mean_score"),),
}


def main_table(originals: Sequence[Row], rows: Sequence[Row]) -> Table:
    """Return the main table of a summary's `named` originals and rows.

    A dash stands where nothing was played. A method's training seeds share a line.
    """
    places = {place_of(row): row for row in sorted(originals, key=_position)}
    heads = {
        (place, column): (*_headings(row), column.name)
        for place, row in places.items()
        for column in _COLUMNS.get(row["env"], [_Column("Success")])
    }
    keys = {column: " ".join(head) for column, head in heads.items()}
    perturbed = [row for row in rows if row["family"] != "none"]
    blocks = [("original", "original", "episodes", originals)]
    for name in dict.fromkeys(row["perturbation"] for row in perturbed):
        under = [row for row in perturbed if row["perturbation"] == name]
        label = perturbation_label({"perturbation": name, "unverified": any(r["unverified"] for r in under)})
        blocks.append((label, "shown", "pairs", under))
    methods, members = Methods.of_rows(rows), dict[str, list[Row]]()
    for row in {row["policy"]: row for row in originals}.values():
        members.setdefault(methods.name(row["policy"]), []).append(row)
    lines, seeds = [], dict[str, set[int]]()
    for block, half, size, block_rows in blocks:
        found = {(place_of(row), row["policy"]): row for row in block_rows}
        for name, (first, *others) in members.items():
            policies = [row["policy"] for row in (first, *others)]
            line = {"tasks": block, "policy": name, "who": name if others else first["who"]}
            line["privileged"] = any(row["privileged"] for row in (first, *others))
            for (place, column), key in keys.items():
                groups = methods.groups(policy for policy in policies if (place, policy) in found)
                played = [found[place, policy] for group in groups for policy in group]
                line |= _cell(key, played, column, half, size)
                if others and played:
                    seeds.setdefault(name, set()).add(len(played))
            lines += [line] * any((place, policy) in found for place in places for policy in policies)
    return Table(
        "main",
        "Success rates and scores",
        ("tasks", "policy"),
        list(keys.values()),
        lines,
        heads={keys[column]: head for column, head in heads.items()},
        notes=[*_notes(originals, perturbed), *_seed_notes(seeds)],
    )


def _position(row: Row) -> tuple[int, str, int]:
    worlds, split = [*_WORLDS, row["env"]], usual_split(row["split"]).partition(" ")[0]
    return worlds.index(row["env"]), row["env"], [*_SPLITS, split].index(split)


def _headings(row: Row) -> tuple[str, str]:
    env: str = row["env"]
    world = _WORLDS.get(env, env) + f" ({row['data_name']})" * bool(row["data_name"])
    # One run can play a split under two names, and those stay two columns.
    name, space, remark = str(row["split"]).partition(" ")
    return world, (_ALFWORLD_SPLITS.get(name, name) if env == "alfworld" else name) + space + remark


def _cell(key: str, seeds: Sequence[Row], column: _Column, half: str, size: str) -> dict[str, object]:
    """Return one column's figures under `key`, pooled from the row of each of a method's seeds."""
    if column.task_type:
        seeds = [each for r in seeds for each in r["by_task_type"] if each["task_type"] == column.task_type]
    measure, original = f"{half}_{column.measure}", f"original_{column.measure}"
    pooled = pool_seeds(seeds, measure)
    return {
        key: pooled[measure],
        f"{key}_ci": pooled[f"{measure}_ci"],
        f"{key}_n": sum(row[size] for row in seeds),
        f"{key}_original": pool_seeds(seeds, original)[original] if half == "shown" else None,
    }


def _seed_notes(seeds: Mapping[str, set[int]]) -> Iterator[str]:
    """Yield a note on the pooled lines' usual number of seeds, which names those that have another."""
    counts = {name: " or ".join(map(str, sorted(numbers))) for name, numbers in seeds.items()}
    if counts:
        usual = mode(counts.values())
        others = "".join(f" {name} has {count}." for name, count in counts.items() if count != usual)
        yield f"{POOLED} A method's line has {usual} seeds.{others}"


def _notes(originals: Sequence[Row], perturbed: Sequence[Row]) -> Iterator[str]:
    said = ["Success rates and scores run from 0 to 100.", f"Tasks: {'; '.join(_sizes(originals))}."]
    if len(seeds := sorted({group["seed"] for row in originals for group in row["by_seed"]})) > 1:
        said.append(f"Seeds {', '.join(map(str, seeds))} are pooled.")
    if any(row["family"] == "swap" and row["env"] == "alfworld" for row in perturbed):
        said.append("A swapped task stands under its original's type.")
    if any(row["env"] == "scienceworld" for row in originals):
        said.append("ScienceWorld's score is the last, which is 0 after a loss.")
    if perturbed:
        said.append("In brackets beside a perturbed figure is that of the same pairs' original tasks.")
    if any(row["skipped"] for row in perturbed):
        said.append("A perturbation's block leaves out the tasks that have no valid form of it.")
    if any(row["family"] == "corrupt" for row in perturbed):
        said.append("On a corrupted task, success is asking.")
    if any(row["privileged"] for row in originals):
        said.append("A policy with * is built from the solution.")
    yield " ".join(said)
    yield from dict.fromkeys(
        f"On {row['where']}, the original figures leave out {row['left_out']} of "
        f"{row['left_out'] + row['episodes']} episodes, which were skipped or ended in an error."
        for row in originals
        if row["left_out"]
    )


def _sizes(originals: Sequence[Row]) -> Iterator[str]:
    """Yield the number of tasks in each split, without which a reader cannot tell a sample from the whole."""
    for group in by_place(sorted(originals, key=_position)):
        sizes = sorted({row["tasks"] for row in group})
        yield f"{' '.join(_headings(group[0]))} {' or '.join(map(str, sizes))}"
