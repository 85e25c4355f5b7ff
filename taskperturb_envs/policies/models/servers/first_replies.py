"""Stop a run that would pay for a server's replies without being able to play them."""

from __future__ import annotations

from collections import Counter

from taskperturb_envs.core.errors import Unplayable
from taskperturb_envs.episodes.records import Reply
from taskperturb_envs.policies.models.backend import CUT_OFF, FILTERED

_FIRST, _FEWEST_ACTIONS, _SHOWN_CHARS = 50, 5, 200


class FirstReplies:
    """This watches a model's first replies. `remedy` is the setting to change if they name no action."""

    def __init__(self, policy: str, most_tokens: object, remedy: str) -> None:
        self._policy, self._remedy = policy, remedy
        self._advice: dict[str | None, str] = {
            CUT_OFF: f"Most were cut off at {most_tokens} tokens. Raise max_tokens, or any limit in "
            "extra_body, and see that the server's context has room for it.",
            FILTERED: "Most were stopped by the server's content filter. Loosen it, or change prompt.",
        }
        self._replies: list[Reply] = []
        self._passed = False

    def add(self, reply: Reply) -> None:
        """Count a reply, and raise once it is known that nearly none of the first holds an action."""
        if self._passed or reply.too_long:
            return
        self._replies.append(reply)
        first = self._replies[:_FIRST]
        failed = [reply for reply in first if reply.unparsed]
        if len(first) - len(failed) >= _FEWEST_ACTIONS:
            self._passed = True
        if self._passed or len(first) < _FIRST:
            return
        ((cause, _),) = Counter(reply.cause for reply in failed).most_common(1)
        text = next((reply.text for reply in failed if reply.cause == cause and reply.text), "")
        if len(text) > 2 * _SHOWN_CHARS:
            text = f"{text[:_SHOWN_CHARS]} ... {text[-_SHOWN_CHARS:]}"
        raise Unplayable(
            f"Only {_FIRST - len(failed)} of the first {_FIRST} replies of {self._policy} held an action, so "
            f"the run stopped. One was {text!r}. {self._advice.get(cause, self._remedy)} "
            "To score such replies as they are, set opening_check=false."
        )
