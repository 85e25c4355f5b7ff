"""Playing one task's pairs of episodes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, TypedDict

from taskperturb_envs.core.errors import NoSolution, NoValidPerturbation, TaskPerturbError
from taskperturb_envs.core.seeding import derive_seed
from taskperturb_envs.core.spaces import Observation
from taskperturb_envs.perturbations.kinds import NONE
from taskperturb_envs.policies.policy import Policy
from taskperturb_envs.runs.plan import Request, Stage

_FROM_INFO = ("outcome", "asked", "original_score", "shown_score", "original_status", "shown_status")
Half = dict[str, Any]


class Pair(TypedDict):
    """A row of `pairs.jsonl`. The halves are None if it was skipped or failed."""

    env: str
    data: str
    split: str
    policy: str
    privileged: bool
    perturbation: str
    family: str
    kind: str | None
    task_id: str
    task_type: str
    cluster: str
    seed: int
    skipped: str | None
    error: str | None
    original: Half | None
    perturbed: Half | None
    original_meets_swap: bool | None


def play_task(
    stage: Stage, task_id: str, requests: Sequence[Request], policies: Sequence[Policy], run_seed: int
) -> Iterator[Pair]:
    """A pair for each perturbation and policy. A policy's unperturbed half is played once, and shared."""
    player = _Player(stage, task_id, derive_seed(run_seed, task_id))
    for request in requests:
        kind = skipped = error = None
        try:
            kind = player.screen(request)
        except NoSolution as refusal:
            skipped = f"No solution: {refusal}"
        except NoValidPerturbation as refusal:
            skipped = str(refusal)
        except Exception as fault:
            error = _described(fault)
        for policy in policies:
            pair = player.unplayed(request, policy)
            pair["kind"], pair["skipped"], pair["error"] = kind, skipped, error
            if kind is not None:
                try:
                    pair["original"], pair["perturbed"], pair["original_meets_swap"] = player.play(
                        request, policy
                    )
                except Exception as fault:
                    pair["error"] = _described(fault)
            yield pair


class _Player:
    def __init__(self, stage: Stage, task_id: str, seed: int) -> None:
        self._stage, self._task_id, self._seed = stage, task_id, seed
        self._originals: dict[str, Half] = {}

    def screen(self, request: Request) -> str:
        """The kind that this task gets. Raises the reason to skip it, which no policy can affect."""
        if request.family == NONE:
            return NONE
        _, info = self._reset(request)
        self._stage.base.solution("original")
        return str(info["perturbation"])

    def unplayed(self, request: Request, policy: Policy) -> Pair:
        world = self._stage.base.world
        labels = world.labels(self._task_id)
        return Pair(
            env=self._stage.name,
            data=world.source.data,
            split=world.source.split,
            policy=policy.name,
            privileged=policy.privileged,
            perturbation=request.name,
            family=request.family,
            kind=None,
            task_id=self._task_id,
            task_type=labels.task_type,
            cluster=labels.cluster,
            seed=self._seed,
            skipped=None,
            error=None,
            original=None,
            perturbed=None,
            original_meets_swap=None,
        )

    def play(self, request: Request, policy: Policy) -> tuple[Half, Half, bool | None]:
        if policy.name not in self._originals:
            self._originals[policy.name] = self._half(None, policy)
        original = self._originals[policy.name]
        perturbed = original if request.family == NONE else self._half(request, policy)
        mirror = self._meets_swap_first(request, original["actions"]) if request.family == "swap" else None
        return original, perturbed, mirror

    def _reset(self, request: Request | None) -> tuple[Observation, dict[str, Any]]:
        options = {"task_id": self._task_id, "perturbation": request and request.argument}
        return self._stage.env.reset(seed=self._seed, options=options)

    def _half(self, request: Request | None, policy: Policy) -> Half:
        observation, info = self._reset(request)
        act = policy.actor_for(self._stage.base)
        task, texts = observation["task"], [observation["text"]]
        history: list[tuple[Observation, str]] = []
        over = False
        while not over:
            # Copies, so that a policy that edits its arguments cannot edit the record.
            action = act(observation.copy(), history.copy(), derive_seed(self._seed, len(history)))
            history.append((observation, action))
            observation, _, terminated, truncated, info = self._stage.env.step(action)
            texts.append(observation["text"])
            over = terminated or truncated
        return {
            "task": task,
            "actions": [action for _, action in history],
            "observations": texts,
            **{key: info[key] for key in _FROM_INFO},
            "final_score": self._stage.base.episode.shown.latest,
            "ended": "terminated" if terminated else "step_limit",
            "details": dict(self._stage.base.details or {}),
        }

    def _meets_swap_first(self, request: Request, actions: Sequence[str]) -> bool:
        """Mirror the outcome "original": a tie goes to the goal that the agent was shown."""
        self._reset(request)
        for action in actions:
            _, _, terminated, truncated, info = self._stage.env.step(action)
            if terminated or truncated or info["original_status"] == "met":
                return bool(info["shown_status"] == "met" and info["original_status"] != "met")
        return False


def _described(fault: Exception) -> str:
    return str(fault) if isinstance(fault, TaskPerturbError) else f"{type(fault).__name__}: {fault}"
