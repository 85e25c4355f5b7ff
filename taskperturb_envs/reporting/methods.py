"""Read each policy's method and training step from its run, and present the methods' pooled figures."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from taskperturb_envs.measures.methods import Lineage, Methods
from taskperturb_envs.policies.trained import LONGEST_SHOWN
from taskperturb_envs.reporting.names import Row, named
from taskperturb_envs.reporting.run_settings import Player
from taskperturb_envs.reporting.tables.table import Table
from taskperturb_envs.results.episodes import Settings

_UNNAMED = "policies"
POOLED = (
    "Models of one method and step are taken as its training seeds. A figure is their mean, and its "
    "interval is over both seeds and tasks. With one seed, it is over tasks alone."
)


def read_methods(players: Mapping[Player, str]) -> Methods:
    """Return the methods of the policies that have one or a step. `players` has their names in the report."""
    records: dict[str, Settings] = {}
    origins: dict[str, Settings] = {}
    for player, name in players.items():
        records[name] = player.record
        noted: Settings = player.run.manifest["notes"].get(player.name, {})
        origins[name] = noted.get("origin", {})
    steps = {name: record.get("step", origins[name].get("step")) for name, record in records.items()}
    methods = _supplied({name: o for name, o in origins.items() if o and "method" not in records[name]})
    methods |= {name: record["method"] for name, record in records.items() if "method" in record}
    # Steps alone make one line, unless two are the same. Nothing then says that those are seeds.
    bare = Counter(step for name, step in steps.items() if name not in methods and step is not None)
    lineages: dict[str, Lineage] = {}
    models: dict[object, str] = {}
    for name, record in records.items():
        if name in methods or steps[name] is not None:
            method = methods.get(name) or (_UNNAMED if max(bare.values()) == 1 else name)
            played = {key: value for key, value in record.items() if key not in ("name", "spec")}
            model = method, steps[name], json.dumps(played) if "weights" in record else name
            first = models.setdefault(model, name)
            lineages[name] = Lineage(method, steps[name], None if first == name else first)
    return Methods(lineages)


def _supplied(origins: Mapping[str, Settings]) -> dict[str, str]:
    """Return the method that each trained folder supplies, with whatever tells it from its namesakes."""
    names = {}
    for policy, origin in origins.items():
        recipe = origin["recipe"]
        others = [other["recipe"] for other in origins.values() if other["method"] == origin["method"]]
        keys = sorted(
            {key for other in others for key in (*recipe, *other) if other.get(key) != recipe.get(key)}
        )
        said = (f"{key} {_brief(recipe.get(key), [other.get(key) for other in others])}" for key in keys)
        names[policy] = origin["method"] + f" ({', '.join(said)})" * bool(keys)
    return names


def _brief(value: object, among: list[object]) -> str:
    """Return a setting's value, or its number `among` the values if any of them is long."""
    if all(len(str(each)) <= LONGEST_SHOWN for each in among):
        return str(value)
    return f"#{sum(among.index(each) == n for n, each in enumerate(among[: among.index(value) + 1]))}"


def method_notes(methods: Methods) -> Iterator[str]:
    """Yield a note on each model that is there twice, unless it is a method's untrained start."""
    for name, (_, step, repeats) in methods.lineages.items():
        if repeats and step != 0:
            yield f"{name} is the same model as {repeats}, and is no further training seed."


def methods_table(summary: Row, titles: Mapping[str, str]) -> list[Table]:
    """Return the table of a summary's `methods`, if any has several models. `titles` names its measures."""
    lines = named(summary.get("methods", ()), summary["rows"])
    models = Counter((m["place"], m["perturbation"], m["method"]) for m in lines for _ in m["policies"])
    if max(models.values(), default=0) < 2:
        return []
    figures = [key for key in titles if any(line.get(key) is not None for line in lines)]
    blank = dict.fromkeys(key + end for key in figures for end in ("", "_ci"))
    rows: Sequence[Row] = [
        {
            **blank,
            **line,
            "seeds": len(line["policies"]),
            "step": "" if line["step"] is None else line["step"],
        }
        for line in lines
    ]
    labels, title = ("env", "perturbation", "method", "step"), "Methods, with their training seeds pooled"
    return [Table("methods", title, labels, ["seeds", *figures], rows, notes=[POOLED])]
