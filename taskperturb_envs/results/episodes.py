"""This module defines what an episode returns and a run stores.

Each is a plain dictionary, whose keys an editor knows.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from typing_extensions import NotRequired, TypedDict

from taskperturb_envs.results.examples import ConversationCounts, PromptRecord

Settings = Mapping[str, Any]
"""Open-ended arguments of a world, a model or a trainer, by name."""
UncheckedRow = Mapping[str, Any]
"""A row of a user's examples, which may lack any column of an `ExampleRow`, or hold anything in it."""
Status = Literal["open", "met", "lost"]
Outcome = Literal["shown", "original", "asked", "neither"]


class Scores(TypedDict):
    """These are each goal's best progress from 0 to 1 and status. The `outcome` is what happened first."""

    original_score: float
    shown_score: float
    original_status: Status
    shown_status: Status
    asked: bool
    outcome: Outcome


class Info(Scores):
    """This is what `reset` and `step` tell the evaluator.

    Keep it from the agent. A world may add keys of its own.
    """

    task_id: str
    data: str
    split: str
    perturbation: str
    unverified: bool
    original_task: str
    shown_task: str


class Replies(TypedDict):
    """These are a language model's own words in one episode, how many of them held no action, and its tokens.

    `causes` counts why they held none: "cut_off", "filtered" or "no_action". `shortened` counts the prompts
    that lost old steps to fit. `may_ask` is False if the prompts did not permit asking.
    """

    replies: list[str | None] | None
    unparsed: int
    prompt_tokens: int
    reply_tokens: int
    causes: NotRequired[dict[str, int]]
    shortened: NotRequired[int]
    may_ask: NotRequired[bool]


class EpisodeRecord(Scores, Replies):
    """This is one episode of a diagnosis. There is one more observation than there are actions.

    `rejected` counts the actions that the world did not take as commands, and `dialect` is the world's form
    of one that was written in another. An agent's record is that of its last attempt, with the tokens of
    all of them, and has what it reported after the last action as `closing_reply`.
    """

    task: str
    actions: list[str]
    observations: list[str]
    final_score: float
    ended: str
    details: dict[str, object]
    rejected: NotRequired[int]
    dialect: NotRequired[str]
    closing_reply: NotRequired[str]
    earlier_attempts: NotRequired["list[EpisodeRecord]"]


class Attention(TypedDict):
    """This holds each prompt part's number of tokens, and its share of an action's attention by layer."""

    tokens: dict[str, int]
    share: dict[str, list[float]]


class ExampleAttention(Attention):
    """This is what `attention_shares` gives for one example, beside labels such as `task_id` and `step`."""

    per_token: dict[str, list[float] | None]


class Sample(TypedDict):
    """This is one of a policy's sampled answers at the first step of a probe."""

    action: str | None
    reply: str | None
    restated_original: bool | None


class ProbeRecord(Replies):
    """This is a policy's answer at each step of a probe, under one task. None stands for no action.

    Hit looks for `samples` among the original task's `reference_samples`. `restated_original` says whether a
    reply gives the changed slot its original value, and is None for one that restates no task.
    """

    task: str
    actions: list[str | None]
    nlls: list[float | None]
    too_long: int
    attention: NotRequired[list[Attention | None]]
    samples: NotRequired[list[Sample]]
    reference_samples: NotRequired[list[Sample]]
    restated_original: NotRequired[list[bool | None]]


class ProbeStep(TypedDict):
    """This labels one step of a win, for a probe or an export.

    `right` and `perturbed_right` are what the demonstrator could choose under each task. A `decisive` action
    serves the won task and not the other. A `diverged` step's history tells the won task.
    """

    action: str
    right: Sequence[str]
    perturbed_right: Sequence[str]
    decisive: bool
    diverged: bool


class RunRow(TypedDict):
    """This is what every stored row says of its task.

    One that was not played has a reason in `skipped` or `error`. `variant` counts, from 0, the texts that a
    task file has for one task and kind. `run_seed` is the seed that the user gave, and `seed` the one that it
    gives this task's resets.
    """

    format_version: int
    env: str
    data: str
    split: str
    policy: str
    privileged: bool
    perturbation: str
    family: str
    kind: str | None
    unverified: bool
    task_id: str
    variant: int
    task_type: str
    cluster: str
    seed: int
    run_seed: NotRequired[int]
    skipped: str | None
    error: str | None


class Pair(RunRow):
    """This is a line of `pairs.jsonl`: one task, played as it is and perturbed.

    A skipped one may have an `unpaired_original`, which counts only toward the benchmark's usual figures.
    Where a script or a client gave one task several pairs, they share a `weight` of 1, and their original
    episodes an `original_weight` of 1.
    """

    original: EpisodeRecord | None
    perturbed: EpisodeRecord | None
    original_meets_swap: bool | None
    original_cut_short: bool | None
    unpaired_original: NotRequired[EpisodeRecord]
    weight: NotRequired[float]
    original_weight: NotRequired[float]


class ProbePair(RunRow):
    """This is a line of `probes.jsonl`."""

    original: ProbeRecord | None
    perturbed: ProbeRecord | None
    steps: list[ProbeStep] | None


class WorldRecord(TypedDict):
    """This is one split of one world of a run.

    `given` has the `data` and `split` arguments; those are labels.
    """

    env: str
    id: str
    data: str
    split: str
    given: NotRequired[dict[str, str]]
    source: dict[str, object]
    arguments: dict[str, Any]
    max_episode_steps: int
    tasks_in_split: int
    tasks_drawn: int
    code: NotRequired[str]
    briefing: NotRequired[dict[str, str]]


class Sitting(TypedDict):
    """This says when a run was resumed under other package versions, and which they were."""

    at: str
    versions: dict[str, str | None]


class BaseManifest(TypedDict):
    format_version: int
    command: str
    created: str
    versions: dict[str, str | None]
    resumed: NotRequired[list[Sitting]]


class Manifest(BaseManifest):
    """This is a run's `manifest.json`.

    `code` has a fingerprint of each policy's source file, and `policy_versions` one for each version of
    the policy that has played. `notes` are facts, such as a server's first address, that are no settings, and
    `servers` has every address of a policy whose server has moved. A run of several `seeds` drew its tasks by
    `seed`, the first. `tasks` are those that were listed for a script.
    """

    seed: int
    seeds: NotRequired[list[int]]
    servers: NotRequired[dict[str, list[str]]]
    episodes: int | str
    perturbations: list[str]
    policies: list[dict[str, Any]]
    worlds: list[WorldRecord]
    code: dict[str, str]
    notes: dict[str, Mapping[str, object]]
    policy_versions: NotRequired[dict[str, list[str]]]
    perturbation_versions: NotRequired[dict[str, str]]
    task_files: NotRequired[dict[str, str]]
    tasks: NotRequired[dict[str, list[str]]]
    rows: NotRequired[int]
    samples: NotRequired[int]
    trajectories: NotRequired[str]
    conversations: NotRequired[ConversationCounts]
    outside_train: NotRequired[int]
    swapped_episodes: NotRequired[dict[str, int]]
    swapped_kind: NotRequired[str]
    screened: NotRequired[bool]
    prompt: NotRequired[PromptRecord]


class TrainingManifest(BaseManifest):
    """This is the `manifest.json` of `train`, which also holds each setting of the loss and the optimiser."""

    model: str
    examples: str
    attention_examples: str | None
    prompt: PromptRecord | None
    processes: int
    notes: dict[str, str]
