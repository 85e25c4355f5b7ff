"""This module learns how a user's replies are written: what stands around an action, and its spelling."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from taskperturb_envs.datasets.conversations.replaying import ReplayedReply
from taskperturb_envs.policies.models.prompting.dialects import edited
from taskperturb_envs.policies.models.prompting.layout import NEUTRAL_THOUGHT, VERB

T = TypeVar("T", bound=Hashable)

_MARKUP = re.compile(
    r"""(
        <tool_call>\s*\{\s*"name":\s*"[^"]*",\s*"arguments":\s*(?:\{\s*"\w+"\s*:\s*")?
      | </?\w+> | \[/?[A-Z]+\] | ```\w* | \\boxed\{
      | (?:\{|",)\s*"\w+"\s*:\s*" | "\s*\}+
      | ^[ \t>\#*_]*(?i:thoughts?|think|reason(?:ing)?|plan|analysis|act)\ ?\d*[*_]*\ ?:[*_]*
      | [*_\#]*\b(?i:(?:(?:final|next)\ )?action)\ ?\d*[*_]*\ ?:[*_]*(?=\W*\Z)
      | ^[>*`\ ]+\Z
    )""",
    re.MULTILINE | re.VERBOSE,
)
_PROSE = re.compile(r"\S.*\S|\S", re.DOTALL)
_BUTTONS = ("Buy Now", "Next >", "< Prev", "Back to Search", "Description", "Features", "Reviews")


class ReplyFrame(NamedTuple):
    """This is what the commonest reply has before and after its action. `share` of the replies have it."""

    start: str
    end: str
    calls: dict[str, str]
    share: float


def commonest(values: Iterable[T]) -> T | None:
    return next((value for value, _ in Counter(values).most_common(1)), None)


def learn_frame(replies: Sequence[ReplayedReply]) -> ReplyFrame:
    """Return the frame of the replies, with `NEUTRAL_THOUGHT` wherever they have prose."""
    frames = [(_without_prose(reply.start), _without_prose(reply.end)) for reply in replies]
    start, end = commonest(frames) or ("", "")
    by_verb = defaultdict(list)
    for reply, frame in zip(replies, frames, strict=True):
        if reply.action.endswith("]") and "[" not in reply.written:
            by_verb[reply.action.partition("[")[0]].append(frame[0])
    calls = {verb: commonest(starts) or "" for verb, starts in by_verb.items()}
    known = {(each, end) for each in (start, *calls.values())}
    return ReplyFrame(start, end, calls, sum(frame in known for frame in frames) / max(1, len(frames)))


def _without_prose(text: str) -> str:
    pieces = _MARKUP.split(text)
    pieces[::2] = (_PROSE.sub(NEUTRAL_THOUGHT, p) if re.search(r"\w", p) else p for p in pieces[::2])
    return "".join(pieces)


def learn_spellings(replies: Sequence[ReplayedReply], edits: Sequence[str]) -> dict[str, str]:
    """Return the file's commonest spelling of each verb and WebShop button, where it is not ours."""
    buttons = {f"click[{name.lower()}]": name for name in _BUTTONS}
    found = defaultdict(list)
    for reply in replies:
        ours, verb = edited(reply.action, edits), VERB.match(reply.written)
        if ours in buttons:
            name = reply.written.partition("[")[2][:-1] if "[" in reply.written else reply.written
            found[ours].append(name)
        if verb and (our_verb := VERB.match(ours)) and verb[0].replace(" ", "").lower() == our_verb[0]:
            found[our_verb[0]].append(verb[0])
    spellings = {ours: commonest(written) or "" for ours, written in found.items()}
    # A button that the file never clicks is spelled as the others are: as on the page, or in lower case.
    as_on_page = commonest(name == buttons[key] for key in buttons for name in found.get(key, ()))
    click = spellings.get("click[", "click[")
    for ours, name in buttons.items():
        if as_on_page is not None:
            spellings[ours] = f"{click}{spellings.get(ours, name if as_on_page else name.lower())}]"
    return {ours: theirs for ours, theirs in spellings.items() if ours != theirs}
