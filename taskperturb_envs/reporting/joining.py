"""Join runs into one set of pairs: seeds pooled, splits side by side, policies on the pairs they share."""

from __future__ import annotations

import operator
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.measures.summary import UNPAIRED, Place, identity_of, original_of, place_of
from taskperturb_envs.reporting.names import usual_split
from taskperturb_envs.reporting.run_settings import Player, setting_notes, why_apart
from taskperturb_envs.storage.run_folder import RunFolder

_Cell = tuple[Place, str]
"""A place and a perturbation."""
_Pairs = Counter[tuple[int, int]]
"""How often each pair was played, by its identity."""


class JoinedRuns:
    """This reads several runs as one.

    With `same_model`, servers at different addresses are taken to have one model under one name.
    """

    def __init__(self, runs: Sequence[RunFolder], same_model: bool) -> None:
        if len({run.folder.resolve() for run in runs}) < len(runs):
            raise UsageError("A run is given twice. Give each once.")
        self._runs = runs
        played: dict[Player, dict[_Cell, _Pairs]] = defaultdict(lambda: defaultdict(Counter))
        seeded: dict[Player, set[int]] = defaultdict(set)
        tasks: dict[Place, set[int]] = defaultdict(set)
        for run in runs:
            for pair in run.rows():
                player, place = Player(run, pair["policy"]), place_of(pair)
                counts, seen = played[player][place, pair["perturbation"]], tasks[place]
                if original_of(pair):
                    task, _ = identity = _identity(run, pair)
                    counts[identity] += 1
                    seen.add(task)
                    split = usual_split(pair["split"])
                    seeded[player].add(
                        hash((pair["env"], split, pair["perturbation"], pair["run_seed"], task))
                    )
        self.places = _joint_places(tasks)
        self.names, apart = self._name_players(list(played), seeded, same_model)
        cells: dict[_Cell, dict[str, _Pairs]] = defaultdict(lambda: defaultdict(Counter))
        for player, player_cells in played.items():
            for (place, perturbation), counts in player_cells.items():
                cells[self.places[place], perturbation][self.names[player]] += counts
        self._common = {cell: reduce(operator.and_, policies.values()) for cell, policies in cells.items()}
        # Where the policies share no pair, each keeps all of its own.
        self._shared = {cell for cell, common in self._common.items() if _paired(common)}
        self.notes = [
            *(note for cell, policies in cells.items() for note in self._losses(cell, [*policies.values()])),
            *apart,
            *setting_notes(runs, self.places),
        ]

    def pairs(self) -> Iterator[Any]:
        """Yield the pairs that are compared, under their joint names, and also the skips and errors."""
        left: dict[tuple[_Cell, str], _Pairs] = {}
        for run in self._runs:
            for pair in run.rows():
                _, pair["data"], pair["split"] = place = self.places[place_of(pair)]
                pair["policy"] = self.names[Player(run, pair["policy"])]
                if original_of(pair) and (cell := (place, pair["perturbation"])) in self._shared:
                    if (key := (cell, pair["policy"])) not in left:
                        left[key] = self._common[cell].copy()
                    left[key][identity := identity_of(pair)] -= 1
                    # A skip stays, without an episode that another policy lacks.
                    if left[key][identity] < 0 and not pair.pop("unpaired_original", None):
                        continue
                yield pair

    def _name_players(
        self, players: Sequence[Player], seeded: Mapping[Player, set[int]], same_model: bool
    ) -> tuple[dict[Player, str], list[str]]:
        """Return each policy's name in the report, and notes on which were pooled.

        Namesakes are one policy if nothing speaks against it. Otherwise each gets its folder's name.
        """
        groups: dict[str, list[list[Player]]] = defaultdict(list)
        notes = []
        for player in players:
            first_reason = None
            for group in groups[player.name]:
                reasons = (
                    why_apart(other, player, self.places, same_model)
                    or (not seeded[other].isdisjoint(seeded[player]) and "both played a task under one seed")
                    for other in group
                )
                if not (reason := next(filter(None, reasons), None)):
                    group.append(player)
                    break
                first_reason = first_reason or f"is not pooled with that of {group[0].run.folder}: {reason}"
            else:
                groups[player.name].append([player])
                notes += [f"{player.name} of {player.run.folder} {first_reason}."] * bool(first_reason)
        distinct = len({run.folder.name for run in self._runs}) == len(self._runs)
        names: dict[Player, str] = {}
        for name, namesakes in groups.items():
            for group in namesakes:
                folders = (player.run.folder.name if distinct else str(player.run.folder) for player in group)
                names |= dict.fromkeys(group, f"{'+'.join(folders)}/{name}" if len(namesakes) > 1 else name)
                if len(group) > 1:
                    joined = ", ".join(str(player.run.folder) for player in group)
                    notes.append(f"{names[group[0]]} is taken to be one policy in {joined}.")
        return names, notes

    def _losses(self, cell: _Cell, policies: Sequence[_Pairs]) -> Iterator[str]:
        (env, _, split), perturbation = cell
        where, common = f"{perturbation} on {env}, split {split}", _paired(self._common[cell]).total()
        tasks = [Counter(task for task, _ in _paired(played).elements()) for played in policies]
        shared, some = reduce(operator.and_, tasks).total(), reduce(operator.or_, tasks).total()
        different = (
            f" On {shared - common} tasks the policies were shown DIFFERENT TEXTS, as other seeds or "
            "settings give, and those are not the same pair. Run each policy with the same seeds."
        ) * (shared > common)
        if some and not common:
            yield f"{where}: the policies have no pair in common, so each row has its own tasks.{different}"
        elif common < some:
            yield (
                f"{where}: compared on the {common} tasks that every policy played, of {some} that some did, "
                f"counting each seed's.{different}"
            )


def _paired(pairs: _Pairs) -> _Pairs:
    return Counter({identity: count for identity, count in pairs.items() if identity[1] != UNPAIRED})


def _identity(run: RunFolder, pair: Any) -> tuple[int, int]:
    try:
        return identity_of(pair)
    except (KeyError, TypeError) as error:
        raise run.malformed(error) from error


def _joint_places(tasks: Mapping[Place, set[int]]) -> dict[Place, Place]:
    """Map each stored place to the one that it is reported under.

    One split can have two names, and the same games can lie in two folders.
    """
    groups: list[list[Place]] = []
    for place in tasks:
        env, data, split = place
        alike = (
            group for group in groups if (group[0][0], usual_split(group[0][2])) == (env, usual_split(split))
        )
        found = next(
            (group for group in alike if any(p[1] == data or tasks[p] & tasks[place] for p in group)), None
        )
        if found:
            found.append(place)
        else:
            groups.append([place])
    return {
        place: (place[0], _joint(p[1] for p in group), group[0][2]) for group in groups for place in group
    }


def _joint(labels: Iterable[str]) -> str:
    return " + ".join(dict.fromkeys(labels))
