"""Load and call a user's own functions that build a model's messages and read its reply."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.core.importing import PREFIX, load_object
from taskperturb_envs.policies.models.parsing.replies import CLOSE, LABEL, OPEN
from taskperturb_envs.policies.models.prompting.conversation import Conversation, instructions
from taskperturb_envs.policies.models.prompting.prompts import cuts, own_replies
from taskperturb_envs.policies.policy import Turn
from taskperturb_envs.results.examples import Message


def names_function(given: object) -> bool:
    return callable(given) or (isinstance(given, str) and given.startswith(PREFIX))


def accepts(function: Callable[..., object], *arguments: str, **keywords: int) -> bool:
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except (TypeError, ValueError):
        return False
    return True


def load_function(setting: str, given: object, *parameters: str) -> Callable[..., object]:
    function: object = load_object(given) if isinstance(given, str) and names_function(given) else given
    if callable(function) and accepts(function, *parameters):
        return function
    raise UsageError(
        f"{setting} must be a function ({', '.join(parameters)}), or py:module:function, not {given!r}."
    )


@dataclass(frozen=True)
class FunctionPrompter:
    build: Callable[..., object]

    def prompts(self, turn: Turn) -> Iterator[Conversation]:
        """Yield the whole prompt, then those that the function builds from ever fewer of the latest steps."""
        last, steps, replies = None, len(turn.history), own_replies(turn)
        for kept in dict.fromkeys(kept for kept, _ in cuts(steps)):
            history = [(seen.copy(), action) for seen, action in turn.history[steps - kept :]]
            built = _checked(self.build(turn.observation.copy(), history, replies[steps - kept :]))
            if built != last:
                yield built
            last = built

    def frame_for(self, prompt: Conversation, task: str) -> tuple[str, str]:
        """Return what stands before and after the action in a reply, going by what the prompt mentions."""
        said = instructions(prompt).rstrip()
        if OPEN in said:
            return OPEN, CLOSE
        return f"{LABEL} " if LABEL in said and not said.endswith(LABEL) else "", "\n"


def _checked(built: object) -> Conversation:
    if isinstance(built, str) and built:
        return built
    if isinstance(built, Sequence) and built and all(map(_is_message, built)):
        messages: list[Message] = [message.copy() for message in built]
        if messages[-1]["role"] != "assistant":
            return messages
    raise UsageError(
        'prompt must return text, or a list of messages such as {"role": "user", "content": "..."} whose '
        f"last is not the assistant's. It returned {built!r:.200}."
    )


def _is_message(item: object) -> bool:
    return isinstance(item, dict) and all(isinstance(item.get(key), str) for key in ("role", "content"))
