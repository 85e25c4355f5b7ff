"""This module finds the files from which a diagnosed script may take its tasks, in place of the world."""

from __future__ import annotations

import gzip
import re
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from taskperturb_envs.core.errors import some_of
from taskperturb_envs.episodes.pairing import Played
from taskperturb_envs.measures.verdicts import UNDELIVERED
from taskperturb_envs.runs.script.opened import MOST_BYTES

Holdings = Mapping[str, Sequence[Sequence[str]]]
"""By a file's name, the world and id of each task whose original text it holds."""
_FEW = 3
_WORLD_DATA = re.compile(r".*\.tw-pddl|traj_data\.json|items_(?:shuffle|ins_v2|human_ins)\w*\.json")
_ESCAPE = re.compile(rb"\\(?:u[0-9a-f]{4}|x[0-9a-f]{2}|[nrt])|&#?\w+;")
_NOT_OF_A_WORD = bytes(code for code in range(256) if not bytes([code]).isalnum())
_COMMAND = re.compile(rb"go to [a-z]+ \d|(?:search|click)\[|(?:teleport|open door) to [a-z]|look around")
_PRICE = re.compile(r",? and price lower than.*")


def holdings(names: Iterable[str], played: Played) -> Holdings:
    """Return the played tasks that each of these files holds, unless it is a world's data.

    Upstream draws WebShop's prices anew, and AgentBoard rewords all but the opening of ScienceWorld's tasks,
    so those parts need not match. A file that has commands is of worked examples, which share openings with
    the tasks. It counts only if it has more than a few of them in full.
    """
    texts: dict[tuple[bytes, bytes], list[tuple[str, str]]] = defaultdict(list)
    data = set()
    for task, episodes in played.items():
        data.add(Path(str(episodes[0].opening["arguments"].get("data"))).resolve())
        if text := _PRICE.sub("", episodes[0].opening["original_task"]):
            opening = re.split("[.,]", text)[0] if task[0] == "scienceworld" else text
            texts[_letters(text.encode()), _letters(opening.encode())].append(task)
    found = {}
    for name in names:
        if _WORLD_DATA.fullmatch(Path(name).name) or Path(name).resolve() in data:
            continue
        content = _content(Path(name))
        letters, worked = _letters(content), _COMMAND.search(content)
        held = [
            tasks for (whole, opening), tasks in texts.items() if (whole if worked else opening) in letters
        ]
        if len(held) > (_FEW if worked else 0):
            found[name] = [task for tasks in held for task in tasks]
    return found


def why_undelivered(held: Holdings, played: Played, vouched: Collection[str]) -> dict[str, str]:
    """Return the finding for each world in which files hold most of the tasks of a split."""
    files = {
        name: {(env, task_id) for env, task_id in tasks}
        for name, tasks in held.items()
        if not any(Path(name).resolve().is_relative_to(Path(each).resolve()) for each in vouched)
    }
    splits: dict[tuple[str, str], set[tuple[str, str]]] = defaultdict(set)
    for task, episodes in played.items():
        if episodes[0].opening["original_task"]:
            splits[task[0], episodes[0].opening["split"]].add(task)
    findings = {}
    for (env, _), tasks in splits.items():
        shares = {name: each & tasks for name, each in files.items() if each & tasks}
        # Where no one file has most, a script may keep a file for each task or type.
        named = [name for name in shares if 2 * len(shares[name]) > len(tasks)] or list(shares)
        if 2 * (count := len({task for name in named for task in shares[name]})) > len(tasks):
            findings[env] = (
                f"{UNDELIVERED}: the script reads the original text of {count} of the {len(tasks)} tasks "
                f"that it played from {some_of(named)}. Have it take the task from the observation, and "
                "give a new --out. If that text never reaches the model, add --vouch-for with the file or "
                "its folder, and this run goes on."
            )
    return findings


def _content(path: Path) -> bytes:
    with (
        suppress(OSError, EOFError, zlib.error),
        (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file,
    ):
        return file.read(MOST_BYTES)
    return b""


def _letters(content: bytes) -> bytes:
    """Return only the ASCII letters and digits, which no encoding, quoting or wrapping of lines changes."""
    return _ESCAPE.sub(b"", content.replace(b"\0", b"").lower()).translate(None, _NOT_OF_A_WORD)
