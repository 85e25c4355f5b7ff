"""Find and read ALFWorld's game files on disk."""

from __future__ import annotations

import hashlib
import json
import os
import re
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypedDict, cast
from weakref import WeakValueDictionary

import msgspec

from taskperturb_envs.core.errors import DataError, NoValidPerturbation, UsageError, unknown
from taskperturb_envs.core.limits import LARGEST_GAME_FILE
from taskperturb_envs.core.views import Source, data_label
from taskperturb_envs.worlds.alfworld.engine import dialects, pddl
from taskperturb_envs.worlds.alfworld.engine.game import Game, Script
from taskperturb_envs.worlds.alfworld.engine.room import Room

ROOT = "json_2.1.1"
GAME = "game.tw-pddl"
TRAJECTORY = "traj_data.json"
FOLDERS = {"train": "train", "valid": "valid_seen", "test": "valid_unseen"}
HOW_TO_GET = "Get the games with `taskperturb data --env alfworld --download`, or use data='builtin'."
_TEXTS = ("pddl_domain", "grammar", "pddl_problem")
_LISTED = re.compile(r"(?:.*/)?(\w+-[^/]+/trial_[^/]+)(?:/|/game\.tw-pddl)?")
_IN_PLAY: WeakValueDictionary[tuple[Path, bytes], Game] = WeakValueDictionary()


class _GameFile(TypedDict, total=False):
    pddl_domain: str
    grammar: str
    pddl_problem: str
    solvable: object


class NoGames(DataError):
    """A folder is missing, or holds no games."""


def official_folder() -> Path:
    """Return the folder that upstream's download goes to."""
    return Path(os.environ.get("ALFWORLD_DATA") or "~/.cache/alfworld").expanduser()


class GameFiles:
    """This indexes a split's solvable games. `data` is "official", the root, `json_2.1.1` or a split.

    It can also be one game file, which is played whether or not it is marked solvable, as `listed` ones are.
    """

    def __init__(
        self, data: str | os.PathLike[str], split: str | None, listed: Sequence[str] | None = None
    ) -> None:
        folder = Path(data_label(official_folder() if data == "official" else data))
        games: Iterable[tuple[str, Path, bytes]]
        if folder.is_file():
            home = folder.parent.parent.parent
            if split not in (None, "all", home.name, _alias(home)):
                raise UsageError(f"{folder} is one game, and not of the split {split!r}. Leave `split` out.")
            chosen, split, games = [home], _alias(home), [(task_id_of(folder), folder, _read(folder))]
        else:
            splits = split_folders(folder)
            if split is None:
                split = _alias(folder) if folder in splits.values() else "test"
            chosen = _chosen(splits, split, folder)
            games = sorted_games(chosen)
            if listed:
                paths = [path for home in chosen for path in _listed_paths(home, listed)]
                chosen = [home for home in chosen if any(path.parents[2] == home for path in paths)]
                split = _alias(chosen[0]) if split == "all" and len(chosen) == 1 else split
                games = ((task_id_of(path), path, _read(path)) for path in sorted(paths, key=task_id_of))
        self._paths: dict[str, Path] = {}
        fingerprint, beside = hashlib.sha256(), hashlib.sha256()
        for task_id, path, content in games:
            if self._paths.setdefault(task_id, path) != path:
                raise DataError(
                    f"Task {task_id} is in both {self._paths[task_id]} and {path}. Play one split."
                )
            fingerprint.update(content)
            trajectory = path.with_name(TRAJECTORY)
            annotated = _read(trajectory) if trajectory.exists() else b""
            beside.update(os.fsencode(f"{task_id} {len(annotated)} ") + annotated)
        if not (self._paths or listed):
            raise DataError(f"No game in {', '.join(map(str, chosen))} is marked solvable. {HOW_TO_GET}")
        self.task_ids = list(self._paths)
        details = {
            "folders": [str(path) for path in chosen],
            "sha256": fingerprint.hexdigest(),
            # This is kept apart from the games' hash, since a stored run may hold only that one.
            "traj_data_sha256": beside.hexdigest(),
        }
        self.source = Source(data_label(data), split, details)

    def __deepcopy__(self, memo: dict[int, object]) -> GameFiles:
        """An index never changes, so the copies of an environment share it and its list of ids."""
        memo[id(self.task_ids)] = self.task_ids
        return self

    def game(self, task_id: str) -> Game:
        """Read a game. Environments that play one file at once, as a batch's group does, share it."""
        path = self._paths[task_id]
        key = path, _read(path)
        return _IN_PLAY.get(key) or _IN_PLAY.setdefault(key, self._parse(*key))

    def _parse(self, path: Path, stored: bytes) -> Game:
        content = _parsed(path, stored)
        domain, problem_text = content["pddl_domain"], content["pddl_problem"]
        try:
            grammar, sentence = dialects.split_grammar(content["grammar"])
            problem, goal, extras = pddl.read_problem(problem_text)
        except ValueError as error:
            raise _damaged(path, str(error)) from None
        script, dialect = Script(domain, grammar, problem_text), dialects.identify(domain, grammar)
        return Game(str(path), Room.of(problem), goal, sentence, dialect, script, extras)

    def annotations(self, task_id: str) -> list[str]:
        """Return how ALFRED's crowd workers described the task."""
        path = self._paths[task_id].with_name(TRAJECTORY)
        if not path.exists():
            raise NoValidPerturbation(f"there is no {TRAJECTORY} beside the game")
        trajectory = _json(path, _read(path))
        try:
            entries = trajectory.get("turk_annotations", {}).get("anns", [])
            return [entry["task_desc"].strip() for entry in entries]
        except (KeyError, TypeError, AttributeError) as error:
            raise _damaged(path, f"{type(error).__name__}: {error}") from None


def split_folders(folder: Path) -> dict[str, Path]:
    """Return the folders of games at or under `folder`, by name."""
    if not folder.is_dir():
        raise NoGames(
            f"There is no folder {folder} to hold {ROOT}/<split>/<task>/<trial>/{GAME}. {HOW_TO_GET}"
        )
    root = folder / ROOT if (folder / ROOT).is_dir() else folder
    if any(_game_paths(root)):
        return {root.name: root}
    splits = {child.name: child for child in subfolders(root) if any(_game_paths(child))}
    if not splits:
        raise NoGames(
            f"No ALFWorld games in {folder}. Looked for {ROOT}/<split>/<task>/<trial>/{GAME}, "
            f"<split>/<task>/<trial>/{GAME} and <task>/<trial>/{GAME}. {HOW_TO_GET}"
        )
    return splits


def sorted_games(folders: list[Path]) -> Iterator[tuple[str, Path, bytes]]:
    """Yield the id, path and bytes of each game that upstream would play."""
    paths = ((task_id_of(path), path) for folder in folders for path in _game_paths(folder))
    for task_id, path in sorted(paths):
        if _is_supported(task_id):
            content = _read(path)
            if _parsed(path, content).get("solvable"):
                yield task_id, path, content


def walked_games(folder: str, task_types: Collection[str]) -> Iterator[str]:
    """Yield the paths that upstream lists under a folder, in its order, which is the file system's."""
    for trial, _, names in os.walk(folder, topdown=False):
        if GAME in names and TRAJECTORY in names and _is_supported(trial):
            game, trajectory = Path(trial, GAME), Path(trial, TRAJECTORY)
            try:
                wanted = _json(trajectory, _read(trajectory))["task_type"] in task_types
            except (KeyError, TypeError) as error:
                raise _damaged(trajectory, f"{type(error).__name__}: {error}") from None
            if wanted and _parsed(game, _read(game)).get("solvable"):
                yield os.path.join(trial, GAME)  # noqa: PTH118 (a Path would tidy what the caller wrote)


def task_id_of(path: Path) -> str:
    """Return a game's id. Games that share a folder are told apart by their file names."""
    trial = f"{path.parent.parent.name}/{path.parent.name}"
    return trial if path.name == GAME else f"{trial}/{path.name}"


def listed_id(name: str) -> str | None:
    """Return the id in a path to a game or to its folder, from whichever root."""
    found = _LISTED.fullmatch(name.replace("\\", "/"))
    return found[1] if found else None


def _listed_paths(split: Path, task_ids: Sequence[str]) -> Iterator[Path]:
    split_ids = (task_id.split("/") for task_id in task_ids)
    paths = (split.joinpath(*p, GAME) for p in split_ids if len(p) == 2 and all(p) and ".." not in p)
    return filter(os.path.lexists, paths)


def _is_supported(trial: str) -> bool:
    return "movable" not in trial and "Sliced" not in trial


def _alias(split: Path) -> str:
    return {name: alias for alias, name in FOLDERS.items()}.get(split.name, split.name)


def _chosen(splits: dict[str, Path], split: str, folder: Path) -> list[Path]:
    if split == "all":
        return list(splits.values())
    choices = [*(alias for alias, name in FOLDERS.items() if name in splits), "all", *splits]
    for name in (FOLDERS.get(split), split) if isinstance(split, str) else ():
        if name in splits:
            return [splits[name]]
    if split in (*FOLDERS, *FOLDERS.values()):
        raise DataError(
            f"Split {split!r} needs games in a folder {FOLDERS.get(split, split)}, and {folder} has none. "
            f"Choose from: {', '.join(dict.fromkeys(choices))}. {HOW_TO_GET}"
        )
    raise UsageError(f"{unknown('split', split, list(dict.fromkeys(choices)))} Those are in {folder}.")


def subfolders(folder: Path) -> list[Path]:
    """List the subfolders. Unlike `glob`, do not pass over a folder that cannot be read."""
    try:
        return sorted(
            child for child in folder.iterdir() if child.is_dir() and not child.name.startswith(".")
        )
    except OSError as error:
        raise DataError(f"Cannot list {folder}: {error.strerror}.") from None


def _game_paths(split: Path) -> Iterator[Path]:
    trials = (trial for task in subfolders(split) for trial in subfolders(task))
    return (trial / GAME for trial in trials if os.path.lexists(trial / GAME))


def _read(path: Path) -> bytes:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise _damaged(path, "it is not a plain file")
        if status.st_size > LARGEST_GAME_FILE:
            raise _damaged(path, f"it is over the limit of {LARGEST_GAME_FILE >> 20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None


def _json(path: Path, content: bytes, parse: Callable[[str], Any] = json.loads) -> Any:
    try:
        return parse(content.decode(json.detect_encoding(content)))
    except RecursionError:
        raise _damaged(path, "its JSON is nested too deeply") from None
    except (ValueError, msgspec.DecodeError) as error:
        raise _damaged(path, f"it is truncated or not JSON ({error})") from None


def _parsed(path: Path, content: bytes) -> _GameFile:
    # Opening a split reads every game, and msgspec reads their long texts twice as quickly.
    game = _json(path, content, msgspec.json.decode)
    for key in _TEXTS:
        if not isinstance(game, dict) or not isinstance(game.get(key), str):
            raise _damaged(path, f"it has no {key}")
    return cast(_GameFile, game)


def _damaged(path: Path, cause: str) -> DataError:
    return DataError(f"Cannot use {path}: {cause}. Restore the file, or download the data again.")
