"""Tell how the settings of runs that are reported together differ."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from taskperturb_envs.core.errors import UsageError, as_list
from taskperturb_envs.core.fingerprints import fingerprint
from taskperturb_envs.measures.summary import Place, place_of
from taskperturb_envs.storage.manifest import differences
from taskperturb_envs.storage.resuming import servers_of, version_changes
from taskperturb_envs.storage.run_folder import RunFolder

_Places = Mapping[Place, Place]
"""The place under which each stored one is reported."""


class Player(NamedTuple):
    """A player is one policy in one run."""

    run: RunFolder
    name: str

    @property
    def record(self) -> Mapping[str, Any]:
        """Return the policy's settings, as the run's manifest has them."""
        return next((each for each in self.run.manifest["policies"] if each.get("name") == self.name), {})


def why_apart(first: Player, second: Player, places: _Places, same_model: bool) -> str | None:
    """Return any recorded reason why the episodes of two policies of one name must not be pooled."""
    sides = [_policy(player) for player in (first, second)]
    # A script that is stopped early has shorter episodes, and their length is all that shows of its limit.
    is_script = "command" in sides[0]
    if is_script and same_model:
        # A changed key changes a script's command or files, and only the user knows that nothing else did.
        sides = [{**side, "command": None, "its code's fingerprint": None} for side in sides]
    worlds, others = (_worlds(player.run, places) for player in (first, second))
    changes = differences(*sides)
    for place in (place for place in worlds if place in others):
        changes += differences(*(_conditions(side[place], limit=not is_script) for side in (worlds, others)))
    if changes:
        return "; ".join(changes[:3])
    if names := _in_several_versions(p.run.manifest["perturbation_versions"] for p in (first, second)):
        return f"they played different versions of {names[0]}"
    before, after = (servers_of(player.run.manifest).get(player.name, []) for player in (first, second))
    if before and after and set(before).isdisjoint(after) and not same_model:
        return f"their servers are {before[0]} and {after[0]}. If those have one model, add --same-model"
    return None


def setting_notes(runs: Sequence[RunFolder], places: _Places) -> Iterator[str]:
    for name in _in_several_versions(run.manifest.get("task_files", {}) for run in runs):
        raise UsageError(f"These runs played different versions of {name}. Report them apart.")
    for name in _in_several_versions(run.manifest["perturbation_versions"] for run in runs):
        yield f"These runs played DIFFERENT VERSIONS of {name}, whose texts may differ."
    if len(counts := sorted({run.manifest.get("samples", 0) for run in runs} - {0})) > 1:
        yield f"These runs drew DIFFERENT NUMBERS of samples, {counts}, and Hit rises with their number."
    firsts: dict[object, tuple[RunFolder, Any]] = {}
    for run in runs:
        for place, world in _worlds(run, places).items():
            # Another split has other files, but its limits and arguments are still worth comparing.
            same_place, in_world = place in firsts, firsts.setdefault(world["env"], (run, world))
            earlier, known = firsts[place] if same_place else in_world
            firsts.setdefault(place, (run, world))
            if changes := differences(*(_conditions(side, source=same_place) for side in (known, world))):
                yield (
                    f"DIFFERENT SETTINGS on {world['env']}: from {earlier.folder} to {run.folder}, "
                    f"{'; '.join(changes)}."
                )
    if changed := version_changes(run.manifest["versions"] for run in runs):
        yield f"These runs began under different package versions: {changed}."
    servers: dict[str, dict[str, None]] = {}
    for run in runs:
        for name, addresses in servers_of(run.manifest).items():
            servers.setdefault(name, {}).update(dict.fromkeys(addresses))
    yield from (
        f"{name} was served at {' and '.join(urls)}." for name, urls in servers.items() if len(urls) > 1
    )


def split_sizes(runs: Sequence[RunFolder], places: _Places) -> dict[Place, int]:
    """Return how many tasks each split has to draw from, where the runs tell."""
    sizes: dict[Place, int] = {}
    for run in runs:
        manifest = run.manifest
        # A script or a server's client chooses its own tasks, from a set that is not recorded.
        if "protocol" in manifest or any("command" in policy for policy in manifest["policies"]):
            continue
        for place, world in _worlds(run, places).items():
            wanted = manifest["episodes"]
            if wanted == "all" or world["tasks_drawn"] != wanted:
                sizes[place] = max(sizes.get(place, 0), world["tasks_drawn"])
            elif not world["arguments"].get("holdout") and not world["arguments"].get("side"):
                sizes[place] = world["tasks_in_split"]
    return sizes


def _policy(player: Player) -> dict[str, object]:
    manifest, name = player.run.manifest, player.name
    # Where a policy has no version, its source file's fingerprint stands in.
    version: object = manifest["policy_versions"].get(name) or manifest["code"].get(name)
    version = version or manifest["notes"].get(name, {}).get("fingerprint")
    return {**player.record, "samples": manifest.get("samples"), "its code's fingerprint": version}


def _worlds(run: RunFolder, places: _Places) -> dict[Place, Any]:
    return {places.get(place_of(world), place_of(world)): world for world in run.manifest["worlds"]}


def _conditions(world: Any, limit: bool = True, source: bool = True) -> dict[str, object]:
    """Return what decides how a world's episodes go, but not which tasks are drawn or where files lie.

    Two lists of tasks can have one length, and so one label, as AgentGym's and ETO's do.
    """
    listed = sorted(map(str, as_list(world["arguments"].get("tasks"))))
    facts = {key: value for key, value in world["source"].items() if key not in ("folders", "tasks")}
    return {
        **{
            key: value
            for key, value in world["arguments"].items()
            if key not in ("tasks", "max_episode_steps")
        },
        **({"max_episode_steps": world["max_episode_steps"]} if limit else {}),
        **({"source": facts, "the task list's fingerprint": fingerprint(listed)} if source else {}),
        "code": world.get("code"),
    }


def _in_several_versions(fingerprints: Iterable[Mapping[str, str]]) -> list[str]:
    names = Counter(name for name, _ in {item for each in fingerprints for item in each.items()})
    return sorted(name for name, versions in names.items() if versions > 1)
