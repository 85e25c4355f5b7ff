"""This module defines the `summary.json` of paired data and of training."""

from typing_extensions import NotRequired, TypedDict

from taskperturb_envs.results.examples import ConversationCounts, PromptRecord
from taskperturb_envs.results.summaries import BaseSummary, Interval, MeanAttention, RowLabels


class AuditFinding(TypedDict):
    """This counts the stored pairs that show a task which one holdout rule holds, and names the `first`."""

    holdout: str
    pairs: int
    original_held: int
    perturbed_held: int
    first: str | None


class OverlapFinding(TypedDict):
    """This says how one world's stored train tasks stand to the goals of its validation and test tasks.

    The benchmark's own `overlapping_train_tasks` stay. `pairs_left_out` were changed to such a goal.
    `unchecked` says why not all such goals are known.
    """

    env: str
    train_tasks: int
    overlapping_train_tasks: int
    pairs_left_out: int
    unchecked: str | None


class PairsRow(RowLabels):
    pairs: int
    examples: int
    decisive: int
    diverged: int
    no_new_action: int
    privileged: int


class ExportedFile(TypedDict):
    form: str
    rows: int


class PairsSummary(BaseSummary):
    """This is the `summary.json` that `generate_pairs` writes."""

    rows: list[PairsRow]
    unverified: list[str]
    left_out: dict[str, int]
    longest_prompt: int
    audit: list[AuditFinding] | None
    overlap: list[OverlapFinding]
    files: dict[str, ExportedFile]
    conversations: NotRequired[ConversationCounts]
    outside_train: NotRequired[int]


class EvaluatedStep(TypedDict):
    """This is the model of one training `step` in one world, under swaps.

    The step successes are a probe's, on decisive steps that have not diverged, and the rest is a diagnosis's.
    Both runs are in `folder`, within the training run's own.
    """

    step: int
    env: str
    data: str
    split: str
    pairs: int
    decisive_steps: int
    shown_step_success: float | None
    shown_step_success_ci: Interval
    original_step_success: float | None
    original_step_success_ci: Interval
    shown_success: float | None
    shown_success_ci: Interval
    original_success: float | None
    original_success_ci: Interval
    insensitivity: float | None
    insensitivity_ci: Interval
    cautions: list[str]
    folder: str
    trained_on: NotRequired[bool]
    """Whether the tasks are ones that the model was trained on."""
    trained_swaps: NotRequired[int]
    """The pairs whose swap was trained on too."""


class TrainingSummary(BaseSummary):
    """This is what `train` returns. `examples` holds counts of the rows that it read."""

    steps: int
    epochs: float
    examples: dict[str, int]
    prompt: PromptRecord | None
    original_tokens: int
    perturbed_tokens: int
    padding_tokens: int
    cpu_seconds: float
    wall_seconds: float
    log: list[dict[str, float]]
    attention: list[MeanAttention]
    reference_log_ratio: NotRequired[float]
    """The reference's mean over the examples, in a run with a weight."""
    evaluation: NotRequired[list[EvaluatedStep]]
