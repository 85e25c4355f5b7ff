"""Notice a server that drops the start of a long prompt without saying so, as Ollama does.

Only its count of the prompt's tokens shows this, and we do not have its tokenizer. So a prompt in doubt is
sent again with words before it. If the count does not rise by those words, the start is not being read.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from taskperturb_envs.policies.models.backend import Completion, TooLong
from taskperturb_envs.policies.models.prompting.conversation import Conversation, as_messages, length

_ONE_TOKEN, _SPARE_TOKENS = "the ", 16
_LOWEST_RATE = 1 / 6
"""English has more tokens for each character than this, under any tokenizer."""
_SHORTFALL, _MARGIN = 0.96, 1.15


class ContextWatch:
    """This learns how much of a prompt a server reads. Threads share it, as any value that it held is true.

    `cuts` says that the server is known to cut prompts. `flat` is its count for a greeting: a server that
    gives that for a whole prompt too is not counting.
    """

    def __init__(self) -> None:
        self.cuts, self.flat = False, 0
        self._room, self._shortest_cut = 0, math.inf
        self._longest, self._rate, self._highest_rate = 0, _LOWEST_RATE, _LOWEST_RATE

    def may_fit(self, prompt: Conversation) -> bool:
        return self._shortest_cut == math.inf or length(prompt) < self._shortest_cut * _MARGIN

    def check(self, prompt: Conversation, reply: Completion, count: Callable[[Conversation], int]) -> None:
        """Raise `TooLong` unless the server read all of the prompt. `count` asks it for another's tokens."""
        size, tokens = length(prompt), reply.prompt_tokens
        if tokens in (0, self.flat) or (tokens < _SPARE_TOKENS and not self.cuts):
            return
        self._room = max(self._room, tokens)
        # Ollama also drops the prompt's start when the reply fills the context.
        may_overflow = max(tokens, size * self._highest_rate * _MARGIN) + reply.reply_tokens > self._room
        if may_overflow and (self.cuts or tokens < size * self._rate * _SHORTFALL):
            self._confirm(prompt, tokens, reply.reply_tokens, count)
        if size > self._longest:
            self._longest, self._rate = size, tokens / size
            self._highest_rate = max(self._highest_rate, self._rate)

    def _confirm(
        self, prompt: Conversation, tokens: int, reply_tokens: int, count: Callable[[Conversation], int]
    ) -> None:
        needed = reply_tokens + _SPARE_TOKENS
        # The first try also shows that there is room for longer prompts, which then need no check.
        for words in (needed + tokens, needed):
            try:
                padded = count(_padded(prompt, words))
            except TooLong:
                # A server that refuses a long prompt does not cut one.
                return
            self._room = max(self._room, padded)
            if padded > tokens + reply_tokens or not padded:
                return
            if padded == tokens:
                self._shortest_cut = min(self._shortest_cut, length(prompt))
                break
        self.cuts = True
        raise TooLong(f"The server dropped the start of a prompt, at about {tokens} tokens.")


def _padded(prompt: Conversation, words: int) -> Conversation:
    """Lengthen the message that would be dropped first. Ollama keeps the system's."""
    messages = [message.copy() for message in as_messages(prompt)]
    first = next((message for message in messages if message["role"] != "system"), messages[0])
    first["content"] = _ONE_TOKEN * words + first["content"]
    return messages
