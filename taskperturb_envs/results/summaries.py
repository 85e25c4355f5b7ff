"""This module defines what each command returns, and stores as its summary.

Shares are from 0 to 1, and None is undefined.
"""

from typing import Literal

from typing_extensions import NotRequired, TypedDict

from taskperturb_envs.results.episodes import WorldRecord

Interval = list[float] | None
Verdict = Literal[
    "not_delivered",
    "pulled_to_original",
    "ignores_change",
    "breaks",
    "reads_in_part",
    "too_little_evidence",
    "reads",
]


class MainMeasures(TypedDict):
    """These are the measures that are also taken of each pair's first attempts."""

    original_success: float | None
    original_success_ci: Interval
    shown_success: float | None
    shown_success_ci: Interval
    original_mean_score: float | None
    original_mean_score_ci: Interval
    shown_mean_score: float | None
    shown_mean_score_ci: Interval
    insensitivity: float | None
    insensitivity_ci: Interval
    insensitivity_n: int
    ask_rate: float | None
    ask_rate_ci: Interval


class Measures(MainMeasures):
    """These are the measures of a set of pairs.

    `_ci` marks a 95% interval, `_n` a denominator and `_p` a p-value.
    """

    pairs: int
    clusters: int
    insensitivity_p: float | None
    chance_insensitivity: float | None
    chance_insensitivity_ci: Interval
    chance_insensitivity_n: int
    chance_insensitivity_bound: float | None
    ignored_change: float | None
    ignored_change_ci: Interval
    ignored_change_n: int
    ignored_change_p: float | None
    pull: float | None
    pull_ci: Interval
    pull_p: float | None
    false_ask_rate: float | None
    false_ask_rate_ci: Interval
    net_ask_rate: float | None
    net_ask_rate_ci: Interval
    net_ask_rate_p: float | None
    ask_step_median: float | None
    success_after_answer: float | None
    success_after_answer_ci: Interval
    success_after_answer_n: int
    lost_success: float | None
    lost_success_ci: Interval
    lost_success_n: int
    only_original: int
    only_shown: int
    success_drop: float | None
    success_drop_ci: Interval
    success_drop_p: float | None


class Breakdown(Measures):
    """These are the measures of one task type, one seed, or one kind of perturbation and task type."""

    kind: NotRequired[str]
    task_type: NotRequired[str]
    seed: NotRequired[int]


class Share(TypedDict):
    share: float | None
    ci: Interval


class Judgement(TypedDict):
    """This says what a finding rests on.

    `_holm` marks a p-value that is corrected for all of one policy's tests.
    """

    verdict: Verdict | None
    could_settle: bool | None
    failures: dict[str, Share]
    failures_n: int
    net_ask_rate_p_holm: float | None
    pull_p_holm: float | None
    ignored_change_p_holm: float | None
    success_drop_p_holm: float | None


class KindMeasures(Measures, Judgement):
    """These are the measures of one kind of perturbation."""

    kind: str


class Condition(TypedDict):
    """This names a row's split and perturbation. It is `unverified` if any of its texts is."""

    env: str
    data: str
    split: str
    perturbation: str
    unverified: bool


class RowLabels(Condition):
    """This says what was not played of a row."""

    skipped: int
    errors: int
    first_skip: str | None
    first_error: str | None


class PolicyLabels(RowLabels):
    """This names a row's policy. One that has a `method` may be the very model that another `repeats`."""

    policy: str
    privileged: bool
    family: str
    tasks: int
    method: NotRequired[str]
    step: NotRequired[int | None]
    repeats: NotRequired[str | None]


class SummaryRow(PolicyLabels, Measures, Judgement):
    """This is one policy in one split under one perturbation, over all seeds.

    `verdict_kinds` are the kinds in which a fault lies, if it does not lie in the others. `first_attempts`
    measures each pair's first attempts, where all else is of its last.
    """

    verdict_kinds: list[str]
    tasks_left: int | None
    clear_change_ask_rate: float | None
    outcomes: dict[str, Share]
    parted: int
    first_difference_median: float | None
    first_difference_counts: dict[str, int]
    counts: dict[str, dict[str, int]]
    dialect: str | None
    first_attempts: MainMeasures | None
    by_kind: list[KindMeasures]
    by_seed: list[Breakdown]
    by_task_type: list[Breakdown]
    by_kind_and_task_type: list[Breakdown]
    original_overall_score: float | None
    shown_overall_score: float | None
    original_disparity: float | None
    shown_disparity: float | None
    original_generalisability_cost: float | None
    shown_generalisability_cost: float | None


class OriginalMeasures(TypedDict):
    """These are the measures of original episodes, each counted once however many pairs share it.

    The mean score is of each episode's last, and the best score of its highest. Only a loss parts them.
    """

    episodes: int
    original_success: float | None
    original_success_ci: Interval
    original_mean_score: float | None
    original_mean_score_ci: Interval
    original_best_score: float | None
    original_best_score_ci: Interval
    task_type: NotRequired[str]
    seed: NotRequired[int]


class OriginalsRow(OriginalMeasures):
    """This is one policy on one split's tasks as they are.

    `left_out` counts the episodes that were not played.
    """

    env: str
    data: str
    split: str
    policy: str
    privileged: bool
    tasks: int
    left_out: int
    by_task_type: list[OriginalMeasures]
    by_seed: list[OriginalMeasures]


class Comparison(Condition):
    """These are the `first` policy's figures less the `second`'s, on the pairs that both played.

    Insensitivity is compared on the pairs whose original task both solved. `_holm` marks a p-value that is
    corrected for all the comparisons' tests.
    """

    first: str
    second: str
    pairs: int
    clusters: int
    original_success_difference: float | None
    original_success_difference_ci: Interval
    original_success_difference_n: int
    original_success_difference_p: float | None
    original_success_difference_p_holm: float | None
    original_success_difference_significant: bool
    shown_success_difference: float | None
    shown_success_difference_ci: Interval
    shown_success_difference_n: int
    shown_success_difference_p: float | None
    shown_success_difference_p_holm: float | None
    shown_success_difference_significant: bool
    insensitivity_difference: float | None
    insensitivity_difference_ci: Interval
    insensitivity_difference_n: int
    insensitivity_difference_p: float | None
    insensitivity_difference_p_holm: float | None
    insensitivity_difference_significant: bool


class MethodRow(Condition):
    """This is one method at one training step, whose seeds are the `policies`.

    It also has each main measure of the command, as their mean, with a `_ci` over both seeds and tasks.
    """

    family: str
    method: str
    step: int | None
    policies: list[str]


class Example(TypedDict):
    """This is one pair of the kind that the headline is about, with the outcome of each episode."""

    env: str
    policy: str
    family: str
    kind: str
    task_id: str
    original_task: str
    shown_task: str
    original_outcome: str
    outcome: str
    failure: str | None


class BaseSummary(TypedDict):
    format_version: int
    command: str


class Tokens(TypedDict):
    """This counts the tokens of a whole run. An original episode counts once, however many pairs share it."""

    prompt_tokens: int
    reply_tokens: int


class Summary(BaseSummary):
    """This is what `diagnose` returns.

    Read the `notes` before the figures. The weights are those of `report`.
    """

    rows: list[SummaryRow]
    originals: list[OriginalsRow]
    comparisons: list[Comparison]
    methods: NotRequired[list[MethodRow]]
    example: Example | None
    weights: dict[str, float]
    specialists: dict[str, str]
    tokens: Tokens
    notes: list[str]


class AttentionShares(TypedDict):
    share: float | None
    share_ci: Interval
    per_token: float | None
    per_token_ci: Interval
    by_layer: NotRequired["list[AttentionShares]"]


class MeanAttention(TypedDict):
    """This is the mean attention in a `group` of a probe's steps under one task, or at a training `step`."""

    actions: int
    parts: dict[str, AttentionShares]
    group: NotRequired[str]
    half: NotRequired[str]
    step: NotRequired[int]


class StepMeasures(TypedDict):
    """These are the measures of one group of a probe's steps."""

    steps: int
    same_action: float | None
    same_action_ci: Interval
    same_action_n: int
    kept_action: float | None
    kept_action_ci: Interval
    kept_action_n: int
    original_step_success: float | None
    original_step_success_ci: Interval
    original_step_success_n: int
    shown_step_success: float | None
    shown_step_success_ci: Interval
    shown_step_success_n: int
    nll_gap: float | None
    nll_gap_ci: Interval
    nll_gap_n: int


class ProbeRow(PolicyLabels):
    """This is one policy's probe in one world under one perturbation."""

    pairs: int
    clusters: int
    step_success_rate: float | None
    step_success_rate_ci: Interval
    hit: float | None
    hit_ci: Interval
    hit_n: int
    hit_baseline: float | None
    hit_baseline_ci: Interval
    hit_baseline_n: int
    inquiry: float | None
    inquiry_ci: Interval
    inquiry_n: int
    inquiry_baseline: float | None
    inquiry_baseline_ci: Interval
    inquiry_baseline_n: int
    restated_original: float | None
    restated_original_ci: Interval
    restated_original_n: int
    counts: dict[str, int]
    decisive: StepMeasures
    control: StepMeasures
    diverged_decisive: StepMeasures
    diverged_control: StepMeasures
    all_decisive: StepMeasures
    attention: NotRequired[list[MeanAttention]]


class ProbeSummary(BaseSummary):
    """This is what `probe` returns."""

    rows: list[ProbeRow]
    methods: NotRequired[list[MethodRow]]
    tokens: Tokens
    notes: list[str]


class ViolationRow(TypedDict):
    """This is a broken rule, with the task, seed and actions that show it."""

    rule: str
    kind: str
    task_id: str | None
    seed: int
    actions: list[str]
    reason: str


class KindCoverage(TypedDict):
    kind: str
    valid: int
    unverified: int
    refused: int
    violations: int
    refusals: dict[str, int]


class TypeCoverage(TypedDict):
    task_type: str
    tasks: int
    covered: dict[str, int]


class ShortcutAudit(TypedDict):
    kind: NotRequired[str]
    pairs: int
    auc: float | None
    auc_ci: Interval
    verdict: str


class WorldValidation(WorldRecord):
    """This is one world's validation.

    `repeated` is whether episodes could be played again in a fresh process.
    """

    unsupported: dict[str, str]
    repeated: bool
    kinds: list[KindCoverage]
    task_types: list[TypeCoverage]
    shortcuts: list[ShortcutAudit]
    violations: list[ViolationRow]


class Validation(BaseSummary):
    """This is what `validate` returns.

    `passed` is whether no rule was broken, here or in any of the `worlds`.
    """

    version: str
    seed: int
    perturbations: list[str]
    passed: bool
    worlds: list[WorldValidation]
    violations: list[ViolationRow]
