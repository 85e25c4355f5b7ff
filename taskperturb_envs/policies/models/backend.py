"""This module defines what a language model's back end offers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.policies.models.local.tokens import Exchange
from taskperturb_envs.policies.models.prompting.conversation import Conversation
from taskperturb_envs.policies.models.prompting.prompts import Prompt
from taskperturb_envs.results.episodes import Attention, Settings
from taskperturb_envs.results.examples import Layout

CUT_OFF, FILTERED, NO_ACTION = "cut_off", "filtered", "no_action"
Stop = Callable[[str], bool]
"""Whether a reply is complete as it stands."""


class TooLong(Exception):
    """A prompt does not fit the model's context."""


class Query(NamedTuple):
    """A query asks a model for one reply.

    `lead` begins an answer that has no reasoning. Only a back end that picks writes on from it.
    """

    prompt: Conversation
    lead: str = ""
    seed: int = 0


class Completion(NamedTuple):
    """A completion is a model's reply to one query.

    `reasoning` is what a server sent apart from the text. `ended` may be `CUT_OFF` or `FILTERED`.
    """

    text: str
    prompt_tokens: int
    reply_tokens: int
    ended: str | None = None
    reasoning: str = ""


class Likelihoods(NamedTuple):
    """This holds the negative log-likelihood of each continuation, summed over its tokens."""

    nlls: Sequence[float]
    prompt_tokens: int


class TrainedPrompting(NamedTuple):
    """This records how a model was prompted in training. `max_tokens` is room enough for its replies.

    `closing` is what it learned to write after an action, where that is not the prompt's own frame. A model
    that learned from a user's conversations has their `layout`.
    """

    template: str
    ask: bool
    max_tokens: int
    max_prompt_chars: int | None = None
    closing: str | None = None
    layout: Layout | None = None


class Backend(Protocol):
    concurrency: int
    threaded: bool
    wants_gpu: bool
    can_score: bool
    settings: Settings
    trained: TrainedPrompting | None = None

    def check(self, scoring: bool, max_tokens: int, temperature: float) -> Mapping[str, object]: ...

    def explain_refusal(self, query: Query, max_tokens: int, temperature: float) -> None:
        """After `TooLong` on an episode's first prompt, raise if the settings are to blame."""
        return None

    def fits(self, query: Query, reply_tokens: int) -> bool:
        """Return whether the context holds the prompt and a reply.

        A back end that cannot tell says yes, and raises `TooLong` later.
        """

    def generate(
        self, queries: Sequence[Query], max_tokens: int, temperature: float, stops: Sequence[Stop]
    ) -> list[Completion]:
        """Write a reply to each query. Each query has one of `stops`. Heeding it only saves time."""

    def score(
        self,
        queries: Sequence[Query],
        continuations: Sequence[Sequence[str]],
        bonuses: Sequence[Sequence[float]] = (),
    ) -> list[Likelihoods]:
        """Return the NLL of each query's continuations.

        With `bonuses`, a query's first continuations each have one, and vie for the least NLL less it. One
        that loses may get a lower bound, with which it still loses.
        """

    def attention(self, asked: Sequence[tuple[Prompt, Exchange]]) -> list[Attention]:
        """Measure the attention that each action pays to the parts of its prompt.

        Only a back end that takes the setting `attention` is asked.
        """
        raise UsageError("Only an hf: policy shows its attention.")

    def close(self) -> None: ...
