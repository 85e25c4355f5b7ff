"""This module keeps the folder in which servers record episodes, and makes a diagnosis of it for `report`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from taskperturb_envs.core.errors import DataError, UsageError
from taskperturb_envs.core.version import __version__
from taskperturb_envs.envs.env import TaskPerturbEnv
from taskperturb_envs.envs.registration import make
from taskperturb_envs.episodes.attempts import Replays
from taskperturb_envs.episodes.interruptions import DIED, RUNNING, STOPPED, Interruptions
from taskperturb_envs.episodes.log import Logged, read_episodes
from taskperturb_envs.episodes.pairing import LogPairer, Played, group_by_task
from taskperturb_envs.files.json_lines import json_line
from taskperturb_envs.files.text import replace_file, write_json
from taskperturb_envs.perturbations.kinds import NONE
from taskperturb_envs.perturbations.requests import Request
from taskperturb_envs.results.episodes import Pair, Settings, WorldRecord
from taskperturb_envs.runs.diagnose import DIAGNOSE
from taskperturb_envs.runs.kind import run_manifest
from taskperturb_envs.storage.manifest import as_json, begin_folder, check_same_settings, differences
from taskperturb_envs.storage.resuming import record_versions
from taskperturb_envs.storage.run_folder import (
    MANIFEST,
    ROW_FILES,
    damaged_manifest,
    lock_folder,
    read_manifest,
    remove_results,
)

SERVE, EPISODES, PAIRED = "serve", "episodes", "paired"
SERVERS, STOPPED_MARK, REFUSED = "servers", "stopped", "refused"
_STAMP = ".episodes"
_Row = tuple[str, str]
_ORIGINAL = NONE, NONE
_OPEN = (
    "{:,} of {:,} episodes were neither finished nor closed, and are scored as they stand. That is right if "
    "the client left them at its own step limit, and too low if it was still playing."
)
_CUT_OFF = (
    "{:,} of {:,} episodes were cut off by a server's end or a lost session. Each is an error until its task "
    "is played again."
)


def begin_recording(
    folder: Path, protocol: str, world: WorldRecord, requests: Sequence[Request], seed: int
) -> None:
    """Make a folder ready for a server's episodes.

    Several servers may record in one folder, together or in turn, each with its own perturbation.
    """
    from filelock import FileLock

    wanted = run_manifest(SERVE, seed, "all", [], worlds=[world], protocol=protocol)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / f".{SERVE}.lock"):
        begin_folder(folder, wanted, EPISODES, PAIRED)
        stored = read_manifest(folder)
        check_same_settings(folder, stored, wanted)
        for name, _, _, version, *_ in requests:
            if version and stored["perturbation_versions"].setdefault(name, version) != version:
                raise UsageError(
                    f"{folder} holds episodes of another version of {name}. Choose another --out."
                )
        write_json(folder / MANIFEST, stored)
        record_versions(folder, stored, wanted)
        remove_results(folder)


def pair_episodes(folder: Path, arguments: Settings | None = None) -> Path:
    """Bring the diagnosis under `folder` up to date with its episodes, and return its folder.

    `arguments` are the world's, where the manifest's text of them would not make it again.
    """
    served, paired, policy = read_manifest(folder), folder / PAIRED, folder.resolve().name
    try:
        (world,), seed = served["worlds"], served["seed"]
        made_with = {**world["given"], **world["arguments"]} if arguments is None else arguments
    except (LookupError, TypeError, ValueError):
        raise damaged_manifest(folder) from None
    sizes = [path.stat().st_size for path in folder.glob(f"{EPISODES}/*/*.jsonl")]
    if not sizes:
        raise DataError(f"{folder} holds no episode yet. One is recorded from its first step.")
    servers = {home.name: _state_of(home) for home in sorted(folder.glob(f"{SERVERS}/*/"))}
    lists = folder.glob(f"{SERVERS}/*/{REFUSED}")
    refused = {session for path in lists for session in path.read_text("latin-1").split()}
    stamp = ascii((__version__, policy, len(sizes), sum(sizes), *servers.values(), *sorted(refused))).encode()
    with lock_folder(paired):
        # Pairing replays swaps, so a folder that is up to date can be reported without the data.
        if (paired / _STAMP).exists() and (paired / _STAMP).read_bytes() == stamp:
            return paired
        (paired / _STAMP).unlink(missing_ok=True)
        remove_results(folder)
        remove_results(paired)
        episodes = _Episodes(sorted(folder.glob(f"{EPISODES}/*/")), Interruptions(servers, refused))
        places = {(world["env"], world["split"]): world}
        pairer = LogPairer(policy, seed, places, "clients", lambda _: _reopen(world, made_with))
        with closing(pairer):
            replace_file(paired / ROW_FILES[DIAGNOSE.name], map(json_line, episodes.pairs(pairer)))
        counts = episodes.counts
        warnings = [
            text.format(counts[key], counts["all"])
            for key, text in (("open", _OPEN), ("cut_off", _CUT_OFF))
            if counts[key]
        ]
        found = {
            "command": DIAGNOSE.name,
            "policies": [{"name": policy, "privileged": False}],
            "perturbations": [request.name for request in episodes.requests],
            # As a script does, a client has a step limit of its own.
            "worlds": [
                world | {"tasks_drawn": len(episodes.task_ids), "max_episode_steps": episodes.longest}
            ],
            "rows": counts["pairs"],
            "notes": {policy: {"warning": " ".join(warnings)}} if warnings else {},
        }
        write_json(paired / MANIFEST, served | found)
        replace_file(paired / _STAMP, [stamp])
    return paired


def _state_of(home: Path) -> str:
    if (home / STOPPED_MARK).exists():
        return STOPPED
    from filelock import FileLock, Timeout

    try:
        with FileLock(home / ".lock", timeout=0):
            return DIED
    except Timeout:
        return RUNNING


class _Episodes:
    """This reads a server's episodes one task at a time, since training leaves more than memory holds."""

    def __init__(self, folders: Sequence[Path], interruptions: Interruptions) -> None:
        self._interruptions, self._replays, self.counts = interruptions, Replays(), Counter[str]()
        rows, by_task = set[_Row](), dict[str, list[list[Path]]]()
        failed_resets = []
        for folder in folders:
            if not (episodes := list(read_episodes(folder))):
                continue
            opening = episodes[0].opening
            if opening["original_task"]:
                by_task.setdefault(opening["task_id"], []).append([folder])
            else:
                failed_resets.append((opening["task_id"], folder))
            for episode in episodes:
                interruptions.add(episode)
            for row, each in _by_row(episodes).items():
                rows.add(row)
                self._replays.add(each)
        # A reset that failed has no text to tell its folder by, and is read with its task's first.
        for task_id, folder in failed_resets:
            by_task.setdefault(task_id, [[]])[0].append(folder)
        self._folders = [together for each in by_task.values() for together in each]
        self.task_ids, self.longest = set(by_task), interruptions.longest
        # With no perturbed episode, each original is its own partner, which still tells its success.
        self.requests = [Request(*row, None) for row in sorted(rows - {_ORIGINAL}) or [_ORIGINAL]]

    def pairs(self, pairer: LogPairer) -> Iterator[Pair]:
        for folders in self._folders:
            episodes = [episode for folder in folders for episode in read_episodes(folder)]
            self.counts["all"] += len(episodes)
            played = {row: self._played(row, each) for row, each in _by_row(episodes).items()}
            for request in self.requests:
                perturbed = played.get((request.name, request.family), {})
                for pair in pairer.pairs(request, played.get(_ORIGINAL, {}), perturbed, True):
                    self.counts["pairs"] += 1
                    yield pair

    def _played(self, row: _Row, episodes: Sequence[Logged]) -> Played:
        judged = list(self._interruptions.judged(episodes))
        self.counts.update(
            "cut_off" if episode.error else "open"
            for episode in judged
            if not episode.whole and _rows(episode)[0] == row
        )
        return group_by_task(judged, self._replays.are_retries(judged))


def _rows(episode: Logged) -> list[_Row]:
    return [(name, family) for name, family in episode.opening["rows"]] or [_ORIGINAL]


def _by_row(episodes: Sequence[Logged]) -> dict[_Row, list[Logged]]:
    rows: dict[_Row, list[Logged]] = {}
    for episode in episodes:
        for row in _rows(episode):
            rows.setdefault(row, []).append(episode)
    return rows


def _reopen(world: WorldRecord, arguments: Settings) -> TaskPerturbEnv:
    needs = f"Pairing swaps replays them in {world['env']}, on the data that was served"
    try:
        env = make(
            world["env"], {key: value for key, value in arguments.items() if key not in ("holdout", "side")}
        )
    except (DataError, UsageError) as error:
        raise type(error)(f"{needs}. {error}") from None
    if changes := differences(world["source"], as_json(dict(env.world.source.details))):
        env.close()
        raise DataError(f"{needs}, and that has changed: {'; '.join(changes)}. Restore it.")
    return env
