"""Get an action's NLL from a server whose /completions echoes a prompt's log-probabilities."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import partial

from taskperturb_envs.policies.models.backend import Query, TooLong
from taskperturb_envs.policies.models.prompting.conversation import (
    answer_header,
    answer_opening,
    as_messages,
    plain_text,
    shows_messages,
)
from taskperturb_envs.policies.models.servers.server import Server, ServerError
from taskperturb_envs.results.examples import Message

_UNRELIABLE = re.compile(r"<0x[0-9A-F]{2}>|[^!-~]")
# vLLM writes -9999 for what JSON cannot hold. Rounding can leave a sure token a little above 0.
_LEAST_LOGPROB, _MOST_LOGPROB = -999, 0.01


class ServerScorer:
    """This scores actions on a server: as raw text, until `use_chat_template` finds that it can apply one."""

    def __init__(self, server: Server, model: str, template_settings: object) -> None:
        self._server, self._model = server, model
        self._settings = {"chat_template_kwargs": template_settings} if template_settings else {}
        self._header: str | None = None

    def use_chat_template(self, query: Query, continuation: str) -> bool:
        """Score with the chat template from now on if the server applies it, and return whether it does.

        Both vLLM and SGLang apply it in /tokenize, which is no part of OpenAI's interface.
        """
        render = partial(self._render, patient=False)
        try:
            if shows_messages(render):
                self._header = answer_header(render)
                self.score(query, continuation, patient=False)
        except (ServerError, TooLong):
            self._header = None
        return self._header is not None

    def score(self, query: Query, continuation: str, patient: bool = True) -> float:
        prompt: object
        if self._header is None:
            prompt = plain_text(query.prompt) + query.lead + continuation
        else:
            text = self._render(as_messages(query.prompt), True, patient)
            text += answer_opening(text, self._header, query.lead) + continuation
            # As tokens, since a server would put a second start token before text.
            prompt = self._tokens({"prompt": text, "add_special_tokens": False}, patient)
        body = {"prompt": prompt, "echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}
        answer = self._server.call("/completions", {"model": self._model, **body}, patient)
        try:
            logprobs, count = answer["choices"][0]["logprobs"], answer["usage"]["prompt_tokens"]
            tokens, values = logprobs["tokens"], logprobs["token_logprobs"]
            # The last token is the generated one. Some servers count a start token that they do not echo.
            for end in (min(count, len(tokens) - 1), count):
                if len(values) >= end and (start := _start_of(continuation, tokens[:end])) is not None:
                    return _nll(values[start:end])
        except (LookupError, TypeError):
            pass
        raise ServerError("The server did not return a log-probability for each token of the prompt.")

    def _render(self, messages: list[Message], for_reply: bool, patient: bool) -> str:
        chat = {"messages": messages, "add_generation_prompt": for_reply, **self._settings}
        body = {"model": self._model, "tokens": self._tokens(chat, patient), "skip_special_tokens": False}
        answer = self._server.call("/detokenize", body, patient, at_root=True)
        if not isinstance(text := answer.get("prompt", answer.get("text")), str):
            raise ServerError("The server's /detokenize sent no text.")
        return text

    def _tokens(self, body: Mapping[str, object], patient: bool) -> object:
        answer = self._server.call("/tokenize", {"model": self._model, **body}, patient, at_root=True)
        if not answer.get("tokens"):
            raise ServerError("The server's /tokenize sent no tokens.")
        return answer["tokens"]


def _nll(logprobs: Sequence[float]) -> float:
    for value in logprobs:
        if not (isinstance(value, int | float) and _LEAST_LOGPROB < value < _MOST_LOGPROB):
            raise ServerError(
                f"The server gave {value!r:.40} as a token's log-probability, which is no true one. "
                "Check the model's weights and precision."
            )
    return -float(sum(logprobs))


def _start_of(ending: str, tokens: Sequence[str]) -> int | None:
    """Return where the tokens that spell `ending` begin, or None if they end otherwise.

    Offsets drift over special tokens, and tokens spell spaces and non-ASCII in many ways, so neither is used.
    """
    wanted, covered = _UNRELIABLE.sub("", ending), ""
    for start in reversed(range(1, len(tokens))):
        covered = _UNRELIABLE.sub("", tokens[start]) + covered
        if len(covered) >= len(wanted):
            return start if covered.endswith(wanted) else None
    return None
