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
from taskperturb_envs.episodes.log import Logged, read_episodes
from taskperturb_envs.episodes.pairing import LogPairer, group_by_task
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
_STAMP = ".episodes"
_OPEN = (
    "{:,} of {:,} episodes were neither finished nor closed, and are scored as they stand. That is right if "
    "the client left them at its own step limit, and too low if it was still playing."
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
    stamp = ascii((__version__, policy, len(sizes), sum(sizes))).encode()
    with lock_folder(paired):
        # Pairing replays swaps, so a folder that is up to date can be reported without the data.
        if (paired / _STAMP).exists() and (paired / _STAMP).read_bytes() == stamp:
            return paired
        (paired / _STAMP).unlink(missing_ok=True)
        remove_results(folder)
        remove_results(paired)
        episodes = _Episodes(sorted(folder.glob(f"{EPISODES}/*/")))
        pairer = LogPairer(
            policy, seed, {world["env"]: world}, "clients", lambda _: _reopen(world, made_with)
        )
        with closing(pairer):
            replace_file(paired / ROW_FILES[DIAGNOSE.name], map(json_line, episodes.pairs(pairer)))
        counts = episodes.counts
        found = {
            "command": DIAGNOSE.name,
            "policies": [{"name": policy, "privileged": False}],
            "perturbations": [request.name for request in episodes.requests],
            # As a script does, a client has a step limit of its own.
            "worlds": [
                world | {"tasks_drawn": len(episodes.task_ids), "max_episode_steps": counts["longest"]}
            ],
            "rows": counts["pairs"],
            "notes": {policy: {"warning": _OPEN.format(counts["open"], counts["all"])}}
            if counts["open"]
            else {},
        }
        write_json(paired / MANIFEST, served | found)
        replace_file(paired / _STAMP, [stamp])
    return paired


class _Episodes:
    """This reads a server's episodes one task at a time, since training leaves more than memory holds."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders, self.task_ids, self.counts = folders, set[str](), Counter[str]()
        rows = set[tuple[str, str]]()
        for episode in (episode for folder in folders for episode in read_episodes(folder)):
            rows.update(_rows(episode))
            self.task_ids.add(episode.opening["task_id"])
            self.counts.update(all=1, open=not episode.whole)
            steps = len(episode.record["actions"]) if episode.record else 1
            self.counts["longest"] = max(self.counts["longest"], steps)
        # With no perturbed episode, each original is its own partner, which still tells its success.
        self.requests = [Request(*row, None) for row in sorted(rows) or [(NONE, NONE)]]

    def pairs(self, pairer: LogPairer) -> Iterator[Pair]:
        for folder in self._folders:
            episodes = list(read_episodes(folder))
            originals = group_by_task(episode for episode in episodes if not _rows(episode))
            for request in self.requests:
                perturbed = group_by_task(episode for episode in episodes if request[:2] in _rows(episode))
                for pair in pairer.pairs(
                    request, originals, originals if request.name == NONE else perturbed, True
                ):
                    self.counts["pairs"] += 1
                    yield pair


def _rows(episode: Logged) -> list[tuple[str, str]]:
    return [(name, family) for name, family in episode.opening["rows"]]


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
