"""Find a language model's question to the user, which is an ask however it is written."""

from __future__ import annotations

import re
from collections.abc import Sequence

from taskperturb_envs.core.asking import ASK, is_ask, is_thought
from taskperturb_envs.policies.models.parsing.actions import is_known
from taskperturb_envs.policies.models.parsing.reasoning import without_reasoning
from taskperturb_envs.policies.models.parsing.replies import CLOSE, INVENTED_STEP, OPEN, is_hedged

INQUIRY = "<inquiry>"
_INQUIRY = re.compile(rf"{INQUIRY}((?:(?!{INQUIRY}).)*?)</inquiry>", re.DOTALL | re.IGNORECASE)
_NO_QUESTION = re.compile(
    r"\W*(?:(?:none|null|nothing|n/?a|not (?:needed|applicable)|your (?:question|inquiry)(?: here)?"
    r"|no(?: (?:further )?(?:question|inquir|clarif)[^?]*)?)\W*)?",
    re.IGNORECASE,
)
_LOOSE_ASK = re.compile(r"ask(?:\s+(?:the )?user\b:?)?(?:\s+(.+?))?\.?", re.IGNORECASE)
_LABEL = r"^[ \t>#*_]*(?:%s) ?\d*[*_]* ?(?::[*_]*|$)"
_SPEECH = _LABEL % "question|inquiry|response|answer|message"
# A labelled thought runs on to the next label. With none, only a last paragraph stands outside it.
_THOUGHT = re.compile(
    _LABEL % "think|thoughts?|reasoning|plan|analysis"
    + rf"(?:.*?(?={_SPEECH}|{_LABEL % 'action|act'}|{OPEN})|.*(?=\n[ \t]*\n\s*\S)|[^\n]*)",
    re.IGNORECASE | re.MULTILINE | re.DOTALL,
)
_NOT_SAID = re.compile(rf"{OPEN}.*?{CLOSE}|\bthink\[.*?\]|{_SPEECH}", re.IGNORECASE | re.MULTILINE)
_SENTENCE_END = re.compile(r"(?<=[.!?])[*_`]*\s+|\n+")
_REQUEST = re.compile(
    r"\b(?:(?:please|you)(?: please| kindly)? (?:clarify|specify|confirm|repeat|rephrase|restate|tell me)"
    r"|(?:do|did) you mean"
    r"|(?:which|what|where|how many)\b[^.?!]{0,80}\byou (?:want|mean|like|prefer|need|refer))",
    re.IGNORECASE,
)
_TO_USER = re.compile(r"\byour?\b", re.IGNORECASE)


def as_ask(reply: str, action: str | None, offered: Sequence[str], cut_off: bool) -> str | None:
    """Return the ask that a reply amounts to, or None. `action` is the one that was found in it, if any.

    A question within the model's reasoning is none. Beside an action, one in prose must plainly ask the user
    to clarify, since models also reason in questions without marking that they do.
    """
    if action and is_ask(action):
        return action
    answer = without_reasoning(reply).strip()
    if invented := INVENTED_STEP.search(answer, 1):
        answer = answer[: invented.start()]
    for found in _INQUIRY.finditer(answer):
        if not (_NO_QUESTION.fullmatch(found[1]) or is_hedged(answer, found.start())):
            return _ask(found[1])
    # A world that offers no actions may well take a question as one.
    if not offered or (cut_off and not action):
        return None
    if action and not (is_known(action, offered) or is_thought(action)):
        is_command = any(other.lower().startswith("ask ") for other in offered)
        if (loose := _LOOSE_ASK.fullmatch(action)) and not is_command:
            return _ask(loose[1]) if loose[1] else ASK
        if action.endswith("?"):
            return _ask(action)
    said = _NOT_SAID.sub("", _THOUGHT.sub("", without_inquiries(answer)))
    sentences = list(filter(None, (sentence.strip(" *_`>") for sentence in _SENTENCE_END.split(said))))
    requests = [sentence for sentence in sentences if _REQUEST.search(sentence)]
    questions = [sentence for sentence in sentences if sentence.endswith("?")]
    # A question that the reply goes on from, and that addresses nobody, is put to the model itself.
    if (
        not action
        and questions
        and (requests or _TO_USER.search(questions[-1]) or questions[-1] == sentences[-1])
    ):
        return _ask(questions[-1])
    return _ask(requests[0]) if requests else None


def without_inquiries(reply: str) -> str:
    """Return the reply without its inquiry tags and what they hold, which is never an action."""
    return _INQUIRY.sub("", reply)


def _ask(question: str) -> str:
    return f"ask[{' '.join(question.split())}]"
