"""These types say what the `episodes.jsonl` of paired data holds."""

from collections.abc import Sequence

from typing_extensions import NotRequired, TypedDict

from taskperturb_envs.results.episodes import RunRow
from taskperturb_envs.results.examples import Message


class DemonstratedEpisode(TypedDict):
    """This is what one episode of a stored pair showed.

    In the perturbed episode, None stands for what the original has at that step.
    """

    task: str
    spans: NotRequired[Sequence[tuple[str, int, int]]]
    facets: dict[str, str]
    observations: list[str | None]
    offered: list[Sequence[str] | None]


class DemonstratedStep(TypedDict):
    """This is one step of a stored pair, with its action under each task.

    `reason` is the demonstrator's thought before `action`, and `perturbed_reason` before the other. They are
    stored only for a user's replies that have thoughts, and a user's step has no `reason`.
    """

    action: str
    accepted: bool
    perturbed_action: str | None
    serves_both: bool
    decisive: bool
    diverged: bool
    reason: NotRequired[str]
    perturbed_reason: NotRequired[str]


class StoredReply(TypedDict):
    """This is one reply of a stored conversation.

    `messages[place]` has its action from `start` to `end`, and likewise under the changed task. It `stands`
    if, so retold, it is a right reply under the changed task, its thought included.
    """

    place: int
    start: int
    end: int
    perturbed_start: int
    perturbed_end: int
    stands: bool


class StoredConversation(TypedDict):
    """This is a user's conversation, which words its task as `stated`.

    `perturbed` has each content that differs. In a `stepwise` one, each reply's prompt begins after the reply
    before it.
    """

    number: int
    stated: str
    perturbed_stated: str
    messages: list[Message]
    perturbed: list[str | None]
    replies: list[StoredReply]
    stepwise: NotRequired[bool]
    call_ids: NotRequired[list[str]]


class Demonstration(RunRow):
    """This is a line of `episodes.jsonl`, from which training examples are written."""

    original: DemonstratedEpisode | None
    perturbed: DemonstratedEpisode | None
    briefing: dict[str, str] | None
    steps: list[DemonstratedStep] | None
    conversation: NotRequired[StoredConversation]
