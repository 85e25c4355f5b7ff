"""Name each policy, split and data set in a report by as little as tells it from the others."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from taskperturb_envs.measures.summary import place_of

Row = Mapping[str, Any]
"""A row of any summary or table, read by the keys that a table names."""
_SPEC = re.compile(r"(|.*?/)(?:py:.*:|(?:hf|openai):(?:.*[/\\](?=[^/\\]))?)(.+?)[/\\]*", re.DOTALL)
_SPLITS = {"valid_seen": "valid", "dev": "valid", "eval": "valid", "valid_unseen": "test"}
_DATA = {"builtin": "built-in data", "official": ""}


def named(rows: Sequence[Row], among: Sequence[Row] | None = None) -> list[Row]:
    """Return the rows with the names that a report shows.

    `who` is a policy's short name, `where` its world in a sentence, and `place` its world in a heading.

    `data_name` is empty unless the data is generated, or has to be told from other data `among` those rows.
    """
    among = rows if among is None else among
    policies = short_names(row["policy"] for row in among)
    places = dict.fromkeys(map(place_of, among))
    labels = short_labels(data for _, data, _ in places)
    names = {}
    for env, data, split in places:
        in_world = [place for place in places if place[0] == env]
        several = len({data for _, data, _ in in_world}) > 1
        source = _DATA.get(data, "") or labels[data] * several
        where = (
            env + f" {split}" * (len({split for _, _, split in in_world}) > 1) + f" ({source})" * bool(source)
        )
        place = ", ".join(filter(None, (env, f"split {split}", source)))
        names[env, data, split] = {
            "where": where,
            "place": place,
            "data_name": source,
            "data_label": labels[data],
        }
    return [{**row, **names[place_of(row)], "who": policies.get(row.get("policy", ""))} for row in rows]


def short_names(policies: Iterable[str]) -> dict[str, str]:
    """Map each policy to its short name.

    `hf:path/to/model` is `model`, and `py:agents.mine:act` is `act`, unless another policy is too.
    """
    short = {name: found[1] + found[2] if (found := _SPEC.fullmatch(name)) else name for name in policies}
    uses = Counter(short.values())
    return {name: brief if uses[brief] == 1 else name for name, brief in short.items()}


def short_labels(sources: Iterable[str]) -> dict[str, str]:
    """Label each data folder by the fewest last parts of its path that tell it from the others.

    Tables and figures go into papers, where a whole path would show its author's home folder.
    """
    joined = {source: source.split(" + ") for source in sources}
    parts = {path: PurePath(path).parts for paths in joined.values() for path in paths}

    def short(path: str) -> str:
        for kept in range(1, len(parts[path])):
            ending = parts[path][-kept:]
            if sum(other[-kept:] == ending for other in parts.values()) == 1:
                return "/".join(ending)
        return path

    return {source: " + ".join(map(short, paths)) for source, paths in joined.items()}


def data_of(row: Row) -> str:
    """Return the short label of a row's data."""
    return str(row.get("data_label") or short_labels([row["data"]])[row["data"]])


def describe_names(rows: Sequence[Row]) -> str:
    """Return a sentence that says what the short names of `named` rows stand for."""
    short = dict.fromkeys(f"{row['who']} is {row['policy']}" for row in rows if row["who"] != row["policy"])
    return f"{'; '.join(short)}." * bool(short)


def usual_split(split: str) -> str:
    """Translate upstream's name of a split to ours, and keep any remark that follows it."""
    name, space, remark = split.partition(" ")
    return _SPLITS.get(name, name) + space + remark
