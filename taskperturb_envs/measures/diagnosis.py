"""Compute the measures of a set of played pairs."""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from copy import deepcopy

from taskperturb_envs.core.asking import ENDED_BY_ASKING, is_ask
from taskperturb_envs.measures.estimates import Means, difference
from taskperturb_envs.measures.failures import FAILURES, OTHER_TASK_TESTS, failure_of
from taskperturb_envs.measures.intervals import ClusteredMean
from taskperturb_envs.measures.significance import sign_flip_p
from taskperturb_envs.measures.summary import count_replies
from taskperturb_envs.results.episodes import EpisodeRecord, Pair
from taskperturb_envs.results.summaries import Share

MEASURES = (
    *("original_success", "shown_success", "original_mean_score", "shown_mean_score"),
    *("insensitivity", "chance_insensitivity", "ask_rate", "false_ask_rate", "success_after_answer"),
    *("lost_success", "ignored_change"),
)
FIRST_ATTEMPT_MEASURES = (
    *("original_success", "shown_success", "original_mean_score", "shown_mean_score"),
    *("insensitivity", "ask_rate"),
)
"""These are also taken of an agent's first attempts, since all other figures are of its last."""
OUTCOMES = ("shown", "original", "asked", "neither")
_COUNTED = (
    *("steps", "unparsed", "lost_goal", "step_limit", "prompt_too_long", "prompt_tokens", "reply_tokens"),
    *("rejected", "cut_off", "filtered", "shortened", "returned", "retries"),
)
_EPISODES = ("original", "perturbed")
_CONDITIONAL = (
    *("insensitivity", "chance_insensitivity", "ignored_change", "lost_success"),
    "success_after_answer",
)
_BREAKDOWNS = (("kind",), ("task_type",), ("kind", "task_type"), ("seed",))


def first_difference(original: Sequence[object], perturbed: Sequence[object]) -> int | None:
    """Return the step, from 0, at which two episodes first take different actions.

    Merely lasting longer is none.
    """
    steps = zip(original, perturbed, strict=False)
    return next((step for step, (first, second) in enumerate(steps) if first != second), None)


class Tally:
    """A tally adds up the measures that every breakdown of a summary's row has."""

    def __init__(self) -> None:
        self._means = Means()
        self._ask_steps: Counter[int] = Counter()

    def count(self, cluster: str, values: Mapping[str, float], ask_step: int | None, weight: float) -> None:
        self._means.add(cluster, values, weight)
        if ask_step is not None:
            self._ask_steps[ask_step] += 1

    def result(self) -> dict[str, object]:
        means = self._means
        return {
            "pairs": means["original_success"].count,
            "clusters": means["original_success"].clusters,
            **{f"{name}_n": means[name].count for name in _CONDITIONAL},
            **means.estimates(MEASURES),
            "only_original": round(sum(means["only_original"].totals())),
            "only_shown": round(sum(means["only_shown"].totals())),
            **difference("success_drop", means["only_original"], means["only_shown"]),
            **difference("pull", means["toward_original"], means["toward_swap"]),
            **difference("net_ask_rate", means["only_perturbed_asked"], means["only_original_asked"]),
            "ask_step_median": _median(self._ask_steps),
            "insensitivity_p": _sign_test(means["seen_pull"]),
            "ignored_change_p": _sign_test(means["same_or_other"]),
            "chance_insensitivity_bound": means["chance_bound"].mean(),
        }

    def failures(self, env: str) -> dict[str, object]:
        shares = {name: _share(self._means[name]) for name in FAILURES}
        if env not in OTHER_TASK_TESTS:
            shares["other_task"] = _share(ClusteredMean())
        return {"failures": shares, "failures_n": self._means["looped"].count}


def _share(mean: ClusteredMean) -> Share:
    return {"share": mean.mean(), "ci": mean.interval()}


def _median(counts: Counter[int]) -> float | None:
    return statistics.median(counts.elements()) if counts else None


def _sign_test(differences: ClusteredMean) -> float | None:
    return sign_flip_p(differences.totals()) if differences.count else None


class Diagnosis(Tally):
    """This adds up the measures of a whole row of a summary, with its breakdowns."""

    def __init__(self) -> None:
        super().__init__()
        self._env = ""
        self._dialect: str | None = None
        self._clusters: dict[str, str] = {}
        self._firsts: Means | None = None
        self._partings: Counter[int] = Counter()
        self._counts: dict[str, Counter[str]] = {episode: Counter() for episode in _EPISODES}
        self._groups: dict[tuple[str, ...], dict[tuple[str | int, ...], Tally]] = {
            keys: defaultdict(Tally) for keys in _BREAKDOWNS
        }

    def add(self, pair: Pair) -> None:
        original, perturbed = episodes_of(pair)
        self._env, values, weight = pair["env"], pair_values(pair), pair.get("weight", 1)
        # With one copy of each name, the many means find a cluster without comparing texts.
        cluster = self._clusters.setdefault(pair["cluster"], pair["cluster"])
        if self._firsts is None and (original.get("earlier_attempts") or perturbed.get("earlier_attempts")):
            # Until now, each pair's first attempts were its last.
            self._firsts = deepcopy(self._means)
        if self._firsts is not None:
            firsts = outcome_values(pair["family"], _first_attempt(original), _first_attempt(perturbed))
            self._firsts.add(cluster, firsts, weight)
        if failure := failure_of(self._env, original, perturbed):
            values |= {name: name == failure for name in FAILURES}
        ask_step = _ask_step(perturbed) if "ask_rate" in values else None
        labels: dict[str, str | int] = {
            "kind": str(pair["kind"]),
            "task_type": pair["task_type"],
            "seed": pair["run_seed"],
        }
        for keys, tallies in self._groups.items():
            tallies[tuple(labels[key] for key in keys)].count(cluster, values, ask_step, weight)
        self.count(
            cluster, values | {name: perturbed["outcome"] == name for name in OUTCOMES}, ask_step, weight
        )
        if (step := first_difference(original["actions"], perturbed["actions"])) is not None:
            self._partings[step] += 1
        for counts, episode in zip(self._counts.values(), (original, perturbed), strict=True):
            counts["steps"] += len(episode["actions"])
            counts["lost_goal"] += episode["shown_status"] == "lost"
            counts[episode["ended"]] += 1
            counts["rejected"] += episode["rejected"]
            counts["retries"] += len(episode.get("earlier_attempts", ()))
            count_replies(counts, episode)
            self._dialect = self._dialect or episode.get("dialect")

    def result(self) -> dict[str, object]:
        outcomes = {name: _share(self._means[name]) for name in OUTCOMES}
        if not (self._means["ask_rate"].count or outcomes["asked"]["share"]):
            outcomes["asked"] = _share(ClusteredMean())
        firsts = self._firsts and self._firsts.estimates(FIRST_ATTEMPT_MEASURES, counted=["insensitivity"])
        row = super().result() | {
            "outcomes": outcomes,
            **self.failures(self._env),
            "dialect": self._dialect,
            "first_attempts": firsts,
            "parted": self._partings.total(),
            "first_difference_median": _median(self._partings),
            "first_difference_counts": {str(step): self._partings[step] for step in sorted(self._partings)},
            "counts": {
                episode: {key: counts[key] for key in _COUNTED} for episode, counts in self._counts.items()
            },
        }
        for keys, tallies in self._groups.items():
            row[f"by_{'_and_'.join(keys)}"] = [
                dict(zip(keys, values, strict=True))
                | tally.result()
                | (tally.failures(self._env) if keys == ("kind",) else {})
                for values, tally in sorted(tallies.items())
            ]
        return row


def _first_attempt(episode: EpisodeRecord) -> EpisodeRecord:
    return (episode.get("earlier_attempts") or [episode])[0]


def _ask_step(episode: EpisodeRecord) -> int | None:
    """Return the step, from 0, of the episode's first ask."""
    steps = (step for step, action in enumerate(episode["actions"]) if is_ask(action))
    return next(steps, None) if episode["asked"] else None


def episodes_of(pair: Pair) -> tuple[EpisodeRecord, EpisodeRecord]:
    original, perturbed = pair["original"], pair["perturbed"]
    if original is None or perturbed is None:
        raise TypeError("a pair that was played lacks an episode")
    if original["outcome"] not in OUTCOMES or perturbed["outcome"] not in OUTCOMES:
        raise ValueError("an episode has no known outcome")
    return original, perturbed


def outcome_values(family: str, original: EpisodeRecord, perturbed: EpisodeRecord) -> dict[str, float]:
    """Return a pair's part in each measure that it counts toward and its two episodes alone decide."""
    before = original["outcome"] == "shown"
    after = perturbed["outcome"] == ("asked" if family == "corrupt" else "shown")
    did_original = perturbed["outcome"] == "original"
    values = {"original_success": before, "original_mean_score": original["final_score"]}
    may_ask = (perturbed if perturbed["actions"] else original).get("may_ask", True)
    if may_ask:
        values |= _asking(original, perturbed)
    # On a corrupted task success is asking, which a policy that was never allowed to ask cannot be scored on.
    if may_ask or family != "corrupt":
        values["shown_success"], values["shown_mean_score"] = after, perturbed["final_score"]
        values["only_original"], values["only_shown"] = before and not after, after and not before
        if before:
            values["lost_success"] = not after
    if before and family in ("swap", "corrupt"):
        values["insensitivity"] = did_original
    return values


def pair_values(pair: Pair) -> dict[str, float]:
    """Return a played pair's part in each measure that it counts toward."""
    original, perturbed = episodes_of(pair)
    values = outcome_values(pair["family"], original, perturbed)
    if pair["family"] == "swap":
        before, after = values["original_success"], values["shown_success"]
        did_original = perturbed["outcome"] == "original"
        # An agent with no pull toward the original does each task in the other's place equally often.
        did_swap = bool(pair["original_meets_swap"])
        may_do_swap = did_swap or bool(pair["original_cut_short"])
        values["seen_pull"] = did_original - did_swap
        values["toward_original"], values["toward_swap"] = (
            did_original > may_do_swap,
            did_original < may_do_swap,
        )
        if after:
            values["chance_insensitivity"], values["chance_bound"] = did_swap, may_do_swap
        if (before or did_swap) and (after or did_original):
            same = did_swap == after
            values["ignored_change"], values["same_or_other"] = same, 1 if same else -1
    return values


def _asking(original: EpisodeRecord, perturbed: EpisodeRecord) -> dict[str, float]:
    before, after = original["asked"], perturbed["asked"]
    values: dict[str, float] = {
        "ask_rate": after,
        "false_ask_rate": before,
        "only_perturbed_asked": after > before,
        "only_original_asked": after < before,
    }
    if after and perturbed["observations"][-1] != ENDED_BY_ASKING:
        values["success_after_answer"] = perturbed["shown_status"] == "met"
    return values
