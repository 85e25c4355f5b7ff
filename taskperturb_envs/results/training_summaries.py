"""The `summary.json` of paired data and of training."""

from typing_extensions import NotRequired, TypedDict

from taskperturb_envs.results.examples import ConversationCounts, PromptRecord
from taskperturb_envs.results.summaries import BaseSummary, Interval, MeanAttention, RowLabels


class AuditFinding(TypedDict):
    """How many stored pairs show a task that one part of a holdout holds out, and the `first` such task."""

    holdout: str
    pairs: int
    original_held: int
    perturbed_held: int
    first: str | None


class OverlapFinding(TypedDict):
    """How one world's stored train tasks stand to the goals of its validation and test tasks.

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
    """The `summary.json` that `generate_pairs` writes."""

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
    """The model of one training `step` in one world, under swaps.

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
    """Whether the tasks are ones that the model was trained on. Earlier releases did not store it."""
    trained_swaps: NotRequired[int]
    """The pairs whose swap was trained on too."""


class TrainingSummary(BaseSummary):
    """What `train` returns. `examples` holds counts of the rows that it read."""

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
    evaluation: NotRequired[list[EvaluatedStep]]
